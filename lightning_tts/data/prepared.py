"""A corpus that has been read and judged, and the file that stores it."""

import gc
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lightning_tts.audio.files import AudioFile
from lightning_tts.corpora.corpus import DEV, TRAIN, Place, Problem, Utterance
from lightning_tts.errors import UserError, require_format
from lightning_tts.files import write_text

PREPARED_FORMAT_VERSION = 1


@contextmanager
def _without_gc() -> Iterator[None]:
    """Making a million tuples would set off collection after collection, which frees nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class PreparedCorpus:
    layout: str = ""
    utterances: list[Utterance] = field(default_factory=list)  # by id, with normalised text
    symbols: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    partial_sets: list[str] = field(default_factory=list)  # test sets with something missing
    refusal: str | None = None  # why it must not be trained on
    stamps: dict[str, list[int] | None] = field(default_factory=dict)  # see `corpus.stamp`

    @cached_property
    def train(self) -> list[Utterance]:
        return [utterance for utterance in self.utterances if utterance.split == TRAIN]

    @cached_property
    def dev(self) -> list[Utterance]:
        return [utterance for utterance in self.utterances if utterance.split == DEV]

    def fingerprint(self) -> str:
        """Changes with whatever would change the updates, but not with where the corpus lies."""
        rows = "\n".join([*map(training_row, self.train), *self.symbols])
        return hashlib.sha256(rows.encode("utf-8", "backslashreplace")).hexdigest()

    @_without_gc()
    def save(self, path: Path) -> None:
        recordings: dict[AudioFile, int] = {}
        files: dict[str, int] = {}
        rows = [
            [
                *u[:2], recordings.setdefault(u.audio, len(recordings)), *u[3:8],
                files.setdefault(u.place.file, len(files)), u.place.line,
            ]
            for u in self.utterances
        ]  # fmt: skip
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__}
        stored |= {"utterances": rows, "recordings": list(recordings), "files": list(files)}
        write_text(path, json.dumps({"format_version": PREPARED_FORMAT_VERSION, **stored}))

    @classmethod
    @_without_gc()
    def load(cls, path: Path) -> "PreparedCorpus":
        try:
            stored = json.loads(path.read_bytes())
            require_format(stored.pop("format_version"), PREPARED_FORMAT_VERSION, path)
            recordings = [AudioFile(*row) for row in stored.pop("recordings")]
            files = stored.pop("files")
            stored["utterances"] = [
                Utterance._make(
                    [*row[:2], recordings[row[2]], *row[3:8], Place(files[row[8]], row[9])]
                )
                for row in stored["utterances"]
            ]
            stored["problems"] = [Problem(Place(*row[0]), *row[1:]) for row in stored["problems"]]
            return cls(**stored)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path}: the prepared corpus is missing or damaged ({error})."
            ) from None


def training_row(utterance: Utterance) -> str:
    return f"{utterance.id} {utterance.start} {utterance.duration} {utterance.text}"
