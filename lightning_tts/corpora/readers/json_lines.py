"""NeMo's manifests and Hugging Face's `metadata.jsonl`: one JSON object for each clip."""

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from lightning_tts.audio.files import AudioError
from lightning_tts.corpora.corpus import TRAIN, Corpus, Place, Span
from lightning_tts.corpora.readers.annotations import remove_annotations
from lightning_tts.corpora.readers.clips import Clip, Clips, clip_id
from lightning_tts.corpora.readers.splits import assign_splits, splits_by_folder, splits_by_value
from lightning_tts.corpora.readers.text_files import read_lines, read_transcript

_NEMO_AUDIO_KEYS = ("audio_filepath", "audio_filename")
_AUDIO_KEYS = (*_NEMO_AUDIO_KEYS, "file_name")
_TEXT_KEYS = ("normalized_text", "text", "transcription", "transcript", "sentence")
_SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")
_SNIFFED_BYTES = 2**17  # more than the longest line allowed
_ROUNDING_SECONDS = 0.1  # of a duration that stands for the whole file


class _Row(NamedTuple):
    place: Place
    clip: Clip
    text: str
    speaker: str
    span: Span
    split: str


def is_nemo(root: Path) -> bool:
    return bool(_nemo_manifests(root))


def read_nemo(root: Path, corpus: Corpus) -> None:
    splits = {root: TRAIN} if root.is_file() else assign_splits(corpus, _nemo_manifests(root))
    for path, split in splits.items():
        for row in _read_rows(corpus, path, split):
            _add(corpus, row, row.split)


def is_audiofolder(root: Path) -> bool:
    return (root / "metadata.jsonl").is_file()


def read_audiofolder(root: Path, corpus: Corpus) -> None:
    rows = _read_rows(corpus, root / "metadata.jsonl", TRAIN)
    splits = splits_by_folder(corpus, root, [row.clip.path for row in rows if row.split == TRAIN])
    for row in rows:
        if split := splits.get(row.clip.path) if row.split == TRAIN else row.split:
            _add(corpus, row, split)


def _nemo_manifests(root: Path) -> list[Path]:
    def is_manifest(path: Path) -> bool:
        if not path.is_file() or path.suffix.lower() not in (".json", ".jsonl"):
            return False
        with path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES).replace(b"\0", b"")  # UTF-16 pads ASCII with NULs
        is_lhotse = b'"supervisions"' in head or b'"recording_id"' in head
        return not is_lhotse and any(f'"{key}"'.encode() in head for key in _NEMO_AUDIO_KEYS)

    return list(filter(is_manifest, [root] if root.is_file() else root.glob("[!.]*")))


def _add(corpus: Corpus, row: _Row, split: str) -> None:
    corpus.add(row.place, *row.clip, row.text, split=split, speaker=row.speaker, span=row.span)


def _read_rows(corpus: Corpus, path: Path, split: str) -> list[_Row]:
    clips = Clips(corpus, path.parent)
    rows = []
    for number, line in read_lines(corpus, path):
        place = Place(str(path), number)
        try:
            entry = json.loads(line)
            clip = _find_clip(clips, _first(entry, _AUDIO_KEYS))
            span = _span(corpus, place, entry, clip)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            example = '{"audio_filepath": "a.wav", "text": "Hello."}'
            cause = f"expected one object a line, such as {example} ({error}); repair it"
            corpus.skip(place, "bad row", cause, split)
            continue
        text = _first(entry, _TEXT_KEYS)
        if not text and (text_file := _first(entry, ("text_filepath",))):
            text = read_transcript(corpus, path.parent / text_file)
        if span.start_seconds:
            clip = clip._replace(id=f"{clip.id}_{round(span.start_seconds * 1000):08d}")
        text, speaker = remove_annotations(corpus, place, text), _first(entry, _SPEAKER_KEYS)
        rows.append(_Row(place, clip, text, speaker, span, _first(entry, ("split",))))
    if split != TRAIN or not any(row.split for row in rows):
        return [row._replace(split=split) for row in rows]
    splits = splits_by_value(corpus, [(row.place, row.split) for row in rows])
    return [row._replace(split=splits[row.split]) for row in rows if row.split in splits]


def _first(entry: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((str(entry[key]) for key in keys if entry.get(key) not in (None, "")), "")


def _find_clip(clips: Clips, written: str) -> Clip:
    if not written:
        raise ValueError("it names no audio file")
    written = os.path.expanduser(written)
    # NeMo also resolves a relative path from the working directory.
    return clips.find(written) or Clip(clip_id(written), Path(written).absolute())


def _span(corpus: Corpus, place: Place, entry: dict[str, Any], clip: Clip) -> Span:
    offset = float(entry.get("offset") or 0)
    duration = float(entry.get("duration") or 0)
    if not math.isfinite(offset + duration):
        raise ValueError("its offset or duration is not finite")
    audio = corpus.header(clip.path)
    if isinstance(audio, AudioError) or not duration:
        return Span(offset)
    if abs(offset + duration - audio.seconds) <= _ROUNDING_SECONDS and not offset:
        return Span()
    if entry.get("offset") is None and duration < audio.seconds:
        cause = f"{clip.id}: its duration is {duration} s, and the file's {audio.seconds:.2f} s"
        corpus.note(place, "shorter than its file", cause, "cut to that duration")
    return Span(offset, offset + duration)
