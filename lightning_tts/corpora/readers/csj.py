"""The Corpus of Spontaneous Japanese: one recording and one SDB file of words for each talk.

Editions arrange their folders differently, so files are found by name at any depth.
"""

import re
from collections import defaultdict
from pathlib import Path

from lightning_tts.audio.files import AUDIO_SUFFIXES, AudioError
from lightning_tts.corpora.corpus import TRAIN, UNUSED, Corpus, Place, Span
from lightning_tts.corpora.readers.csj_tags import DELETED, MASK, WORD_BREAK
from lightning_tts.corpora.readers.csj_talks import TALK_ID, split_of
from lightning_tts.corpora.readers.csj_units import Unit, merge_units, resolve_tags, with_mask
from lightning_tts.corpora.readers.text_files import read_lines
from lightning_tts.log import listed

_UNIT_COLUMN, _WORD_COLUMN, _PRONUNCIATION_COLUMN = 3, 5, 10
_UNIT = re.compile(r"\s*\d+ (\d{1,6}\.\d+)-(\d{1,6}\.\d+) ([LR])")
# Kaldi and lhotse both drop the marks that lengthen ん, and a word's final ・.
_DROPPED_MARKS = re.compile(rf"(?<=[んン])ー{{1,2}}|・+(?=(<[^<>]*>)*({WORD_BREAK}|$))")


def is_csj(root: Path) -> bool:
    """Whether an SDB file lies below `root`."""
    # Through the first levels one by one, since rglob does not follow a link to a folder.
    patterns = ("*/" * depth + "*.[sS][dD][bB]" for depth in range(7))
    return any(next(root.glob(pattern), None) for pattern in patterns)


def read_csj(root: Path, corpus: Corpus) -> None:
    """Add every talk below `root`, to the split that `data.csj.talks` gives it."""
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
    recipe = corpus.config.csj.talks
    for talk, path in sorted(transcripts.items()):
        split = split_of(talk, recipe)
        if split == TRAIN and recipe == "kaldi" and talk[0] not in "AM":
            split = UNUSED
        add_talk(corpus, talk, path, _read_units(corpus, path, split), recordings, split)
    for name, path in recordings.items():
        if name[:8] not in transcripts:
            corpus.note(Place(str(path)), "audio with no text", f"no {name[:8]}.sdb", "not used")


def add_talk(
    corpus: Corpus,
    talk: str,
    path: Path,
    units: list[Unit],
    recordings: dict[str, Path],
    split: str,
) -> None:
    """Add the utterances that a talk's tagged units, read from `path`, merge into."""
    corpus.hold_out_speakers = True  # a talk is its speaker
    settings, file = corpus.config.csj, str(path)
    units = resolve_tags(sorted(units), settings.text == "fluent", settings.merging == "icefall")
    if not units:
        corpus.skip(Place(file), "empty talk", f"{talk}: no units; copy the file again", split)
    is_dialogue = talk.startswith("D") or any(unit.side == "R" for unit in units)
    sides = {side: _side_audio(corpus, talk, side, is_dialogue, recordings) for side in "LR"}
    for unit in merge_units(units, settings.merging):
        place, audio = Place(file, unit.line or None), sides[unit.side]
        prefix = f"{talk}-{unit.side}" if is_dialogue else talk
        name = f"{prefix}_{unit.start_ms:07d}_{unit.end_ms:07d}"
        if unit.error:
            corpus.skip(place, "broken unit", f"{name}: {unit.error}; repair the row", split)
        elif isinstance(audio, str):
            corpus.skip(place, "unreadable audio", f"{name}: {audio}", split)
        else:
            (recording, channel), text = audio, unit.text.replace(DELETED, "")
            span = Span(unit.start_ms / 1000, unit.end_ms / 1000, channel)
            corpus.add(place, name, recording, text, split=split, speaker=talk, span=span)
    if count := sum(not unit.text and not unit.error for unit in units):
        corpus.note(Place(file), "no words", f"{talk}: {count} units hold only noises", "left out")


def apply_csj_rules(corpus: Corpus) -> None:
    """For any layout, since Kaldi folders and manifests also name utterances after their talks.

    A scored utterance whose fillers were all deleted stays, so that its insertions count.
    """
    dropped = defaultdict(list)
    for name, u in list(corpus.utterances.items()):
        if not TALK_ID.match(name):
            continue
        if (split := split_of(name, corpus.config.csj.talks, u.split)) != u.split:
            corpus.utterances[name] = u._replace(split=split)
            corpus.explain(split, "CSJ's talks that are kept out of training")
        if MASK in u.text:
            dropped["masked speech", f"masked by {MASK}", u.place.file].append(name)
        elif not u.text and corpus.needs_text and split in (TRAIN, UNUSED):
            dropped["no words", "no word is left", u.place.file].append(name)
    for (kind, cause, _), names in dropped.items():
        places = [corpus.utterances.pop(name).place for name in names]
        corpus.note(places[0], kind, f"{listed(names)}: {cause}", "dropped, as is usual")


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
    open_tags: dict[str, int] = defaultdict(int)
    key = ""
    for number, line in read_lines(corpus, path, "cp932"):
        fields = line.split("\t", _PRONUNCIATION_COLUMN + 1)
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
        pronounced = "".join(fields[_PRONUNCIATION_COLUMN : _PRONUNCIATION_COLUMN + 1])
        open_tags[key] += pronounced.count("(") - pronounced.count(")")
        if len(fields) > _WORD_COLUMN:
            words[key].append(with_mask(fields[_WORD_COLUMN], pronounced))
    texts = {key: _DROPPED_MARKS.sub("", WORD_BREAK.join(row)) for key, row in words.items()}
    return [unit._replace(text=texts[key], open_tags=open_tags[key]) for key, unit in units.items()]
