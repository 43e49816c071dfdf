"""A monotonic aligner, whose posteriors are a target for attention.

Each symbol predicts one frame from the text alone, and the recording is matched with those frames
in order, as in Glow-TTS (Kim et al., 2020) but summed over all matchings. Unlike a decoder, it
cannot do without the text, so it aligns long before attention would by itself.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.models.layers import length_mask, reversed_order

_NATS_PER_ERROR = 10.0  # how strongly a frame prefers the symbol that predicts it better


def squared_errors(frames: Tensor, predicted: Tensor) -> Tensor:
    """Means over bands, of each frame against each token's prediction: (batch, frames, tokens)."""
    energies = frames.square().sum(dim=2)[:, :, None] + predicted.square().sum(dim=2)[:, None]
    return torch.baddbmm(energies, frames, predicted.mT, alpha=-2) / frames.shape[2]


def monotonic_posteriors(errors: Tensor, num_frames: Tensor, num_tokens: Tensor) -> Tensor:
    """Monotonic alignment posteriors: the probability of each token at each frame.

    errors and the result: (batch, frames, tokens). A text with more tokens than frames cannot be
    matched in order, and its frames go to whichever tokens predict them.
    """
    _, frames, tokens = errors.shape
    # Sums over a whole clip reach thousands of nats, of which fp32 would keep too few digits.
    scores = errors.detach().double() * -_NATS_PER_ERROR

    def reverse(x: Tensor) -> Tensor:
        x = x.gather(1, reversed_order(num_frames, frames)[..., None].expand_as(x))
        return x.gather(2, reversed_order(num_tokens, tokens)[:, None].expand_as(x))

    through = reverse(_forward_scores(reverse(scores))).add_(_forward_scores(scores)).sub_(scores)
    is_frame, is_token = length_mask(num_frames, frames), length_mask(num_tokens, tokens)
    through = through.where((num_tokens <= num_frames)[:, None, None], scores)
    posteriors = through.masked_fill_(~is_token[:, None], -torch.inf).softmax(dim=2)
    return posteriors.to(errors.dtype).masked_fill_(~is_frame[..., None], 0)


def _forward_scores(scores: Tensor) -> Tensor:
    """The forward algorithm: the log of the sum over all paths from the start to a frame and token.

    It steps through the tokens, which are fewer than the frames: a token's paths are a running sum
    over the frame at which they enter it. CTC's kernel could do it, but makes a GPU's host wait.
    """
    staying = scores.permute(2, 0, 1).cumsum(dim=2)  # on one token from the first frame
    # A path's gain over that, if it has come from the token before at this frame.
    gains = F.pad(-staying[..., :-1].diff(dim=0), (1, 0), value=-torch.inf)
    gains = F.pad(gains, (0, 0, 0, 0, 1, 0))
    for earlier, entering, own in zip(gains[:-1, :, :-1], gains[1:, :, 1:], gains[1:], strict=True):
        entering.add_(earlier)
        own.copy_(own.logcumsumexp(dim=1))
    return gains.add_(staying).permute(1, 2, 0)
