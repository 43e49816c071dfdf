"""What vocoders share to speak a sentence in chunks."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

KNEE, PEAK = 0.8, 0.95
_FIRST_FRAMES = 48  # few, for an early start
_MAX_FRAMES = 256  # bounds the memory, whatever the sentence's length


def windows(chunks: Iterable[Tensor], margin: int) -> Iterator[tuple[Tensor, int, int]]:
    """Frames to vocode, and the part of them that is new. The rest is context, on both sides.

    A window waits for half as many new frames as came before it. So windows grow, which wastes
    less on context, and each is ready before the earlier ones have been played.
    """
    mel, done = torch.zeros(0), 0

    def next_window(available: int) -> tuple[Tensor, int, int]:
        nonlocal done
        first, start = max(done - margin, 0), done
        done = min(available, start + _MAX_FRAMES)
        return mel[first : done + margin], start - first, done - first

    for chunk in chunks:
        mel = torch.cat([mel, chunk]) if len(mel) else chunk
        while len(mel) - margin - done >= min(max(done // 2, _FIRST_FRAMES), _MAX_FRAMES):
            yield next_window(len(mel) - margin)
    while done < len(mel):
        yield next_window(len(mel))


def limit_peaks(wave: Tensor) -> Tensor:
    """Sample by sample, since a stream cannot be scaled by a peak that is yet to come."""
    clipped = wave.clamp(-KNEE, KNEE)
    return clipped + (PEAK - KNEE) * ((wave - clipped) / (PEAK - KNEE)).tanh()
