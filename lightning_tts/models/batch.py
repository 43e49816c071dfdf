"""What both models are trained on."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """Utterances padded on the right."""

    mels: Tensor  # (batch, frames, n_mels)
    num_frames: Tensor  # (batch,)
    tokens: Tensor  # (batch, tokens)
    num_tokens: Tensor  # (batch,)
