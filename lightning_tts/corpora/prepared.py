"""A corpus that has been read and filtered, and the file that stores it."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning_tts.audio.files import AudioFile
from lightning_tts.corpora.corpus import DEV, TRAIN, Place, Problem, Utterance, stamp
from lightning_tts.corpora.custom_fields import NO_FIELDS, CustomFields
from lightning_tts.corpora.readers.csj_talks import EXCLUDED
from lightning_tts.errors import UserError, require_format
from lightning_tts.gc_pause import paused_gc

PREPARED_FORMAT_VERSION = 3  # 1 had no fingerprints or reasons, and 2 no custom or transforms
CORPUS_FILE = "corpus.json"  # in a run folder
_REPETITIVE_COLUMNS = ("split", "audio", "speaker", "file", "transforms")


@dataclass
class PreparedCorpus:
    layout: str = ""
    utterances: list[Utterance] = field(default_factory=list)  # by id, with normalised text
    symbols: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    partial_sets: list[str] = field(default_factory=list)  # test sets with something missing
    refusal: str | None = None  # why it must not be trained on
    stamps: dict[str, list[int] | None] = field(default_factory=dict)  # see `corpus.stamp`
    fingerprints: dict[str, str] = field(default_factory=dict)  # by path, in a run's copy alone
    reasons: dict[str, list[str]] = field(default_factory=dict)  # by split

    @cached_property
    def train(self) -> list[Utterance]:
        return [utterance for utterance in self.utterances if utterance.split == TRAIN]

    @cached_property
    def dev(self) -> list[Utterance]:
        return [utterance for utterance in self.utterances if utterance.split == DEV]

    @cached_property
    def test(self) -> list[Utterance]:
        return [u for u in self.utterances if u.is_test and u.split != EXCLUDED]

    def is_current(self) -> bool:
        """Whether each file and folder that was read still has its size and time."""
        return all(stamp(path) == before for path, before in self.stamps.items())

    @paused_gc()
    def to_json(self) -> bytes:
        """Utterances are stored by column, which is several times faster to write and to read."""
        columns: dict[str, Any] = {
            name: [utterance[position] for utterance in self.utterances]
            for position, name in enumerate(Utterance._fields)
        }
        places = columns.pop("place")
        columns |= {"file": [p.file for p in places], "line": [p.line for p in places]}
        columns["custom"] = [vars(x) if x is not NO_FIELDS else None for x in columns["custom"]]
        columns |= {name: _indexed(columns[name]) for name in _REPETITIVE_COLUMNS}
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__}
        stored = {"format_version": PREPARED_FORMAT_VERSION, **stored, "utterances": columns}
        # A path that is not Unicode holds lone surrogates, and this escapes them as JSON does.
        text = json.dumps(stored, ensure_ascii=False, default=_as_plain_data)
        return text.encode("utf-8", "backslashreplace")

    @classmethod
    @paused_gc()
    def load(cls, path: Path) -> "PreparedCorpus":
        try:
            stored = json.loads(path.read_bytes())
            require_format(stored.pop("format_version"), PREPARED_FORMAT_VERSION, path)
            count = len(stored["utterances"]["id"])
            added = {"custom": None, "keeps_speed": False, "written": ""}  # by format 3
            columns: dict[str, Any] = {name: [value] * count for name, value in added.items()}
            columns |= {"transforms": _indexed([()] * count)} | stored["utterances"]
            columns["custom"] = [CustomFields(**x) if x else NO_FIELDS for x in columns["custom"]]
            audio, transforms = columns["audio"]["values"], columns["transforms"]["values"]
            audio[:] = [AudioFile(*row) for row in audio]
            transforms[:] = [tuple(map(tuple, row)) for row in transforms]
            for name in _REPETITIVE_COLUMNS:
                values, indices = columns[name]["values"], columns[name]["indices"]
                columns[name] = [values[index] for index in indices]
            columns["place"] = map(Place._make, zip(columns["file"], columns["line"], strict=True))
            rows = zip(*(columns[name] for name in Utterance._fields), strict=True)
            stored["utterances"] = list(map(Utterance._make, rows))
            stored["problems"] = [Problem(Place(*row[0]), *row[1:]) for row in stored["problems"]]
            return cls(**stored)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path}: the prepared corpus is missing or damaged ({error})."
            ) from None


def _as_plain_data(value: Any) -> Any:
    """For a custom field that JSON has no form for."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _indexed(column: Sequence[Hashable]) -> dict[str, list[Any]]:
    indices = {value: index for index, value in enumerate(dict.fromkeys(column))}
    return {"values": list(indices), "indices": list(map(indices.__getitem__, column))}
