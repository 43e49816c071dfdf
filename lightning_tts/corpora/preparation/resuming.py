"""The corpus that a resumed run goes on with: its stored one, at the place where it now lies.

A later release may read the same files with other times, splits or texts. That is no change of the
user's, so files are compared, and what is read from them only if they differ.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lightning_tts.config.lists import parse_paths
from lightning_tts.config.resuming import corpus_settings
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.fingerprints import fingerprint, has_audio_suffix
from lightning_tts.corpora.corpus import UNUSED, stamp
from lightning_tts.corpora.preparation.filtering import CorpusRules
from lightning_tts.corpora.preparation.prepare import read_again
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.corpora.readers.layouts import read_corpus
from lightning_tts.errors import warn
from lightning_tts.log import counted

# Scripts without spaces are compared by character.
_WORD = re.compile(r"[\u3000-\U0003ffff]|[^\W\d_\u3000-\U0003ffff]+")


def resume_corpus(
    stored: PreparedCorpus, earlier: Config, task: CorpusRules
) -> tuple[PreparedCorpus, str]:
    """Also returns how the user has changed the training data, if they have."""
    before, now = earlier.data, task.config.data
    same_settings = corpus_settings(earlier) == corpus_settings(task.config)
    old_paths, new_paths = (
        [parse_paths(text) for text in (data.root, data.dev, data.test)] for data in (before, now)
    )
    same_settings &= list(map(len, old_paths)) == list(map(len, new_paths))
    if same_settings and old_paths == new_paths and stored.is_current():
        return stored, ""
    old_draw, new_draw = (
        (not x.dev, x.dev_fraction, x.dev_max_utterances, x.max_utterance_seconds)
        for x in (before, now)
    )
    today = read_again(task, stored, redraw=old_draw != new_draw)
    if not today.utterances:
        return today, ""  # with its refusal
    pairs = zip(old_paths, new_paths, strict=True)
    roots = [pair for old, new in pairs for pair in zip(old, new, strict=False)]
    moves = _Moves(stored, today, roots)
    audio = {u.audio.path for u in stored.utterances}
    # A folder has no fingerprint, and its stamp changes with any file that is put there.
    touched = [
        path
        for path, old in stored.stamps.items()
        if old and stamp(moves[path]) != old and not os.path.isdir(moves[path])
    ]
    changed = {
        path for path in touched if not _has_same_content(stored, path, moves[path], path in audio)
    }
    if names := [u.id for u in stored.train if u.audio.path in changed]:
        return stored, _listed({"with other or missing audio": names})

    transcripts = [path for path in touched if path not in audio and not has_audio_suffix(path)]
    known_files = {moves[path] for path in stored.stamps}
    has_new_files = any(u.place.file not in known_files for u in today.train)
    if not same_settings or has_new_files or changed.intersection(transcripts):
        return today, _differences(stored, today)
    if transcripts and not stored.fingerprints and (names := _edited(stored, today, task)):
        return stored, _listed({"altered": names})
    return _relocated(stored, moves, changed), ""


class _Moves(dict[str, str]):
    """Where each file of the stored corpus is now."""

    def __init__(
        self, stored: PreparedCorpus, today: PreparedCorpus, roots: list[tuple[str, str]]
    ) -> None:
        # Format 2 points to rendered copies of the cuts that now have transforms.
        paths = {(u.id, u.transforms): u.audio.path for u in today.utterances}
        pairs = ((u.audio.path, paths.get((u.id, u.transforms))) for u in stored.utterances)
        super().__init__({old: new for old, new in pairs if new})
        # The deeper root first, since `data.dev` may lie within `data.root`.
        self.roots = sorted(roots, key=lambda pair: -len(pair[0]))

    def __missing__(self, path: str) -> str:
        for old, new in self.roots:
            if Path(path).is_relative_to(old):
                return self.setdefault(path, str(Path(new, Path(path).relative_to(old))))
        return path


def _has_same_content(stored: PreparedCorpus, old_path: str, path: str, is_audio: bool) -> bool:
    if stored.fingerprints:
        return stored.fingerprints.get(old_path) == fingerprint(
            path, is_audio=is_audio or has_audio_suffix(path)
        )
    # Format 1 knows only the size.
    return (stamp(path) or [-1])[0] == (stored.stamps[old_path] or [0])[0]


def _edited(stored: PreparedCorpus, today: PreparedCorpus, task: CorpusRules) -> list[str]:
    """For format 1, which has no fingerprints, when a transcript has its old size but a new time.

    A text that differs was edited, unless the words that normalisation leaves alone are the same.
    """
    now = {u.id: u.text for u in today.utterances}
    differing = [u for u in stored.train if now.get(u.id, u.text) != u.text]
    if not differing:
        return []
    data, edited = task.config.data, []
    written = read_corpus(Path(data.root or ""), data, needs_text=task.needs_text).utterances
    for u in differing:
        normalised = set(_WORD.findall(now[u.id].lower()))
        words = [word for word in _WORD.findall(written[u.id].text.lower()) if word in normalised]
        if not _in_order(words, u.text.lower()):
            edited.append(u.id)
    if not edited:
        warn(
            f"this release spells out {counted(len(differing), 'text')} differently, such as "
            f"that of {differing[0].id}. The run keeps its own."
        )
    return edited


def _in_order(words: Iterable[str], text: str) -> bool:
    position = 0
    for word in words:
        if (position := text.find(word, position)) < 0:
            return False
        position += len(word)
    return True


def _relocated(stored: PreparedCorpus, moves: _Moves, changed: set[str]) -> PreparedCorpus:
    if names := [u.id for u in stored.utterances if u.audio.path in changed and u.split != UNUSED]:
        warn(f"held-out clips have changed: {_listed({'with other or missing audio': names})}.")
    utterances = [
        u._replace(
            audio=u.audio._replace(path=moves[u.audio.path]),
            place=u.place._replace(file=moves[u.place.file]),
        )
        for u in stored.utterances
    ]
    stamps = {moves[path]: stamp(moves[path]) for path in stored.stamps}
    fingerprints = {moves[path]: value for path, value in stored.fingerprints.items()}
    return replace(stored, utterances=utterances, stamps=stamps, fingerprints=fingerprints)


def _differences(before: PreparedCorpus, now: PreparedCorpus) -> str:
    old, new = (
        {u.id: (u.start, u.duration, u.text, u.speaker or None) for u in c.train}
        for c in (before, now)
    )
    altered = [name for name in old.keys() & new.keys() if old[name] != new[name]]
    return _listed(
        {"gone": [*old.keys() - new.keys()], "new": [*new.keys() - old.keys()], "altered": altered}
    )


def _listed(groups: dict[str, list[str]]) -> str:
    parts = []
    for how, names in groups.items():
        shown = sorted(names)[:5] + (["..."] if len(names) > 5 else [])
        if names:
            parts.append(f"{len(names)} {how} ({', '.join(shown)})")
    return "; ".join(parts)
