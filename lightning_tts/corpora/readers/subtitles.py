"""The cues of a SubRip or WebVTT file."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pysubs2

from lightning_tts.corpora.corpus import Corpus, Place
from lightning_tts.corpora.readers.text_files import read_corpus_text

BAD_CUE = "expected a cue, with times like 00:00:01,500 --> 00:00:03,000; repair it"
_ARROW = "-->"
_VTT_NON_CUES = ("WEBVTT", "NOTE", "STYLE", "REGION")
_VOICE_TAG = re.compile(r"<v(?:\.\S+)? ([^>]+)>")
_MARKUP = re.compile(r"<[^<>]*>")
_NOT_SPEECH = re.compile(
    r"""\[[^\[\]]*\] | [♪♫] | \([A-Z\ ]{6,}\) | ^\(\w+(?:\ \w+)?\)$  # a sound
    | (?: >>+ | ^[-–—](?![\d-]) | ^ ) \ ?[A-Z][A-Z\d\ .']+:(?=\ .*[a-z]|$)  # a speaker's name
    | >>+(?:\ ?[A-Z][\w\ .']{,20}:(?!\S))? | ^[-–—](?![\d-])  # a change of speaker""",
    re.MULTILINE | re.VERBOSE,
)
_ROLLING_MS = 10  # YouTube's automatic captions show each finished line again for this long.


class Cue(NamedTuple):
    place: Place
    start_ms: int
    end_ms: int
    speaker: str
    text: str


class Subtitles(NamedTuple):
    cues: list[Cue]
    bad_blocks: list[Place]
    num_marks: int  # that are not speech, and were removed


def read_cues(corpus: Corpus, path: Path, split: str) -> list[Cue]:
    """The cues of a corpus's file, with what is wrong in it among the corpus's problems."""
    cues, bad_blocks, num_marks = parse_subtitles(read_corpus_text(corpus, path), path)
    for place in bad_blocks:
        corpus.skip(place, "bad row", BAD_CUE, split)
    if num_marks:
        cause = f"{num_marks} marks such as [music] or >> are not speech"
        corpus.note(Place(str(path)), "non-speech marks", cause, "removed")
    elif not cues and not bad_blocks:
        corpus.skip(Place(str(path)), "empty text", "holds no subtitles; export them again", split)
    return cues


def parse_subtitles(content: str, path: Path) -> Subtitles:
    """Block by block, since pysubs2 adds whatever it cannot parse to the cue before it."""
    shown, bad_blocks = [], []
    for number, lines in _blocks(content):
        place = Place(str(path), number)
        index = next((i for i, line in enumerate(lines) if _ARROW in line), 0)
        # SubRip's times differ from WebVTT's only in their decimal comma.
        if events := pysubs2.SSAFile.from_string(lines[index].replace(",", "."), "vtt"):
            marked_up = "\n".join(lines[index + 1 :])
            plain = pysubs2.SSAEvent(text=html.unescape(_MARKUP.sub("", marked_up))).plaintext
            voice = _VOICE_TAG.search(marked_up)
            times = events[0].start, events[0].end
            shown.append(Cue(place, *times, voice[1] if voice else "", plain.strip()))
        elif _ARROW in lines[index] or not lines[0].startswith(_VTT_NON_CUES):
            bad_blocks.append(place)
    cues, num_marks = [], 0
    for cue in _without_repeats(shown):
        text, count = _NOT_SPEECH.subn("", cue.text)
        num_marks += count
        if text.strip() or not count:
            cues.append(cue._replace(text=" ".join(text.split())))
    return Subtitles(cues, bad_blocks, num_marks)


def _without_repeats(cues: list[Cue]) -> Iterator[Cue]:
    """In rolling captions, a cue begins with the line that the one before it showed."""
    finished = None
    for cue in cues:
        if 0 < cue.end_ms - cue.start_ms <= _ROLLING_MS:
            finished = cue.text
        else:
            yield cue._replace(text=cue.text.removeprefix(f"{finished}\n")) if finished else cue
            finished = None


def _blocks(content: str) -> list[tuple[int, list[str]]]:
    """Each block's first line number and lines. A blank line, or a second time line, ends it."""
    blocks: list[tuple[int, list[str]]] = []
    block: list[str] = []
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            # In rolling captions, a space stands for the first line of a cue.
            block = block if line and block and _ARROW in block[-1] else []
            continue
        if _ARROW in line and any(_ARROW in earlier for earlier in block[:3]):
            if block[-1].isdigit():
                block.pop()  # this cue's counter
            block = []
        if not block:
            blocks.append((number, block))
        block.append(line.strip())
    return blocks
