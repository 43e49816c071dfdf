"""How a teacher-forced prediction is judged. Every figure is per utterance: shape (batch,)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.config.schema import Tacotron2Config
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import at_least_float32, length_mask
from lightning_tts.models.tacotron2 import Prediction, Tacotron2, reversed_order

_STOP_POSITIVE_WEIGHT = 5.0  # an utterance has one last step among hundreds
_FULL_TEXT_GAIN = 0.25  # a reversed text that raises the error by this part counts as fully read


def tacotron2_losses(
    prediction: Prediction, batch: Batch, config: Tacotron2Config
) -> dict[str, Tensor]:
    """`loss`, and the parts that it weighs."""
    num_steps = prediction.num_steps
    steps = torch.arange(prediction.stop_logits.shape[1], device=num_steps.device)
    logits = at_least_float32(prediction.stop_logits)
    is_last = (steps == num_steps[:, None] - 1).to(logits.dtype)
    stop = F.binary_cross_entropy_with_logits(logits, is_last, reduction="none")
    parts = {
        "decoder_loss": _mel_error(prediction.coarse, num_steps, batch, config),
        "postnet_loss": _mel_error(prediction.mels, num_steps, batch, config),
        "stop_loss": _mean(stop * (1 + (_STOP_POSITIVE_WEIGHT - 1) * is_last), num_steps),
        "guide_loss": _off_diagonal(prediction, batch.num_tokens, config.guide_width),
    }
    loss = parts["decoder_loss"] + parts["postnet_loss"]
    loss = (
        loss + config.stop_weight * parts["stop_loss"] + config.guide_weight * parts["guide_loss"]
    )
    return {"loss": loss, **parts}


def _mean(values: Tensor, lengths: Tensor) -> Tensor:
    return (values * length_mask(lengths, values.shape[1])).sum(dim=1) / lengths


def _mel_error(mels: Tensor, num_steps: Tensor, batch: Batch, config: Tacotron2Config) -> Tensor:
    # The last step may overhang the recording; it is taught to hold the final frame.
    frames = torch.arange(mels.shape[1], device=mels.device).minimum(batch.num_frames[:, None] - 1)
    error = (mels - batch.mels.take_along_dim(frames[..., None], dim=1)).square().mean(dim=2)
    return _mean(error, num_steps * config.reduction_factor) / config.mel_std**2


def _off_diagonal(prediction: Prediction, num_tokens: Tensor, width: float) -> Tensor:
    """Guided attention (Tachibana et al., 2018): the weight that falls far from the diagonal."""
    _, steps, tokens = prediction.attention.shape
    through_audio = torch.arange(steps, device=num_tokens.device) / prediction.num_steps[:, None]
    through_text = torch.arange(tokens, device=num_tokens.device) / num_tokens[:, None]
    distance = through_audio[:, :, None] - through_text[:, None]
    nearness = distance.square_().div_(-2 * width**2).exp_()
    return _mean(1 - (prediction.attention * nearness).sum(dim=2), prediction.num_steps)


def alignment_score(
    model: Tacotron2, prediction: Prediction, batch: Batch, recompute: bool = False
) -> Tensor:
    """From 0 to 1: high when attention is sharp, moves through the whole text, and uses it."""
    attention, num_steps = prediction.attention, prediction.num_steps
    # A step of several frames may span neighbouring symbols, so they count as one place.
    sharpness = _mean(3 * F.avg_pool1d(attention, 3, 1, 1).amax(dim=2), num_steps)
    path = attention.argmax(dim=2)
    moves = path.diff(dim=1, prepend=path[:, :1] * 0) * length_mask(num_steps, path.shape[1])
    is_smooth = (moves >= -1) & (moves <= 3 + model.config.reduction_factor // 2)
    # Jumps earn nothing, so a path that leaps to the end has not covered the text.
    coverage = ((moves * is_smooth).sum(dim=1) + 2) / batch.num_tokens
    # Guided attention draws a diagonal even for a model that ignores the text. One that reads it
    # predicts worse from a wrong text.
    order = reversed_order(batch.num_tokens, batch.tokens.shape[1])
    misled = model(batch._replace(tokens=batch.tokens.take_along_dim(order, dim=1)), recompute)
    right, wrong = (
        _mel_error(p.mels, num_steps, batch, model.config) for p in (prediction, misled)
    )
    text_use = (wrong / right - 1) / _FULL_TEXT_GAIN
    return sharpness.clamp(max=1) * coverage.clamp(0, 1) * text_use.clamp(0, 1)
