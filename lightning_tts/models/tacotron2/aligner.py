"""A monotonic aligner, whose posteriors are a target for attention.

Each symbol predicts one frame from the text alone, and the recording is matched with those frames
in order, as in Glow-TTS (Kim et al., 2020) but summed over all matchings. Unlike a decoder, it
cannot do without the text, so it aligns long before attention would by itself.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.models.layers import ctc_losses, length_mask

_NATS_PER_ERROR = 10.0  # how strongly a frame prefers the symbol that predicts it better
_NEVER = -1e4  # a log-probability; infinity would make CTC's gradient NaN


def squared_errors(frames: Tensor, predicted: Tensor) -> Tensor:
    """Means over bands, of each frame against each token's prediction: (batch, frames, tokens)."""
    energies = frames.square().sum(dim=2)[:, :, None] + predicted.square().sum(dim=2)[:, None]
    return torch.baddbmm(energies, frames, predicted.mT, alpha=-2) / frames.shape[2]


def monotonic_posteriors(errors: Tensor, num_frames: Tensor, num_tokens: Tensor) -> Tensor:
    """Monotonic alignment posteriors: the probability of each token at each frame.

    errors and the result: (batch, frames, tokens). A text with more tokens than frames cannot be
    matched in order, and its frames go to whichever tokens predict them.
    """
    batch, frames, tokens = errors.shape
    with torch.inference_mode(False), torch.enable_grad():
        is_token = length_mask(num_tokens, tokens)[:, None]
        scores = (-_NATS_PER_ERROR * errors.detach()).where(is_token, _NEVER)
        # That is CTC with no blank and the positions as labels. Its gradient is the softmax less
        # the posteriors.
        scores = F.pad(scores, (1, 0), value=_NEVER).requires_grad_()
        labels = torch.arange(1, tokens + 1, device=errors.device).repeat(batch, 1)
        lengths = num_frames, num_tokens
        losses = ctc_losses(scores.log_softmax(dim=2), labels, *lengths, zero_infinity=True)
        (gradient,) = torch.autograd.grad(losses.sum(), scores)
    posteriors = (scores.detach().softmax(dim=2) - gradient)[..., 1:].clamp(min=0)
    return posteriors * length_mask(num_frames, frames)[..., None]
