"""Reads a long recording as a series of utterances, without ever holding it whole."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.audio.files import AudioError, AudioStream, stream_audio, to_mono

# Times are in blocks of 10 ms.
_PAUSE_BLOCKS = 40  # longer than the gaps within a phrase
_MIN_WINDOW_BLOCKS = 40
_LOUD_FRACTION = 0.4  # of the way from a window's background to its peaks, in decibels
_STEADY_SECONDS = 2
_STEADY_RANGE = 0.7  # 3 dB, as a natural logarithm of power


class Window(NamedTuple):
    start_seconds: float
    wave: Tensor  # (samples,)
    rate_hz: int


def read_windows(
    path: str | Path,
    max_seconds: float,
    start_seconds: float = 0.0,
    seconds: float = math.inf,
    channel: int | None = None,
) -> Iterator[Window]:
    """A file of up to `max_seconds` is one window.

    A longer one is cut at every pause, since features are standardised over a window, which should
    therefore hold one speaker's phrase.
    A file that was cut off is read as far as it goes, with a warning.
    The last three arguments choose a part of the file, from whose start the times then count.
    """
    with stream_audio(path, allow_cut_off=True) as stream:
        if channel is not None and not 0 <= channel < stream.num_channels:
            cause = f"has no channel {channel}: they count from 0, and it has {stream.num_channels}"
            raise AudioError(path, cause)
        chunks = _span(stream, start_seconds, seconds, channel)
        yield from cut_windows(chunks, stream.rate_hz, max_seconds)


def cut_windows(chunks: Iterator[np.ndarray], rate_hz: int, max_seconds: float) -> Iterator[Window]:
    """As `read_windows`, from float32 chunks of shape (samples, channels)."""
    size = int(max_seconds * rate_hz)
    block = max(rate_hz // 100, 1)
    start = 0
    pending = torch.zeros(0)
    while True:
        while len(pending) <= size and (chunk := next(chunks, None)) is not None:
            chunk = to_mono(np.nan_to_num(chunk, posinf=0, neginf=0))
            pending = torch.cat([pending, torch.from_numpy(chunk)])
        if len(pending) == 0:
            return
        wave = pending[:size]
        is_last = len(pending) <= size
        end = len(wave)
        if (start or not is_last) and end > 2 * _PAUSE_BLOCKS * block:
            energy = log_energy(wave, block)
            cut = _first_pause(energy) or (None if is_last else _quietest_moment(energy))
            end = cut * block if cut else end
        yield Window(start / rate_hz, wave[:end], rate_hz)
        start += end
        pending = pending[end:]


def _span(
    stream: AudioStream, start_seconds: float, seconds: float, channel: int | None
) -> Iterator[np.ndarray]:
    to_skip = round(start_seconds * stream.rate_hz)
    to_read = seconds * stream.rate_hz
    for chunk in stream.chunks:
        part = chunk[to_skip:]
        part = part[: round(min(to_read, len(part)))]
        to_skip = max(to_skip - len(chunk), 0)
        to_read -= len(part)
        yield part if channel is None else part[:, [channel]]
        if to_read < 0.5:
            return


def is_background(wave: Tensor, rate_hz: int) -> Tensor:
    """Whether this is steady noise or silence, in which a recogniser would hallucinate words."""
    energy = log_energy(wave, max(rate_hz // 100, 1)).sort().values
    is_steady = energy[-1] - energy[(energy.shape[0] - 1) // 2] < _STEADY_RANGE
    return is_steady & (wave.shape[0] >= _STEADY_SECONDS * rate_hz)


def log_energy(wave: Tensor, block: int) -> Tensor:
    """For each `block` samples, smoothed over five blocks. There is one at least."""
    wave = F.pad(wave, (0, block + 1 - wave[: block + 1].shape[0]))
    # Differences, so that hum and offset count for little, and weak consonants for more.
    power = F.avg_pool1d((wave[1:] - wave[:-1]).square()[None, None], block)
    return F.avg_pool1d((power + 1e-10).log(), 5, 1, 2, count_include_pad=False)[0, 0]


def _first_pause(energy: Tensor) -> int | None:
    # Digital silence is no background: next to it, any noise would count as speech.
    peaks = energy.quantile(0.95)
    background = energy.quantile(0.1).maximum(peaks - 12)
    loud = (energy > background.lerp(peaks, _LOUD_FRACTION)).nonzero()[:, 0]
    before = ((loud.diff() > _PAUSE_BLOCKS) & (loud[:-1] > _MIN_WINDOW_BLOCKS)).nonzero()[:, 0]
    return int(loud[before[0]] + loud[before[0] + 1]) // 2 if len(before) else None


def _quietest_moment(energy: Tensor) -> int:
    # The middle weighs most, so that a short gap is cut in its middle too.
    first = len(energy) // 3
    sums = energy[first:].unfold(0, _PAUSE_BLOCKS, 1) @ torch.hann_window(_PAUSE_BLOCKS)
    return first + int(sums.argmin()) + _PAUSE_BLOCKS // 2
