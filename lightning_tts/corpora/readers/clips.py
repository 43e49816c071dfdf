"""Finds the audio file that a transcript's id or path means."""

import os
import posixpath
import unicodedata
from pathlib import Path
from typing import NamedTuple

from lightning_tts.audio.files import AUDIO_SUFFIXES, is_audio
from lightning_tts.corpora.corpus import Corpus

AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips")


class Clip(NamedTuple):
    id: str
    path: Path


def _without_suffix(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in AUDIO_SUFFIXES else name


def clip_id(written: str) -> str:
    """`wavs\\a.wav`, `./wavs/a.flac` and `a` are all the clip `a`."""
    name = posixpath.normpath(unicodedata.normalize("NFC", written).replace("\\", "/"))
    folder, slash, rest = name.partition("/")
    return _without_suffix(rest if slash and folder.lower() in AUDIO_FOLDERS else name)


class Clips:
    """The audio files below a folder. Case is ignored where it must be, as on Windows."""

    def __init__(self, corpus: Corpus, root: Path) -> None:
        self.root = root
        self.paths: dict[str, Path] = {}
        self._by_name: dict[str, list[str]] = {}
        self._unknown_suffix: dict[str, list[Path]] = {}
        files = []
        for path in corpus.walk(root):
            if path.suffix.lower() in AUDIO_SUFFIXES:
                files.append(path)
            elif path.suffix:
                for form in (path, path.with_suffix("")):
                    self._unknown_suffix.setdefault(self.id_of(form), []).append(path)
        # Of one clip in several formats, the lossless one is taken.
        for path in sorted(files, key=lambda path: AUDIO_SUFFIXES.index(path.suffix.lower())):
            name = self.id_of(path)
            if self.paths.setdefault(name, path) is path:
                for key in {name.casefold(), posixpath.basename(name).casefold()}:
                    self._by_name.setdefault(key, []).append(name)

    def id_of(self, path: Path) -> str:
        return clip_id(os.fsencode(path.relative_to(self.root)).decode("utf-8", "replace"))

    def find(self, written: str) -> Clip | None:
        name = clip_id(written)
        path = self.root / written.replace("\\", "/")
        if path.suffix.lower() in AUDIO_SUFFIXES and os.path.isfile(path):
            if name not in self.paths and path.is_relative_to(self.root):
                name = clip_id(os.path.relpath(path, self.root))
            return Clip(name, path)
        if name in self.paths:
            return Clip(name, self.paths[name])
        # A path from another machine still ends in the clip's name.
        is_external = name.startswith(("/", "../")) or name[1:2] == ":" or name.startswith("DUMMY")
        for key in (name, posixpath.basename(name) if is_external else name):
            if len(matches := self._by_name.get(key.casefold(), [])) == 1:
                return Clip(matches[0], self.paths[matches[0]])
        other = next(filter(is_audio, self._unknown_suffix.get(name, [])), None)
        return Clip(name, other) if other else None
