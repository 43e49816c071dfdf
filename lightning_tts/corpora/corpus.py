"""The result of every reader: utterances, and the problems found while reading them."""

import math
import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from lightning_tts.audio.files import AudioError, AudioFile, read_header
from lightning_tts.config.schema import DataConfig
from lightning_tts.corpora.custom_fields import NO_FIELDS, CustomFields
from lightning_tts.errors import UserError

TRAIN, DEV, UNUSED = "train", "dev", "unused"  # any other split is a test set
TEST = "test"
IN_TWO_SPLITS = "in two splits"  # a kind of problem
MAX_OVERRUN_SECONDS = 0.5  # past a recording's end; more than this, and words are missing

Transforms = tuple[tuple[str, float], ...]  # lhotse's Speed, Tempo or Volume, each with its factor


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class Span(NamedTuple):
    """A part of a recording."""

    start_seconds: float = 0.0
    end_seconds: float | None = None  # None is the recording's end
    channel: int | None = None  # None mixes all channels


class Utterance(NamedTuple):
    id: str
    split: str
    audio: AudioFile
    start: float  # seconds into the file
    duration: float  # seconds, after `transforms`
    channel: int | None  # None mixes all channels
    speaker: str
    text: str
    place: Place
    custom: CustomFields = NO_FIELDS  # those of a lhotse cut and its supervision
    transforms: Transforms = ()  # applied as the audio is loaded
    keeps_speed: bool = False  # the corpus has it at other speeds already, so training adds none
    written: str = ""  # the words, where `text` has become phonemes

    @property
    def file_seconds(self) -> float:
        """The length of its span of the file."""
        return self.duration * speed_of(self.transforms)

    @property
    def is_test(self) -> bool:
        return self.split not in (TRAIN, DEV, UNUSED)


class Source(NamedTuple):
    """One of several corpora that were joined."""

    reason_prefix: str
    id_prefix: str
    hold_out_speakers: bool


class Problem(NamedTuple):
    place: Place
    kind: str  # a few words that group like problems in a summary
    cause: str
    action: str


class CorpusError(UserError):
    """The corpus cannot be read at all."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.problem = Problem(place, "unreadable corpus", cause, "refused")


def speed_of(transforms: Transforms) -> float:
    """How many times as fast the audio is played."""
    return math.prod(factor for name, factor in transforms if name != "Volume")


def kind_of(split: str) -> str:
    return split if split in (TRAIN, DEV, UNUSED) else TEST


def speaker_name(written: str) -> str:
    """macOS's folder names, unlike typed ones, have their accents as separate characters."""
    return unicodedata.normalize("NFC", written.strip())


def source_prefix(number: int) -> str:
    """What the ids of a corpus start with when it is one of several, counted from 1."""
    return f"{number}/"


def stamp(path: str | Path) -> list[int] | None:
    """Size and modification time, or None if the path is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


class Corpus:
    def __init__(self, config: DataConfig, *, needs_text: bool = True, layout: str = "") -> None:
        self.config = config
        self.needs_text = needs_text
        self.layout = layout
        self.hold_out_speakers = False  # validate on whole speakers, not single utterances
        self.utterances: dict[str, Utterance] = {}
        self.problems: list[Problem] = []
        self.lost: list[str] = []  # the split of each skipped utterance
        self.stamps: dict[str, list[int] | None] = {}  # of every file read, for the cache
        self.reasons: dict[str, list[str]] = {}  # why each split holds what it does
        self.part_names: set[str] = set()  # the folders or manifests that `data.splits` can name
        self.sources: list[Source] = []  # empty for a single corpus
        self.annotated_files: set[str] = set()
        self._headers: dict[str, AudioFile | AudioError] = {}

    def splits(self) -> set[str]:
        return {utterance.split for utterance in self.utterances.values()}

    def explain(self, split: str, reason: str) -> None:
        if reason not in self.reasons.setdefault(split, []):
            self.reasons[split].append(reason)

    def rename_splits(self, names: dict[str, str]) -> None:
        for key, utterance in self.utterances.items():
            if utterance.split in names:
                self.utterances[key] = utterance._replace(split=names[utterance.split])
        self.lost = [names.get(split, split) for split in self.lost]
        for old, new in names.items():
            for reason in self.reasons.pop(old, []):
                self.explain(new, reason)

    def add_findings(self, other: "Corpus", reason_prefix: str = "") -> None:
        """Take over all that was found in reading `other`, except its utterances."""
        self.problems += other.problems
        self.lost += other.lost
        self.stamps |= other.stamps
        for split, reasons in other.reasons.items():
            for reason in reasons:
                self.explain(split, reason_prefix + reason)

    def watch(self, path: str | Path) -> None:
        self.stamps[str(path)] = stamp(path)

    def walk(self, root: Path) -> list[Path]:
        """Every visible file below `root`, through links too, in a fixed order."""
        files, seen = [], set()
        for folder, subfolders, names in os.walk(root, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            self.watch(folder)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        return files

    def note(self, place: Place, kind: str, cause: str, action: str) -> None:
        self.problems.append(Problem(place, kind, cause, action))

    def skip(self, place: Place, kind: str, cause: str, split: str = TRAIN) -> None:
        self.note(place, kind, cause, "skipped")
        self.lost.append(split)

    def header(self, path: str | Path) -> AudioFile | AudioError:
        path = str(path)
        if path not in self._headers:
            self.watch(path)
            try:
                self._headers[path] = read_header(path)
            except AudioError as error:
                self._headers[path] = error
        return self._headers[path]

    def add(
        self,
        place: Place,
        name: str,
        path: str | Path,
        text: str,
        *,
        split: str = TRAIN,
        speaker: str = "",
        span: Span | None = None,
        transforms: Transforms = (),
        custom: CustomFields = NO_FIELDS,
    ) -> None:
        """Add an utterance, or record why not. With no `span`, it is the whole file."""
        start, end, channel = span or Span()
        audio = self.header(path)
        if isinstance(audio, AudioError):
            return self.skip(place, "unreadable audio", f"{name}: {audio}", split)
        end = audio.seconds if end is None else end
        if not 0 <= start < end:
            cause = f"{name}: the segment {start}-{end} s is empty or negative; correct its times"
            return self.skip(place, "bad segment", cause, split)
        if end > audio.seconds + 0.01 or start >= audio.seconds:
            cause = f"{name}: ends at {end} s, past the end of {path} ({audio.seconds:.3f} s)"
            if end > audio.seconds + MAX_OVERRUN_SECONDS or start >= audio.seconds:
                return self.skip(place, "bad segment", f"{cause}; correct its times", split)
            self.note(place, "segment past the end", cause, "clamped to the recording")
        if channel is not None and not 0 <= channel < audio.num_channels:
            cause = f"{name}: needs channel {channel}, and {path} has {audio.num_channels}"
            return self.skip(place, "missing channel", cause, split)
        duration = round((min(end, audio.seconds) - start) / speed_of(transforms), 7)
        fields = name, split, audio, start, duration, channel, speaker_name(speaker), text, place
        utterance = Utterance(*fields, custom, transforms)
        first = self.utterances.get(name)
        if first and first.split != split and not _is_same_speech(first, utterance):
            # Each split may count its ids from the same start.
            utterance = utterance._replace(id=f"{split}/{name}")
        self.insert(utterance)

    def insert(self, utterance: Utterance) -> None:
        """Of two with one id, the first is kept."""
        name, place, split = utterance.id, utterance.place, utterance.split
        first = self.utterances.setdefault(name, utterance)
        if first is utterance:
            return
        cause = f"{name}: already given at {first.place}"
        if first.split != split:
            cause = f"{name}: is in {split}, and also in {first.split} ({first.place})"
            self.note(place, IN_TWO_SPLITS, cause, f"kept in {first.split} alone")
        elif first._replace(place=place, custom=utterance.custom) == utterance:
            self.note(place, "duplicate", cause, "used once")
        else:
            self.skip(place, "duplicate", f"{cause}, differently; delete one of the two", split)


def _is_same_speech(first: Utterance, second: Utterance) -> bool:
    """For two with one id. The same text by the same speaker may be a copy of the audio."""
    same_text = first.text and (first.text, first.speaker) == (second.text, second.speaker)
    return bool(same_text) or (first.audio, first.start) == (second.audio, second.start)
