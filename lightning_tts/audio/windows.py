"""Reads a long recording as a series of utterances, without ever holding it whole."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.audio.files import open_audio

# Times are in blocks of 10 ms.
_PAUSE_BLOCKS = 40  # longer than the gaps within a phrase
_LEAST_BLOCKS = 40  # before the first pause that counts
_LOUD_FRACTION = 0.4  # of the way from a window's background to its peaks, in decibels
_STEADY_SECONDS, _STEADY_RANGE = 2, 0.7  # 3 dB, as a natural logarithm of power


def read_windows(path: str | Path, most_seconds: float) -> Iterator[tuple[float, Tensor, int]]:
    """Each window's start in seconds, its mono samples, and their rate.

    A file of up to `most_seconds` is one window. A longer one is cut at every pause, since features
    are standardised over a window, which should therefore hold one speaker's phrase.
    """
    with open_audio(path) as file:
        rate_hz, size = file.samplerate, int(most_seconds * file.samplerate)
        start, wave, block = 0, torch.zeros(0), max(rate_hz // 100, 1)
        while True:
            samples = file.read(size - len(wave), dtype="float32", always_2d=True)
            wave = torch.cat([wave, torch.from_numpy(samples).mean(dim=1).nan_to_num(0, 0, 0)])
            if len(wave) == 0:
                return
            is_last, end = len(wave) < size or file.tell() >= file.frames, len(wave)
            if (start or not is_last) and end > 2 * _PAUSE_BLOCKS * block:
                levels = _levels(wave, block)
                cut = _first_pause(levels) or (None if is_last else _quietest_moment(levels))
                end = cut * block if cut else end
            yield start / rate_hz, wave[:end], rate_hz
            start, wave = start + end, wave[end:]


def is_background(wave: Tensor, rate_hz: int) -> bool:
    """Seconds in which nothing stands out. A recogniser would hear words in them."""
    if len(wave) < _STEADY_SECONDS * rate_hz:
        return False
    levels = _levels(wave, max(rate_hz // 100, 1))
    return bool(levels.max() - levels.median() < _STEADY_RANGE)


def _levels(wave: Tensor, block: int) -> Tensor:
    # Differences, so that hum and offset count for little, and weak consonants for more.
    levels = (wave.diff().square().unfold(0, block, block).mean(dim=1) + 1e-10).log()
    return F.avg_pool1d(levels[None], 5, 1, 2, count_include_pad=False)[0]


def _first_pause(levels: Tensor) -> int | None:
    # Digital silence is no background: next to it, any noise would count as speech.
    peaks = levels.quantile(0.95)
    background = levels.quantile(0.1).maximum(peaks - 12)
    loud = (levels > background.lerp(peaks, _LOUD_FRACTION)).nonzero()[:, 0]
    before = ((loud.diff() > _PAUSE_BLOCKS) & (loud[:-1] > _LEAST_BLOCKS)).nonzero()[:, 0]
    return int(loud[before[0]] + loud[before[0] + 1]) // 2 if len(before) else None


def _quietest_moment(levels: Tensor) -> int:
    # The middle weighs most, so that a short gap is cut in its middle too.
    weights, first = torch.hann_window(_PAUSE_BLOCKS), len(levels) // 3
    sums = levels[first:].unfold(0, _PAUSE_BLOCKS, 1) @ weights
    return first + int(sums.argmin()) + _PAUSE_BLOCKS // 2
