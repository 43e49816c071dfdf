"""Where sound stops and starts between two words. CTC's spikes only lie somewhere within them."""

from typing import NamedTuple

import numpy as np

BLOCK_SECONDS = 0.01  # between two levels
_CONTEXT_BLOCKS = 500  # on each side, for the levels of the background and of speech
_MAX_RANGE = 11.5  # 50 dB. Digital silence is no background: next to it, any noise would be loud.
_QUIET_ABOVE_LEAST = 0.2  # of the way from the background to speech
_SURE_PAUSE_BLOCKS = 12  # longer than the closure of a stop
_LOUD = 0.65
_MAX_LOUD_BLOCKS = 15  # inside a pause: a click or a breath, and not a word


class Pause(NamedTuple):
    start: float  # seconds; where the sound before it has ended
    first_end: float  # the end of the quiet that begins there
    last_start: float  # the start of the quiet that ends at `end`
    end: float
    loudness: float  # at its quietest, from 0 for the background to 1 for speech
    holds_sound: bool  # as loud and long as a word


def find_pause(levels: np.ndarray, after_seconds: float, before_seconds: float) -> Pause:
    """levels: the recording's log-energy in blocks."""
    first = min(round(after_seconds / BLOCK_SECONDS), len(levels) - 1)
    last = max(round(before_seconds / BLOCK_SECONDS), first + 1)
    context = np.sort(levels[max(first - _CONTEXT_BLOCKS, 0) : last + _CONTEXT_BLOCKS])
    speech = context[len(context) * 9 // 10]
    background = max(context[len(context) // 20], speech - _MAX_RANGE)
    loudness = np.clip((levels[first:last] - background) / max(speech - background, 1.0), 0, 1)
    is_quiet = loudness <= loudness.min() + _QUIET_ABOVE_LEAST
    runs = np.diff(is_quiet, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]
    runs = runs[lengths >= min(lengths.max(), _SURE_PAUSE_BLOCKS)]
    loud_blocks = (loudness[runs[0, 1] : runs[-1, 0]] > _LOUD).sum()
    edges = ((first + np.append(runs[0], runs[-1])) * BLOCK_SECONDS).tolist()
    start, first_end, last_start, end = edges
    holds_sound = bool(loud_blocks > _MAX_LOUD_BLOCKS)
    return Pause(start, first_end, last_start, end, float(loudness.min()), holds_sound)
