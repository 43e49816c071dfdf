"""What happens once before any rank trains, and once after."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lightning_tts.config.lists import parse_paths
from lightning_tts.config.loading import read_config, uses_sample
from lightning_tts.config.resuming import FIXED, corpus_settings
from lightning_tts.config.rules import settings_of
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks import summary
from lightning_tts.corpora.preparation.download import download_corpus
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.corpora.preparation.resuming import resume_corpus
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.noise import RoomAndNoise
from lightning_tts.data.sampler import resolve_max_epochs
from lightning_tts.errors import UserError
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.log import command_line, logger
from lightning_tts.optim.optimizers import learning_rate
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.inputs import compare_inputs
from lightning_tts.tasks import Speaks, Task, Transcribes, Utterance, make_task
from lightning_tts.text.speakers import speaker_of
from lightning_tts.text.symbols import Symbols
from lightning_tts.vocoders.downloads import warn_if_no_vocoder_fits


class OpenedRun(NamedTuple):
    folder: RunFolder
    scores_test_sets: bool


def download(config: Config) -> None:
    if config.recipe.download_url is None:
        raise UserError(
            "--download: there is no public archive. Set data.root=PATH to your licensed copy."
        )
    if len(parse_paths(config.data.root)) > 1:
        raise UserError(
            "--download: data.root names several corpora. First download with one path there."
        )
    download_corpus(
        config.recipe.download_url, Path(config.data.root or ""), config.recipe.download_sha256
    )


def sample_notice(config: Config) -> list[str]:
    if not uses_sample(config):
        return []
    how = "add --download, or set" if config.recipe.download_url else "get a licensed copy, and set"
    return [
        f"No corpus in {config.recipe.default_root} and no data.root: using the small model and "
        f"the bundled synthetic sample. For the real corpus: {how} data.root=PATH."
    ]


@contextmanager
def opened_run(config: Config, entrypoint: Entrypoint) -> Iterator[OpenedRun]:
    """Check the corpus, take the run folder, and at a successful end say what to try next."""
    for line in sample_notice(config):
        logger.info(line)
    task, run = make_task(config), RunFolder(config.run.dir or "")
    RoomAndNoise(config.augment, config.features.sample_rate_hz)  # to name a bad file at once
    # Before the lock, so that a corpus that is refused leaves no folder.
    corpus = None if run.checkpoints.steps() else _announced(prepare(task), config)
    with run.locked():
        if corpus and not run.checkpoints.steps():
            run.require_unused()
            resolve_max_epochs(config, corpus.train)
            run.store(config, corpus)
        else:
            corpus = _resume(run, config)
        task.symbols = Symbols(corpus.symbols)
        if is_voice := isinstance(task, Speaks):
            warn_if_no_vocoder_fits(config)
        listed = (
            f" (every problem is listed in {run.problems_file.name})" if corpus.problems else ""
        )
        logger.info(f"Run folder: {run.path}{listed}")
        example = min(corpus.dev or corpus.train, key=lambda u: abs(len(u.text) - 40))
        opened = OpenedRun(run, bool(corpus.test) and not (is_voice or config.trainer.fast_dev_run))
        del corpus  # The ranks read their own copy.
        yield opened
    if config.trainer.fast_dev_run:
        return logger.info("One update and one validation have passed. Nothing is kept.")
    logger.info(f"Curves and samples are in {run.report_file}. Try next:")
    for arguments in [*_example_uses(task, str(run.path), example), ["evaluate", str(run.path)]]:
        logger.info(f"  {command_line([*entrypoint.command, *arguments])}")


def _example_uses(task: Task, run: str, utterance: Utterance) -> Iterator[list[str]]:
    if task.name == "vocoder":
        yield ["synthesize", "VOICE", "Some text.", "--vocoder", run]
    if isinstance(task, Transcribes):
        yield ["transcribe", run, utterance.audio.path]
    if isinstance(task, Speaks):
        text = (utterance.written or utterance.text).lstrip("- ")
        speakers, name = task.symbols.speakers, speaker_of(utterance)
        choice = [f"--speaker={name if name in speakers else speakers[0]}"] if speakers[1:] else []
        yield ["synthesize", run, text, *choice, "-o", "out.wav"]


def _announced(corpus: PreparedCorpus, config: Config) -> PreparedCorpus:
    if corpus.layout:
        lines = summary.summary(corpus, config) + summary.problem_list(
            corpus.problems, in_full=False
        )
        logger.info("\n".join(lines))
    if corpus.refusal:
        raise UserError(corpus.refusal)
    return corpus


def _resume(run: RunFolder, config: Config) -> PreparedCorpus:
    """Refuses to go on with a run that would become another."""
    earlier, stored = read_config(run.config_file), PreparedCorpus.load(run.corpus_file)
    resolve_max_epochs(config, stored.train, earlier)
    before = {key: value for key, value, _ in settings_of(earlier)}
    changed = {
        key: f"{key} was {before[key]} and is now {value}"
        for key, value, _ in settings_of(config)
        if before.get(key, value) != value
    }
    for key, is_same in compare_inputs(run.inputs_file, earlier, config).items():
        cause = changed.pop(key, f"{key} names other files than it did")
        changed |= {} if is_same else {key: cause}
    # A schedule may be stretched, or cut short, from where the run now stands.
    if changed.pop("optim.decay_steps", None):
        step, optim = max(run.checkpoints.steps()) + 1, config.optim
        rates = [learning_rate(optim.learning_rate, x, step) for x in (earlier.optim, optim)]
        logger.info(
            f"The learning rate now decays until step {optim.decay_steps:,}, not "
            f"{earlier.optim.decay_steps:,}. At step {step:,} it is {rates[1]:.2g}, "
            f"not {rates[0]:.2g}."
        )
    changes = [text for key, text in changed.items() if key.startswith(FIXED)]
    if not changes:
        corpus, how = resume_corpus(stored, earlier, make_task(config, Symbols(stored.symbols)))
        if not how:
            run.store(config, None if _announced(corpus, config) is stored else corpus)
            return corpus
        changes = [f"the training data has changed: {how}"]
        changes += [
            text for key, text in changed.items() if key in (*corpus_settings(config), "data.dev")
        ]
    listed = "".join(f"\n  {change}" for change in changes)
    raise UserError(
        f"{run.path} holds a run that cannot go on, since it would learn something else:"
        f"{listed}\nUndo that to resume it, or set another run.dir to start a new run."
    )
