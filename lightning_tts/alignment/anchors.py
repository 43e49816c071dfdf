"""Cuts a long alignment into short ones, where the greedy transcript and the text agree.

As in sequence alignment, seeds are n-grams that both hold, and anchors are the longest chain of
seeds that is in order in both. Nothing is compared with everything, so the text may be a book.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

_SEED_TOKENS = 12
_MAX_SEEDS_PER_TOKEN = 4  # that was heard, on average. The most common n-grams give none.
_MAX_JUMP_TOKENS = 200  # by which the text and the speech drift apart within one passage
_MIN_PASSAGE_SEEDS = 30  # Fewer may be a phrase that a book has in another chapter too.
_NEIGHBOURS = 24  # seeds on each side, whose closeness tells how sure an anchor is
_USUAL_CELLS = 500_000  # steps x tokens: about half a minute
_MAX_CELLS = 20_000_000  # 160 MB; a larger part is cut even where nothing agrees


def split_at_anchors(
    greedy_path: np.ndarray, tokens: np.ndarray, offsets: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Slices that cover the steps in order, each with the numbers of the words it may hold."""
    anchor_words, anchor_steps, spreads = _anchors(greedy_path, tokens, offsets)
    pending = [(slice(0, len(greedy_path)), range(len(offsets) - 1))]
    while pending:
        times, words = pending.pop()
        num_steps = times.stop - times.start
        cells = num_steps * (offsets[words.stop] - offsets[words.start])
        first, end = np.searchsorted(anchor_words, [words.start + 1, words.stop])
        if cells > _USUAL_CELLS and first < end:
            margin = (end - first) // 4  # so that the parts shrink geometrically
            best = first + margin + spreads[first + margin : end - margin].argmin()
            word, step = anchor_words[best], anchor_steps[best]
        else:
            near = _near_the_ends(words, offsets, max(num_steps, _USUAL_CELLS // max(num_steps, 1)))
            cells = num_steps * (offsets[near + 1] - offsets[near]).sum()
            if cells <= _MAX_CELLS or len(words) < 2:
                yield times, near
                continue
            word, step = words[len(words) // 2], (times.start + times.stop) // 2
        pending.append((slice(step, times.stop), range(word, words.stop)))
        pending.append((slice(times.start, step), range(words.start, word)))


def _near_the_ends(words: range, offsets: np.ndarray, num_tokens: int) -> np.ndarray:
    """Speech between two anchors goes on from one, or leads to the other, at a limited rate."""
    reach = offsets[words.start] + num_tokens, offsets[words.stop] - num_tokens
    head_end, tail_start = np.searchsorted(offsets, reach).clip(words.start, words.stop)
    return np.r_[words.start : head_end, max(head_end, tail_start) : words.stop]


def _anchors(
    greedy_path: np.ndarray, tokens: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The words that begin in the middle of a chained seed, their steps, and the seeds' spread."""
    starts = ((greedy_path != 0) & (np.diff(greedy_path, prepend=0) != 0)).nonzero()[0]
    ends = ((greedy_path != 0) & (np.diff(greedy_path, append=0) != 0)).nonzero()[0] + 1
    heard, written = _seeds(greedy_path[starts], tokens)
    chain = _longest_rise(written)
    heard, written = heard[chain] + _SEED_TOKENS // 2, written[chain] + _SEED_TOKENS // 2
    passages = (abs(np.diff(written - heard, prepend=0)) > _MAX_JUMP_TOKENS).cumsum()
    sizes = np.bincount(passages)
    is_sure = sizes[passages] >= min(_MIN_PASSAGE_SEEDS, sizes.max(initial=0))
    heard, written = heard[is_sure], written[is_sure]
    at = np.isin(written, offsets).nonzero()[0]
    sides = (at[:, None] + [-_NEIGHBOURS, _NEIGHBOURS]).clip(0, len(written) - 1)
    spreads = np.diff((heard + written)[sides])[:, 0] / np.diff(sides)[:, 0].clip(1)
    steps = (ends[heard[at] - 1] + starts[heard[at]]) // 2
    return np.searchsorted(offsets, written[at]), steps, spreads


def _seeds(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of equal n-grams in each: rising in `heard`, and for one of those, falling."""
    ours, theirs = _hashes(heard), _hashes(written)
    order = theirs.argsort(kind="stable")
    firsts, ends = (theirs[order].searchsorted(ours, side) for side in ("left", "right"))
    counts = ends - firsts
    rarest = np.lexsort([ours, counts])  # The hash spreads equally rare ones over the recording.
    counts[rarest[counts[rarest].cumsum() > _MAX_SEEDS_PER_TOKEN * len(heard)]] = 0
    places = np.arange(len(ours)).repeat(counts)
    ranks = np.arange(len(places)) - (counts.cumsum() - counts)[places]
    return places, order[ends[places] - 1 - ranks]


def _hashes(tokens: np.ndarray) -> np.ndarray:
    hashes = np.zeros(max(len(tokens) - _SEED_TOKENS + 1, 0), np.int64)
    for shift in range(_SEED_TOKENS):
        hashes += tokens[shift : shift + len(hashes)]
        hashes *= 6364136223846793005  # A large odd number mixes the bits as it overflows.
    return hashes


def _longest_rise(values: np.ndarray) -> list[int]:
    """The indices of a longest increasing subsequence, by patience sorting."""
    tops: list[int] = []  # the least value that ends a subsequence of each length
    lengths = np.zeros(len(values), np.int32)
    for index, value in enumerate(values.tolist()):
        lengths[index] = length = bisect_left(tops, value)
        tops[length : length + 1] = [value]
    chain: list[int] = []
    for index in reversed(range(len(values))):
        if lengths[index] == len(tops) - 1 - len(chain):
            chain.append(index)
    return chain[::-1]
