"""A file or an array, as the windows that a recogniser reads."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import Tensor

from lightning_tts.audio.windows import Window, cut_windows, read_windows
from lightning_tts.errors import UserError

Audio = str | Path | np.ndarray | Tensor
_CHUNK_SAMPLES = 2**16
_MIN_RATE_HZ = 1000
_FULL_SCALES = {"float16": 1, "float32": 1, "float64": 1, "int16": 2.0**15, "int32": 2.0**31}


def windows_of(
    audio: Audio, rate_hz: int | None, channel: int | None, max_seconds: float
) -> Iterator[Window]:
    if isinstance(audio, (str, os.PathLike)):
        return read_windows(audio, max_seconds, channel=channel)
    if not rate_hz or rate_hz < _MIN_RATE_HZ:
        raise UserError("an array of samples needs its rate, as in sample_rate_hz=16000.")
    samples = np.asarray(audio.detach().cpu() if isinstance(audio, Tensor) else audio)
    if samples.ndim not in (1, 2) or samples.dtype.name not in _FULL_SCALES:
        raise UserError(
            f"the samples are {samples.dtype} of shape {samples.shape}. Give floats, int16 or "
            "int32, of shape (samples,), (samples, channels) or (channels, samples)."
        )
    if samples.ndim == 1:
        samples = samples[:, None]
    elif 0 < len(samples) < samples.shape[1]:
        samples = samples.T
    if channel is not None:
        if not 0 <= channel < samples.shape[1]:
            raise UserError(f"there is no channel {channel}: they count from 0.")
        samples = samples[:, [channel]]
    scale = _FULL_SCALES[samples.dtype.name]
    starts = range(0, len(samples), _CHUNK_SAMPLES)
    chunks = (samples[i : i + _CHUNK_SAMPLES].astype(np.float32) / scale for i in starts)
    return cut_windows(chunks, int(rate_hz), max_seconds)
