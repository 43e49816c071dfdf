"""Cuts a long alignment into short ones, where the greedy transcript and the text agree."""

from collections.abc import Iterator

import numpy as np
from rapidfuzz.distance import Levenshtein

_MIN_AGREEMENT = 6  # tokens on each side of a cut
_USUAL_CELLS = 500_000  # steps x tokens: about half a minute
_MAX_CELLS = 20_000_000  # 160 MB; a larger part is cut even where nothing agrees


def split_at_anchors(
    greedy_path: np.ndarray, tokens: np.ndarray, offsets: np.ndarray
) -> Iterator[tuple[slice, slice]]:
    """Slices of the steps and of the words, in order, that together cover both."""
    agreement, steps = _agreement(greedy_path, tokens)
    agreement, steps = agreement[offsets], steps[offsets]
    pending = [(slice(0, len(greedy_path)), slice(0, len(offsets) - 1))]
    while pending:
        times, words = pending.pop()
        cells = (times.stop - times.start) * (offsets[words.stop] - offsets[words.start])
        inner = agreement[words.start + 1 : words.stop]
        if cells > _USUAL_CELLS and inner.max(initial=0) >= _MIN_AGREEMENT:
            word = words.start + 1 + int(inner.argmax())
            step = int(np.clip(steps[word], times.start, times.stop))
        elif cells > _MAX_CELLS and len(inner):
            word, step = (words.start + words.stop) // 2, (times.start + times.stop) // 2
        else:
            yield times, words
            continue
        pending.append((slice(step, times.stop), slice(word, words.stop)))
        pending.append((slice(times.start, step), slice(words.start, word)))


def _agreement(greedy_path: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Before each token: how many tokens match on both sides, and the step at that place."""
    is_new = (greedy_path != 0) & (np.diff(greedy_path, prepend=0) != 0)
    starts = is_new.nonzero()[0]
    ends = ((greedy_path != 0) & (np.diff(greedy_path, append=0) != 0)).nonzero()[0] + 1
    agreement, steps = np.zeros((2, len(tokens) + 1), dtype=np.int64)
    # The hint lets it search a narrow band first, in memory that is linear in the length.
    edits = Levenshtein.opcodes(tokens.tolist(), greedy_path[starts].tolist(), score_hint=64)
    for first, first_heard, size in edits.as_matching_blocks():
        inside = np.arange(1, size)
        agreement[first + inside] = np.minimum(inside, size - inside)
        steps[first + inside] = (ends[first_heard + inside - 1] + starts[first_heard + inside]) // 2
    return agreement, steps
