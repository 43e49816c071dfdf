"""What happens once before any rank trains, and once after."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lightning_tts.config.loading import load_config, uses_sample
from lightning_tts.config.schema import Config
from lightning_tts.corpora.download import download_corpus
from lightning_tts.data import report
from lightning_tts.data.prepare import prepare
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.errors import UserError
from lightning_tts.runs.folder import RunFolder


class OpenedRun(NamedTuple):
    folder: RunFolder
    has_test_sets: bool


def download(recipe: str, presets: Sequence[str], overrides: Sequence[str]) -> None:
    config = load_config(recipe, presets, overrides, sample=False)
    if config.recipe.download_url is None:
        raise UserError(f"--download: {_how_to_get(config)}")
    download_corpus(config.recipe.download_url, Path(config.data.root or ""))


def sample_notice(config: Config) -> list[str]:
    if not uses_sample(config):
        return []
    return [
        f"No corpus in {config.recipe.default_root} and no data.root: using the small model and "
        f"the bundled synthetic sample. For the real corpus: {_how_to_get(config)}"
    ]


def _how_to_get(config: Config) -> str:
    if config.recipe.download_url:
        return "add --download, or set data.root=PATH."
    return "CSJ is licensed by NINJAL, and cannot be downloaded; set data.root=PATH to your copy."


@contextmanager
def opened_run(config: Config) -> Iterator[OpenedRun]:
    """Check the corpus, take the run folder, and at a successful end say what to try next."""
    for line in sample_notice(config):
        print(line, flush=True)
    corpus, run = prepare(config), RunFolder(config.run.dir or "")
    if corpus.layout:
        lines = report.summary(corpus, config) + report.problem_list(corpus.problems, in_full=False)
        print(*lines, sep="\n", flush=True)
    if corpus.refusal:
        raise UserError(corpus.refusal)
    with run.locked():
        run.begin(config, corpus)
        listed = f" (every problem is listed in {run.problems_file.name})" * bool(corpus.problems)
        print(f"Run folder: {run.path}{listed}", flush=True)
        commands = _next_commands(run, config, corpus)
        opened = OpenedRun(run, any(utterance.is_test for utterance in corpus.utterances))
        del corpus  # The ranks read their own copy.
        yield opened
    print(
        f"Curves and samples are in {run.report_file}. Try next:", *commands, sep="\n  ", flush=True
    )


def _next_commands(run: RunFolder, config: Config, corpus: PreparedCorpus) -> list[str]:
    folder = str(run.path)
    example = min(corpus.dev or corpus.train, key=lambda u: abs(len(u.text) - 40))
    commands = [["transcribe", folder, example.audio.path], ["evaluate", folder]]
    if config.is_tts:
        text = "Some text." if config.text.phonemes else example.text.lstrip("- ")
        commands[0] = ["synthesize", folder, text, "-o", "out.wav"]
    return [report.command_line(command) for command in commands]
