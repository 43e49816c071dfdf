"""What a model has been trained on, in its own run and in those that it started from."""

from collections.abc import Sequence
from pathlib import Path

from lightning_tts.config.loading import read_config
from lightning_tts.corpora.checks.same_audio import find_same_audio
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.corpora.prepared import CORPUS_FILE, PreparedCorpus


def runs_behind(model: str | Path | None) -> list[Path]:
    """The run that `model` is or lies in, then the one that it started from, and so on."""
    runs: list[Path] = []
    while model:
        path = Path(model).resolve()
        if path.name == "model" or path.suffix == ".ckpt":
            path = path.parents[path.suffix == ".ckpt"]
        if path in runs or not all((path / x).is_file() for x in (CORPUS_FILE, "config.yaml")):
            break
        runs.append(path)
        model = read_config(path / "config.yaml").model.init_from
    return runs


def trained_on(model: str | Path | None, utterances: Sequence[Utterance]) -> set[str]:
    """The ids of those whose audio it has seen. A model that has left its run does not know."""
    seen: set[str] = set()
    for run in runs_behind(model):
        corpus = PreparedCorpus.load(run / CORPUS_FILE)
        seen.update(find_same_audio(utterances, corpus.train, corpus.fingerprints))
    return seen
