"""Chooses the clips: the cheapest way to cut the aligned words, or to leave some out."""

import math
import re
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
_SENTENCE_PAUSE_SECONDS = 0.4  # A line that ends in one is a title or an item, with no stop.
_LOUDNESS_COST = 12.0  # times its square: a sentence end with no pause is a poor place
_MAX_LOUDNESS = 0.6  # at a cut beside speech that is left out
_LOST_WORD_COST = 20.0
_MIN_CONFIDENCE = 0.1  # A word below it was misread, or is not the one in the script.
_MIN_TOKENS = 4  # A shorter word gets there by one or two wrong letters.
_MIN_MEAN_CONFIDENCE = 0.7  # Where the recogniser hears less, it may miss a whole word too.
# A few words between two mismatches may agree with other speech by chance.
_SHORT_MATCH_TOKENS, _SHORT_MATCH_CONFIDENCE = 25, 0.9
# Some words must be heard clearly. One beside a mismatch, or one that lasts too long, may have
# taken its letters from other speech. Brackets, or digits on a word, are often not read out.
_CLEAR_CONFIDENCE = 0.8
_MAX_WORD_SECONDS, _MAX_TOKEN_SECONDS = 0.4, 0.09  # for any word, and more for each of its tokens
_EDITORIAL = re.compile(r"[\[\]{}<>]|[^\W\d]\W?\d")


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
    doubted = _doubted_words(script, found)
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
        if number in doubted:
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


def _doubted_words(script: Sequence[ScriptWord], found: Alignment) -> set[int]:
    """Of the words that were aligned, those that may not be what was said there."""
    heard = found.is_heard.nonzero()[0]
    words = [script[number] for number in heard.tolist()]
    lengths = np.array([len(word.tokens) for word in words])
    confidences, seconds = found.confidences[heard], (found.ends - found.starts)[heard]
    is_clear = confidences >= _CLEAR_CONFIDENCE
    is_slow = seconds > _MAX_WORD_SECONDS + _MAX_TOKEN_SECONDS * lengths
    is_editorial = np.array([bool(_EDITORIAL.search(word.text)) for word in words], np.bool_)
    is_doubted = (lengths >= _MIN_TOKENS) & (confidences < _MIN_CONFIDENCE)
    is_doubted |= (is_slow | is_editorial) & ~is_clear
    extra_before = np.searchsorted(found.extra_speech, found.starts[heard])
    is_mismatch = (np.diff(heard) > 1) | (np.diff(extra_before) > 0)
    is_mismatch |= is_doubted[1:] | is_doubted[:-1]
    for run in np.split(np.arange(len(heard)), is_mismatch.nonzero()[0] + 1):
        # From the run's first clear word to its last.
        is_inner = (is_clear[run].cumsum() > 0) & (is_clear[run][::-1].cumsum() > 0)[::-1]
        is_short = 0 < lengths[run[is_inner]].sum() < _SHORT_MATCH_TOKENS
        is_chance = is_short and confidences[run].mean() < _SHORT_MATCH_CONFIDENCE
        is_doubted[run] |= is_chance | ~is_inner
    return set(heard[is_doubted].tolist())


def _cut_cost(pause: Pause, kind: Break, is_beside_extra_speech: bool) -> float:
    """Half of it, since the clips on both sides pay."""
    if is_beside_extra_speech and pause.loudness > _MAX_LOUDNESS:
        return math.inf
    if kind == Break.LINE and pause.end - pause.start >= _SENTENCE_PAUSE_SECONDS:
        kind = Break.SENTENCE
    return (_CUT_COSTS[kind] + _LOUDNESS_COST * pause.loudness**2) / 2
