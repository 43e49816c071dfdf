"""Faster or slower speech. Frames are resampled in time, which leaves their pitch alone."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

SLOWEST, FASTEST = 0.25, 4.0
PAUSE_SECONDS = 0.25  # between sentences, at a speed of 1


def change_speed(chunks: Iterable[Tensor], speed: float) -> Iterator[Tensor]:
    """One sentence's log-mels, in chunks of (frames, n_mels). Frame n is read at n * speed."""
    mel, done = None, 0
    for chunk in chunks:
        mel = chunk if mel is None else torch.cat([mel, chunk])
        if len(mel):
            ready = math.floor((len(mel) - 1) / speed) + 1
            yield _interpolate(mel, done, ready, speed)
            done = ready
    if mel is not None:
        yield _interpolate(mel, done, math.ceil(len(mel) / speed), speed)


def _interpolate(mel: Tensor, start: int, end: int, speed: float) -> Tensor:
    positions = torch.arange(start, end, device=mel.device) * speed
    before = positions.long().clamp(max=len(mel) - 1)
    after = (before + 1).clamp(max=len(mel) - 1)
    return mel[before].lerp(mel[after], (positions - before).to(mel.dtype)[:, None])
