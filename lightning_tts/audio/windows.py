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
_LOOK_AHEAD_SECONDS = 30  # for the level of the speech that follows a pause
_PAUSE_FRACTION, _MAX_PAUSE_RANGE = 0.3, 2.3  # of the way up to that level, and 10 dB at most


class Window(NamedTuple):
    start_seconds: float
    wave: Tensor  # (samples,)
    rate_hz: int


class Pause(Window):
    """A window far below its recording's speech. Heard alone, it would be taken for words."""


def read_windows(
    path: str | Path,
    max_seconds: float,
    start_seconds: float = 0.0,
    seconds: float = math.inf,
    channel: int | None = None,
) -> Iterator[Window]:
    """Speech of up to `max_seconds` is one window, whatever pauses come before and after it.

    Longer speech is cut at every pause, since features are standardised over a window, which should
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
    start, pending = 0, torch.zeros(0)
    speech_level = passed_level = -math.inf  # of all that was read; of the windows given so far
    while True:
        parts, wanted = [pending], size + _LOOK_AHEAD_SECONDS * rate_hz - len(pending)
        while wanted > 0 and (chunk := next(chunks, None)) is not None:
            parts.append(torch.from_numpy(to_mono(np.nan_to_num(chunk, posinf=0, neginf=0))))
            speech_level = max(speech_level, float(log_energy(parts[-1], block).quantile(0.9)))
            wanted -= len(chunk)
        pending = torch.cat(parts) if len(parts) > 1 else pending
        if len(pending) == 0:
            return
        wave = pending[:size]
        end, is_last = len(wave), len(pending) <= size
        if not start and is_last:
            yield Window(0.0, wave, rate_hz)
            return
        is_first = passed_level < speech_level - _MAX_PAUSE_RANGE
        speech = _speech_span(pending, block, speech_level) if is_first else range(0)
        if 0 < len(speech) <= size:  # Only its pauses make it long, so it stays in one piece.
            end = min(speech.start, size) if speech.stop > size else end
        elif end > 2 * _PAUSE_BLOCKS * block:
            energy = log_energy(wave, block)
            cut = _first_pause(energy) or (None if is_last else _quietest_moment(energy))
            end = cut * block if cut else end
        is_speech = bool(_speech_span(wave[:end], block, speech_level))
        yield (Window if is_speech else Pause)(start / rate_hz, wave[:end], rate_hz)
        passed_level = max(passed_level, float(log_energy(wave[:end], block).max()))
        start, pending = start + end, pending[end:]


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


def _speech_span(wave: Tensor, block: int, speech_level: float) -> range:
    """The samples from the first that rise above the background to the last, with a margin."""
    energy = log_energy(wave, block)
    background = float(energy.quantile(0.1))
    rise = min(_PAUSE_FRACTION * (speech_level - background), _MAX_PAUSE_RANGE)
    if not (loud := (energy >= background + rise).nonzero()[:, 0].tolist()):
        return range(0)
    return range(max(loud[0] - _PAUSE_BLOCKS, 0) * block, (loud[-1] + _PAUSE_BLOCKS) * block)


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
