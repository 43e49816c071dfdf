"""Timed words as SubRip (.srt) subtitles."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise

import pysubs2

from lightning_tts.decoding.words import Word
from lightning_tts.inference.recognizer import Transcript

_MAX_CUE_COLUMNS, _MAX_GAP_SECONDS = 42, 0.8


def to_srt(transcript: Transcript) -> str:
    """Each cue is one line that fits a screen."""
    cues: list[Word] = []
    for word in chain.from_iterable(map(_in_lines, transcript.words)):
        is_near = cues and word.start - cues[-1].end <= _MAX_GAP_SECONDS
        text = cues[-1].text + word.space + word.text if is_near else ""
        if text and sum(map(_columns, text)) <= _MAX_CUE_COLUMNS:
            cues[-1] = Word(text, cues[-1].start, word.end)
        else:
            cues.append(word)
    file = pysubs2.SSAFile()
    file.extend(pysubs2.SSAEvent(round(1000 * x.start), round(1000 * x.end), x.text) for x in cues)
    return file.to_string("srt", keep_ssa_tags=True).removesuffix("\n")


def _in_lines(word: Word) -> Iterator[Word]:
    """A long `Word` is all that lies between two pauses. Its parts share its time."""
    ends = list(accumulate(map(_columns, word.text), initial=0))
    if (total := ends[-1]) <= _MAX_CUE_COLUMNS:
        yield word
        return
    spans = [match.span() for match in re.finditer("[^ ]+", word.text)]
    if " " not in word.text:
        # One column is spare, for a wide character that lies across a cut.
        count = math.ceil(total / (_MAX_CUE_COLUMNS - 1))
        cuts = [bisect_right(ends, line * total / count) - 1 for line in range(1, count)]
        spans = list(pairwise([0, *cuts, len(word.text)]))
    for first, end in spans:
        times = (word.start + (word.end - word.start) * ends[i] / total for i in (first, end))
        space = word.text[first - 1] if first else word.space
        yield from _in_lines(Word(word.text[first:end], *times, space=" " * (space == " ")))


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Mc"):
        return 0  # so that it stays with its letter
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
