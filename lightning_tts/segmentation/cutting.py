"""Chooses the clips: the cheapest way to cut the aligned words, or to leave some out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_tts.alignment.aligner import Alignment
from lightning_tts.alignment.script import Break, ScriptWord
from lightning_tts.segmentation.pauses import BLOCK_SECONDS, Pause, find_pause

MIN_SECONDS, MAX_SECONDS = 1.0, 12.0
_MARGIN_SECONDS = 0.15  # of the pause that a clip keeps at each end
_MAX_PAUSE_SECONDS = 2.0  # inside a clip
_CUT_COSTS = {Break.NONE: 4.0, Break.LINE: 1.0, Break.CLAUSE: 1.5, Break.SENTENCE: -1.0}
_LOUDNESS_COST = 12.0  # times its square: a sentence end with no pause is a poor place
_MAX_LOUDNESS = 0.6  # at a cut beside speech that is left out
_LOST_WORD_COST = 20.0
_MIN_CONFIDENCE = 0.1  # A word below it was misread, or is not the one in the script.
_MIN_TOKENS = 4  # A shorter word gets there by one or two wrong letters.
_MIN_MEAN_CONFIDENCE = 0.7  # Where the recogniser hears less, it may miss a whole word too.
# A few words between two mismatches may agree with other speech by chance.
_SHORT_MATCH_TOKENS, _SHORT_MATCH_CONFIDENCE = 25, 0.9


class Clip(NamedTuple):
    words: slice  # of the script
    start: float  # seconds
    end: float


class _Word(NamedTuple):
    number: int  # in the script
    start: float  # of a clip that begins with it
    end: float  # of one that ends with it
    start_cost: float
    end_cost: float
    joins_previous: bool
    confidence: float


def choose_clips(script: Sequence[ScriptWord], found: Alignment, levels: np.ndarray) -> list[Clip]:
    words = _usable_words(script, found, levels)
    costs = [0.0] + [math.inf] * len(words)
    firsts: list[int | None] = [None] * (len(words) + 1)  # of the clip that ends before each word
    for end, last in enumerate(words, 1):
        costs[end] = costs[end - 1] + _LOST_WORD_COST
        margin = 0.0
        for index in reversed(range(end)):
            first = words[index]
            margin += first.confidence - _MIN_MEAN_CONFIDENCE
            if last.end - first.start > MAX_SECONDS:
                break
            cost = costs[index] + first.start_cost + last.end_cost
            if last.end - first.start >= MIN_SECONDS and margin >= 0 and cost < costs[end]:
                costs[end], firsts[end] = cost, index
            if not first.joins_previous:
                break
    clips, end = [], len(words)
    while end:
        if (begin := firsts[end]) is None:
            end -= 1
            continue
        first, last = words[begin], words[end - 1]
        clips.append(Clip(slice(first.number, last.number + 1), first.start, last.end))
        end = begin
    return clips[::-1]


def _usable_words(
    script: Sequence[ScriptWord], found: Alignment, levels: np.ndarray
) -> list[_Word]:
    """The words that were heard, each with the places and costs of cutting around it."""
    total_seconds = len(levels) * BLOCK_SECONDS
    heard = found.is_heard.nonzero()[0].tolist()
    doubted = _chance_matches(script, found)
    for number, written in enumerate(script):
        if not written.tokens and any(map(str.isalnum, written.text)):
            doubted |= {number - 1, number + 1}  # Its speech may have been taken for theirs.
    words: list[_Word] = []
    pause = None  # after the previous word, if no other speech lies between
    for place, number in enumerate(heard):
        start, end = found.starts[number], found.ends[number]
        earlier = found.ends[heard[place - 1]] if place else 0.0
        later = found.starts[heard[place + 1]] if place + 1 < len(heard) else total_seconds
        before = found.extra_speech[slice(*np.searchsorted(found.extra_speech, [earlier, start]))]
        after = found.extra_speech[slice(*np.searchsorted(found.extra_speech, [end, later]))]
        opening = pause or find_pause(levels, before[-1] if len(before) else earlier, start)
        closing = find_pause(levels, end, after[0] if len(after) else later)
        pause = None if len(after) else closing
        is_long = len(script[number].tokens) >= _MIN_TOKENS
        if number in doubted or (is_long and found.confidences[number] < _MIN_CONFIDENCE):
            continue
        joins = bool(words) and words[-1].number == number - 1 and not len(before)
        joins &= not opening.holds_sound and opening.end - opening.start <= _MAX_PAUSE_SECONDS
        break_before = script[number - 1].break_after if number else Break.SENTENCE
        word = _Word(
            number,
            max(opening.end - _MARGIN_SECONDS, (opening.last_start + opening.end) / 2),
            min(closing.start + _MARGIN_SECONDS, (closing.start + closing.first_end) / 2),
            _cut_cost(opening, break_before, len(before) > 0),
            _cut_cost(closing, script[number].break_after, len(after) > 0),
            joins,
            found.confidences[number],
        )
        # At the recording's own ends there may be no pause to find.
        if place == 0 and not len(before) and opening.loudness > _MAX_LOUDNESS / 2:
            word = word._replace(start=0.0)
        if later == total_seconds and not len(after) and closing.loudness > _MAX_LOUDNESS / 2:
            word = word._replace(end=total_seconds)
        words.append(word)
    return words


def _chance_matches(script: Sequence[ScriptWord], found: Alignment) -> set[int]:
    """The words of short runs that were not heard clearly, and have a mismatch at each end."""
    heard = found.is_heard.nonzero()[0]
    extra_before = np.searchsorted(found.extra_speech, found.starts[heard])
    ends = ((np.diff(heard) > 1) | (np.diff(extra_before) > 0)).nonzero()[0] + 1
    doubted: set[int] = set()
    for run in np.split(heard, ends):
        is_short = 0 < sum(len(script[number].tokens) for number in run) < _SHORT_MATCH_TOKENS
        if is_short and found.confidences[run].mean() < _SHORT_MATCH_CONFIDENCE:
            doubted.update(run.tolist())
    return doubted


def _cut_cost(pause: Pause, kind: Break, is_beside_extra_speech: bool) -> float:
    """Half of it, since the clips on both sides pay."""
    if is_beside_extra_speech and pause.loudness > _MAX_LOUDNESS:
        return math.inf
    return (_CUT_COSTS[kind] + _LOUDNESS_COST * pause.loudness**2) / 2
