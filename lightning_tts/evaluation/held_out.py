"""Chooses the utterances to score, and says so if the model has trained on any."""

from dataclasses import replace
from pathlib import Path

from lightning_tts.config.lists import format_paths, parse_paths
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.summary import problem_list
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Utterance
from lightning_tts.corpora.preparation.filtering import filter_corpus
from lightning_tts.corpora.preparation.sources import read_roots
from lightning_tts.corpora.preparation.speakers import keep_speakers
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import UserError, warn
from lightning_tts.tasks import Task, make_task

_SAME_SECONDS = 0.1  # another decoder may give a clip a slightly different length


def read_for_scoring(
    data: Path, config: Config, task: Task, stored: PreparedCorpus | None, split: str | None
) -> PreparedCorpus:
    """stored: the run's own corpus. If `data` is a copy of it, it gets the same splits."""
    root = format_paths(Path(path).resolve() for path in parse_paths(str(data)))
    config = replace(config, data=replace(config.data, root=root, dev=None, test=None))
    corpus = read_roots(config.data, needs_text=task.needs_text)
    is_copy = stored is not None and _restore_splits(corpus, stored)
    if is_copy and config.data.speakers:
        keep_speakers(corpus)
    splits = {utterance.split for utterance in corpus.utterances.values()}
    if not stored and splits <= {TRAIN, UNUSED}:
        warn(f"a saved model does not know its corpus. If that was {data}, scores are too good.")
    if is_copy or split != DEV:
        config.data.dev_fraction = 0
    if not is_copy and split in (None, "test") and splits <= {TRAIN, DEV, UNUSED}:
        _use_as_test_set(corpus, next((name for name in (DEV, TRAIN) if name in splits), UNUSED))
    prepared = filter_corpus(corpus, make_task(config, task.symbols))
    if skipped := [problem for problem in prepared.problems if problem.action == "skipped"]:
        warn("\n".join(["some utterances are not scored:", *problem_list(skipped)]))
    return prepared


def choose(
    corpus: PreparedCorpus, split: str | None, stored: PreparedCorpus | None
) -> list[Utterance]:
    splits = sorted({utterance.split for utterance in corpus.utterances})
    if split not in (None, *splits):
        raise UserError(f"--split {split}: the corpus's sets are {', '.join(splits)}.")
    chosen = [u for u in corpus.utterances if u.split == split] or corpus.test or corpus.dev
    trained = set(map(_identity, stored.train)) if stored else set()
    if seen := [u.id for u in chosen if _identity(u) in trained]:
        warn(
            f"{len(seen):,} of the {len(chosen):,} utterances were trained on, "
            f"such as {seen[0]}. These scores are too good."
        )
    return chosen


def _identity(utterance: Utterance) -> tuple[object, ...]:
    """What stays the same when a clip is copied or renamed."""
    return (
        utterance.text,
        utterance.start,
        utterance.duration,
        utterance.audio.num_samples,
        utterance.speaker,
    )


def _restore_splits(corpus: Corpus, stored: PreparedCorpus) -> bool:
    """Does nothing, and returns False, unless `corpus` holds both trained and held-out clips."""
    found = corpus.utterances
    same = [
        u
        for u in stored.utterances
        if u.id in found and abs(found[u.id].duration - u.duration) < _SAME_SECONDS
    ]
    num_trained = sum(u.split == TRAIN for u in same)
    if 2 * num_trained <= len(stored.train) or all(u.split in (TRAIN, UNUSED) for u in same):
        return False
    found |= {u.id: found[u.id]._replace(split=u.split) for u in same}
    return True


def _use_as_test_set(corpus: Corpus, split: str) -> None:
    """A test set loses nothing for being too short or too long."""
    corpus.lost = ["test" if name == split else name for name in corpus.lost]
    corpus.utterances = {
        name: u._replace(split="test") for name, u in corpus.utterances.items() if u.split == split
    }
