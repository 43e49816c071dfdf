"""Chooses the utterances to score, and says so if the model has trained on any."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from lightning_tts.config.lists import format_paths, parse_paths
from lightning_tts.config.merging import flatten, merge
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.same_audio import find_same_audio
from lightning_tts.corpora.checks.summary import problem_list
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Utterance
from lightning_tts.corpora.preparation.earlier_runs import trained_on
from lightning_tts.corpora.preparation.filtering import filter_corpus, is_recognizer
from lightning_tts.corpora.preparation.prepare import read_again
from lightning_tts.corpora.preparation.sources import read_roots
from lightning_tts.corpora.preparation.speakers import keep_speakers
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.corpora.readers.csj_manifests import CUTS_LAYOUT
from lightning_tts.corpora.readers.csj_talks import EXCLUDED, VALID, named_set
from lightning_tts.errors import UserError, warn
from lightning_tts.log import counted
from lightning_tts.tasks import Task, make_task

_SAME_SECONDS = 0.1  # another decoder may give a clip a slightly different length
_COMPARED_CLIPS = 20


def read_for_scoring(
    data: Path | None,
    config: Config,
    task: Task,
    stored: PreparedCorpus | None,
    split: str | None,
    has_other_rules: bool = False,
) -> PreparedCorpus:
    """The corpus as it now is: `data`, or else the run's own, which `stored` holds as it was.

    If `data` is a copy of the run's own, it gets the same splits.
    has_other_rules: `config.data.csj` is not the run's own.
    """
    # What an earlier run trained on is scored all the same, and `choose` says so.
    config = replace(config, model=replace(config.model, init_from=None))
    if data is not None:
        prepared = _read_other(data, config, task, stored, split)
    else:
        assert stored is not None
        paths = parse_paths(config.data.root)
        if not has_other_rules and (stored.is_current() or not all(map(os.path.exists, paths))):
            return stored
        # A run folder may be a stranger's, so its word is not enough to run a command.
        config.data = replace(config.data, allow_commands=False)
        prepared = read_again(make_task(config, task.symbols), stored)
        if not prepared.layout:
            raise UserError(f"{prepared.refusal} To score another corpus, give --data PATH.")
    if stored and has_other_rules:  # Its segments have other ids, and its talks the same splits.
        talks = {u.speaker for u in stored.dev} - {u.speaker for u in stored.train}
        prepared.utterances = [
            u._replace(split=DEV) if u.split == TRAIN and u.speaker in talks else u
            for u in prepared.utterances
        ]
    known = set(stored.problems) if stored and data is None else ()
    if skipped := [p for p in prepared.problems if p.action == "skipped" and p not in known]:
        warn("\n".join(["some utterances are not scored:", *problem_list(skipped, in_full=False)]))
    return prepared


def with_csj_rules(config: Config, overrides: Sequence[str], split: str | None) -> Config:
    """The settings with the user's `data.csj.KEY=VALUE`, and with the talks that `split` needs."""
    given = {"data.csj.talks": "icefall"} if split in (VALID, EXCLUDED) else {}
    for override in overrides:
        key, _, given[key] = override.partition("=")
        if not key.startswith("data.csj."):
            raise UserError(f"{override}: only data.csj.merging, text and talks can be set here.")
    layers = [("", flatten(asdict(config))), ("", given)]
    return merge(config.recipe.task, layers) if given else config


def require_csj(corpus: PreparedCorpus, overrides: Sequence[str]) -> None:
    """Refuses a rule that had no effect, since the score would seem to follow it."""
    for override in overrides:
        if "CSJ" not in corpus.layout or (CUTS_LAYOUT in corpus.layout and "merging" in override):
            raise UserError(
                f"{override}: cannot be applied to this layout ({corpus.layout}). Give CSJ itself, "
                "or lhotse's supervisions of it, as --data PATH."
            )


def choose(corpus: PreparedCorpus, split: str | None, model: Path) -> list[Utterance]:
    """The set `split`, else the test sets, else the validation set."""
    chosen = [u for u in corpus.utterances if u.split == split]
    if split in (VALID, EXCLUDED) and not chosen:
        chosen = [u._replace(split=split) for u in corpus.utterances if named_set(u.id) == split]
    if split and not chosen:
        splits = sorted({utterance.split for utterance in corpus.utterances})
        raise UserError(f"--split {split}: the corpus's sets are {', '.join(splits)}.")
    chosen = chosen or corpus.test or corpus.dev
    if seen := trained_on(model, chosen):
        warn(
            f"{len(seen):,} of the {len(chosen):,} utterances were trained on, "
            f"such as {min(seen)}. These scores are too good."
        )
    return chosen


def speaker_notes(task: Task, scored: list[Utterance], stored: PreparedCorpus | None) -> list[str]:
    """A recogniser's score on speakers that it knows says little about anyone else."""
    if not (stored and is_recognizer(task)):
        return []
    trained = {utterance.speaker for utterance in stored.train} - {""}
    notes = []
    for split in sorted({utterance.split for utterance in scored}):
        speakers = {u.speaker for u in scored if u.split == split} - {""}
        if known := speakers & trained:
            count = f"{len(known):,} of the {counted(len(speakers), 'speaker')}"
            notes.append(f"Of {split}, {count} were trained on. New speakers will score worse.")
        elif split == DEV and not speakers:
            notes.append("The corpus names no speakers, so those of dev may have been trained on.")
    return notes


def _read_other(
    data: Path, config: Config, task: Task, stored: PreparedCorpus | None, split: str | None
) -> PreparedCorpus:
    root = format_paths(Path(path).resolve() for path in parse_paths(str(data)))
    config.data = replace(config.data, root=root, dev=None, test=None)
    corpus = read_roots(config.data, needs_text=task.needs_text)
    is_copy = stored is not None and _restore_splits(corpus, stored)
    if is_copy and config.data.speakers:
        keep_speakers(corpus)
    splits = corpus.splits()
    if not stored and splits <= {TRAIN, UNUSED}:
        warn(f"a saved model does not know its corpus. If that was {data}, scores are too good.")
    if is_copy or split != DEV:
        config.data.dev_fraction = 0
    if not is_copy and split in (None, "test") and splits <= {TRAIN, DEV, UNUSED}:
        _use_as_test_set(corpus, next((name for name in (DEV, TRAIN) if name in splits), UNUSED))
    return filter_corpus(corpus, make_task(config, task.symbols), stored if is_copy else None)


def _restore_splits(corpus: Corpus, stored: PreparedCorpus) -> bool:
    """Does nothing, and returns False, unless `corpus` holds both trained and held-out clips."""
    found = corpus.utterances
    same = [
        u
        for u in stored.utterances
        if u.id in found and abs(found[u.id].duration - u.duration) < _SAME_SECONDS
    ]
    trained = [u for u in same if u.split == TRAIN]
    if 2 * len(trained) <= len(stored.train) or all(u.split in (TRAIN, UNUSED) for u in same):
        return False
    # Short commands are often numbered alike and equally long, and then only their audio tells.
    usual = statistics.median(u.duration for u in same)
    if statistics.median(abs(u.duration - usual) for u in same) < _SAME_SECONDS:
        sample = trained[:_COMPARED_CLIPS]
        if not find_same_audio([found[u.id] for u in sample], sample, stored.fingerprints):
            return False
    found |= {u.id: found[u.id]._replace(split=u.split) for u in same}
    return True


def _use_as_test_set(corpus: Corpus, split: str) -> None:
    """A test set loses nothing for being too short or too long."""
    corpus.lost = ["test" if name == split else name for name in corpus.lost]
    corpus.utterances = {
        name: u._replace(split="test") for name, u in corpus.utterances.items() if u.split == split
    }
