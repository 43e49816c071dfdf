"""Tells from its attention whether speech has left out some of its text."""

import re

from lightning_tts.models.tacotron2.network import Speech

_MIN_LETTERS = 3  # fewer may well pass within one decoder step
_MIN_SECONDS_PER_LETTER = 0.012  # of attention; speech gives a letter about 0.06 s
_WORD = re.compile(r"[\u3000-\U0003ffff]|[^\s\u3000-\U0003ffff]+")  # or one CJK character


def describe_omission(text: str, speech: Speech, frames_per_second: float) -> str | None:
    """What went wrong in speaking a normalised text, if anything did."""
    seconds = len(speech.mel) / frames_per_second
    if not speech.stopped:
        return f"the voice did not stop on {text!r}; it was cut at {seconds:.1f} s."
    if speech.attention is None:
        return None
    dwell = (speech.attention.sum(dim=0) * seconds / len(speech.attention)).tolist()
    gaps: list[list[int]] = []  # the spans of runs of words that were hardly attended to
    is_open = False
    for word in _WORD.finditer(text):
        if not (letters := sum(map(str.isalnum, word[0]))):
            continue
        # Attention may speak a word's edges from the spaces beside it.
        spent = sum(dwell[max(word.start() - 1, 0) : word.end() + 1])
        is_missed = spent < _MIN_SECONDS_PER_LETTER * letters
        if is_missed and is_open:
            gaps[-1][1] = word.end()
        elif is_missed:
            gaps.append(list(word.span()))
        is_open = is_missed
    parts = [text[start:end] for start, end in gaps]
    if is_open and _is_long(parts[-1]):
        return f"the speech of {text!r} ended before {parts[-1]!r}."
    if skipped := list(filter(_is_long, parts)):
        return f"the speech of {text!r} skipped {' and '.join(map(repr, skipped))}."
    return None


def _is_long(part: str) -> bool:
    return sum(map(str.isalnum, part)) >= _MIN_LETTERS
