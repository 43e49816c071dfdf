"""The cues of a SubRip or WebVTT file."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pysubs2

from lightning_tts.corpora.corpus import Corpus, Place
from lightning_tts.corpora.readers.text_files import read_lines

_ARROW = "-->"
_VTT_NON_CUES = ("WEBVTT", "NOTE", "STYLE", "REGION")
_VOICE_TAG = re.compile(r"<v(?:\.\S+)? ([^>]+)>")
_MARKUP = re.compile(r"<[^<>]*>")
_SOUND = re.compile(r"\[[^\[\]]*\]|[♪♫]")


class Cue(NamedTuple):
    place: Place
    start_ms: int
    end_ms: int
    speaker: str
    text: str


def read_cues(corpus: Corpus, path: Path, split: str) -> Iterator[Cue]:
    """Block by block, since pysubs2 adds whatever it cannot parse to the cue before it."""
    num_sounds = 0
    blocks = [b for b in _blocks(read_lines(corpus, path)) if not _is_vtt_header_or_note(b[1])]
    if not blocks:
        corpus.skip(Place(str(path)), "empty text", "holds no subtitles; export them again", split)
    for number, lines in blocks:
        place = Place(str(path), number)
        index = next((i for i, line in enumerate(lines) if _ARROW in line), 0)
        # SubRip's times differ from WebVTT's only in their decimal comma.
        events = pysubs2.SSAFile.from_string(lines[index].replace(",", "."), "vtt")
        if not events:
            cause = "expected a cue, with times like 00:00:01,500 --> 00:00:03,000; repair it"
            corpus.skip(place, "bad row", cause, split)
            continue
        marked_up = " ".join(lines[index + 1 :])
        plain = pysubs2.SSAEvent(text=html.unescape(_MARKUP.sub("", marked_up))).plaintext
        text, count = _SOUND.subn("", plain)
        num_sounds += count
        voice = _VOICE_TAG.search(marked_up)
        if text.strip() or not count:
            yield Cue(
                place, events[0].start, events[0].end, voice[1] if voice else "", text.strip()
            )
    if num_sounds:
        cause = f"{num_sounds} marks such as [music] are not speech"
        corpus.note(Place(str(path)), "non-speech marks", cause, "removed")


def _is_vtt_header_or_note(lines: list[str]) -> bool:
    """A first cue may follow the header with no blank line."""
    return lines[0].startswith(_VTT_NON_CUES) and not any(_ARROW in line for line in lines)


def _blocks(lines: list[tuple[int, str]]) -> list[tuple[int, list[str]]]:
    """Each block's first line number and lines. A blank line, or a second time line, ends it."""
    blocks: list[tuple[int, list[str]]] = []
    previous = -1
    for number, line in lines:
        block = blocks[-1][1] if blocks else []
        has_times = any(_ARROW in earlier for earlier in block[:3])
        if number > previous + 1 or (_ARROW in line and has_times):
            if number == previous + 1 and block[-1].isdigit():
                block.pop()  # this cue's counter
            blocks.append((number, []))
        blocks[-1][1].append(line.strip())
        previous = number
    return blocks
