"""The Corpus of Spontaneous Japanese: one recording and one SDB file of words for each talk.

Editions arrange their folders differently, so files are found by name at any depth.
"""

import re
from pathlib import Path

from lightning_tts.audio.files import AUDIO_SUFFIXES, AudioError
from lightning_tts.corpora.corpus import Corpus, Place, Span
from lightning_tts.corpora.readers.csj_tags import DELETED, MASK
from lightning_tts.corpora.readers.csj_talks import TALK_ID, split_of
from lightning_tts.corpora.readers.csj_units import Unit, merge_units, resolve_tags
from lightning_tts.corpora.readers.text_files import read_lines

_UNIT_COLUMN, _WORD_COLUMN = 3, 5
_UNIT = re.compile(r"\s*\d+ (\d{1,6}\.\d+)-(\d{1,6}\.\d+) ([LR])")


def is_csj(root: Path) -> bool:
    # Through the first levels one by one, since rglob does not follow a link to a folder.
    patterns = ("*/" * depth + "*.[sS][dD][bB]" for depth in range(7))
    return any(next(root.glob(pattern), None) for pattern in patterns)


def read_csj(root: Path, corpus: Corpus) -> None:
    corpus.hold_out_speakers = True  # a talk is its speaker
    transcripts: dict[str, Path] = {}
    recordings: dict[str, Path] = {}
    # A copy may hold revised transcripts under Ver4 beside the first ones.
    for path in sorted(corpus.walk(root), key=lambda path: "Ver4" not in path.parts):
        suffix, name = path.suffix.lower(), path.stem.upper()
        if suffix == ".sdb" and not TALK_ID.fullmatch(name):
            corpus.note(Place(str(path)), "not a talk", "a talk is named like A01M0097", "not used")
        elif suffix == ".sdb" or suffix in AUDIO_SUFFIXES:
            first = (transcripts if suffix == ".sdb" else recordings).setdefault(name, path)
            if first is not path:
                corpus.note(Place(str(path)), "duplicate", f"the same talk as {first}", "not used")
    for talk, path in sorted(transcripts.items()):
        _read_talk(corpus, talk, path, recordings)
    for name, path in recordings.items():
        if name[:8] not in transcripts:
            corpus.note(Place(str(path)), "audio with no text", f"no {name[:8]}.sdb", "not used")


def _read_talk(corpus: Corpus, talk: str, path: Path, recordings: dict[str, Path]) -> None:
    settings = corpus.config.csj
    file = str(path)
    split = split_of(talk, settings.talks)
    units = resolve_tags(_read_units(corpus, path, split), fluent=settings.text == "fluent")
    if not units:
        corpus.skip(Place(file), "empty talk", f"{talk}: no units; copy the file again", split)
    is_dialogue = talk.startswith("D") or any(unit.side == "R" for unit in units)
    sides = {side: _side_audio(corpus, talk, side, is_dialogue, recordings) for side in "LR"}
    only_fillers = 0
    for unit in merge_units(units, settings.merging):
        place = Place(file, unit.line)
        text = unit.text.replace(DELETED, "")
        audio = sides[unit.side]
        prefix = f"{talk}-{unit.side}" if is_dialogue else talk
        name = f"{prefix}_{unit.start_ms:07d}_{unit.end_ms:07d}"
        if unit.error:
            corpus.skip(place, "broken unit", f"{name}: {unit.error}; repair the row", split)
        elif MASK in text:
            corpus.note(place, "masked speech", f"{name}: holds {MASK}", "dropped, as is usual")
        elif not text:
            only_fillers += 1
        elif isinstance(audio, str):
            corpus.skip(place, "unreadable audio", f"{name}: {audio}", split)
        else:
            recording, channel = audio
            span = Span(unit.start_ms / 1000, unit.end_ms / 1000, channel)
            corpus.add(place, name, recording, text, split=split, speaker=talk, span=span)
    if wordless := only_fillers + sum(not unit.text and not unit.error for unit in units):
        cause = f"{talk}: {wordless} units hold only noises or deleted fillers"
        corpus.note(Place(file), "no words", cause, "left out")


def _side_audio(
    corpus: Corpus, talk: str, side: str, is_dialogue: bool, recordings: dict[str, Path]
) -> tuple[str, int | None] | str:
    """The file and channel that hold one speaker, or why there are none."""
    if mono := recordings.get(f"{talk}-{side}"):
        return str(mono), None
    if talk not in recordings:
        stem = f"{talk}-{side}" if is_dialogue else talk
        return f"the audio file {stem}.wav is missing"
    if not is_dialogue:
        return str(recordings[talk]), None
    header = corpus.header(recordings[talk])
    if not isinstance(header, AudioError) and header.num_channels < 2:
        return f"{header.path} is mono; a dialogue needs stereo, or {talk}-L.wav and {talk}-R.wav"
    return str(recordings[talk]), "LR".index(side)


def _read_units(corpus: Corpus, path: Path, split: str) -> list[Unit]:
    words: dict[str, list[str]] = {}  # by unit; a dialogue's two sides are interleaved
    units: dict[str, Unit] = {}
    key = ""
    for number, line in read_lines(corpus, path, "cp932"):
        fields = line.split("\t", _WORD_COLUMN + 1)
        found = fields[_UNIT_COLUMN].partition(":")[0] if len(fields) > _UNIT_COLUMN else ""
        if found not in units:
            if not (match := _UNIT.match(found)):
                cause = f"line {number} lacks `unit start-end L` in its fourth tab-separated field"
                if key:  # The row's word most likely belongs to the unit before it.
                    units[key] = units[key]._replace(error=cause)
                else:
                    corpus.skip(Place(str(path), number), "bad row", cause, split)
                continue
            start_ms, end_ms = (round(float(seconds) * 1000) for seconds in match.group(1, 2))
            units[found], words[found] = Unit(start_ms, end_ms, match[3], number, ""), []
        key = found
        if len(fields) > _WORD_COLUMN:
            words[key].append(fields[_WORD_COLUMN].removesuffix("・"))
    texts = ("".join(row).replace("んー", "ん").replace("ンー", "ン") for row in words.values())
    return sorted(
        unit._replace(text=text) for unit, text in zip(units.values(), texts, strict=True)
    )
