"""CTC's best path through a text, with gaps: words that were not read, and speech that is extra."""

from typing import NamedTuple

import numpy as np

BETWEEN_WORDS, EXTRA_SPEECH = -1, -2  # in place of a word's number
# Costs are in nats below a step's likeliest symbol.
MAX_COST = 8.0  # Costs level off towards this, since a recogniser is often certain and wrong.
_BLANK_IN_WORD_COST = 0.2  # Other things equal, a word does not reach across a pause.
_OFF_CUE_COST = 0.5


class Text(NamedTuple):
    tokens: np.ndarray  # (tokens,), as columns of the scores
    offsets: np.ndarray  # (words + 1,): where each word begins in them, and where the last ends
    opening_costs: np.ndarray  # (words + 1,): of beginning a gap there
    closing_costs: np.ndarray  # (words + 1,): of ending one there
    cue_steps: np.ndarray  # (words, 2): the steps between which each word is expected
    extra_speech_cost: float  # of each step of speech in a gap


class Path(NamedTuple):
    words: np.ndarray  # (steps,): the word that each step belongs to
    costs: np.ndarray  # (steps,)


def best_path(scores: np.ndarray, text: Text) -> Path:
    """scores: (steps, columns) log-probabilities, less each step's largest.

    The first column is for a blank inside a word, and the last for a step between two words.
    """
    scores = MAX_COST * np.expm1(scores / MAX_COST)
    labels = np.zeros(2 * len(text.tokens) + 1, dtype=np.int64)  # blanks around every token
    labels[1::2] = text.tokens
    labels[2 * text.offsets] = scores.shape[1] - 1
    word_of_state = np.repeat(np.arange(len(text.offsets) - 1), 2 * np.diff(text.offsets))
    word_of_state = np.append(word_of_state, BETWEEN_WORDS)
    word_of_state[2 * text.offsets] = BETWEEN_WORDS
    jump_scores = np.where(labels[2:] != labels[:-2], 0, -np.inf).astype(np.float32)
    jump_scores[::2] = -np.inf  # Only a blank may be jumped over.
    totals, gap_totals = _forward(scores, text, labels, jump_scores)

    path = Path(np.full(len(scores), BETWEEN_WORDS, np.int32), np.zeros(len(scores), np.float32))
    boundaries = 2 * text.offsets
    boundary_of_state = {state: number for number, state in enumerate(boundaries.tolist())}
    state, gap = len(labels) - 1, None
    if totals[-1, -2] > totals[-1, -1]:
        state -= 1
    for step in reversed(range(len(scores))):
        # Row `step + 1` holds the totals after this step.
        at = boundary_of_state.get(state) if gap is None else None
        if (
            at is not None
            and gap_totals[step + 1, at] - text.closing_costs[at] >= totals[step + 1, state]
        ):
            gap = at
        before = totals[step]
        if gap is None:
            path.words[step], path.costs[step] = word_of_state[state], -scores[step, labels[state]]
            options = [before[state], before[state - 1] if state else -np.inf]
            options.append(before[state - 2] + jump_scores[state - 2] if state > 1 else -np.inf)
            state -= options.index(max(options))
            continue
        if scores[step, -1] < 0:
            path.words[step] = EXTRA_SPEECH
        entries = (before[boundaries] - text.opening_costs)[: gap + 1]
        if entries.max() >= gap_totals[step, gap]:
            state, gap = int(boundaries[entries.argmax()]), None
    return path


def _forward(
    scores: np.ndarray, text: Text, labels: np.ndarray, jump_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best total in each state, and in a gap that can end at each word boundary, by step."""
    boundaries = 2 * text.offsets
    totals = np.empty((len(scores) + 1, len(labels)), np.float32)
    totals[0] = -np.inf
    totals[0, 0] = 0
    np.take(scores, labels, axis=1, out=totals[1:], mode="clip")
    totals[1:] -= np.float32(_BLANK_IN_WORD_COST) * (labels == 0)
    for start, end, (first, last) in zip(boundaries, boundaries[1:], text.cue_steps, strict=False):
        totals[1 : max(first, 1), start + 1 : end : 2] -= _OFF_CUE_COST
        totals[max(last, 1) :, start + 1 : end : 2] -= _OFF_CUE_COST
    gap_totals = np.full((len(scores) + 1, len(boundaries)), -np.inf, np.float32)
    gap_scores = np.maximum(scores[:, -1], -text.extra_speech_cost)
    for step, gap_score in enumerate(gap_scores, 1):
        before, now = totals[step - 1], totals[step]
        best = before.copy()
        np.maximum(best[1:], before[:-1], out=best[1:])
        np.maximum(best[2:], before[:-2] + jump_scores, out=best[2:])
        now += best
        entries = np.maximum.accumulate(before[boundaries] - text.opening_costs)
        gap_totals[step] = np.maximum(entries, gap_totals[step - 1]) + gap_score
        now[boundaries] = np.maximum(now[boundaries], gap_totals[step] - text.closing_costs)
    return totals, gap_totals
