"""Losses and metrics of a teacher-forced prediction. Each is per utterance: shape (batch,)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import at_least_float32, length_mask, reversed_order
from lightning_tts.models.tacotron2.aligner import monotonic_posteriors, squared_errors
from lightning_tts.models.tacotron2.network import Decoded, Prediction, Tacotron2
from lightning_tts.models.tacotron2.settings import Tacotron2Config

_STOP_POSITIVE_WEIGHT = 5.0  # an utterance has one last step among hundreds
_FULL_TEXT_GAIN = math.log(1.25)  # the gain that counts as full use of the text
_SSIM_WINDOW = 7  # frames and bands
_SSIM_FLOOR, _SSIM_RANGE = -11.5, 14.0  # log-mels lie within this range above this floor


def _loss_weights(config: Tacotron2Config) -> dict[str, float]:
    """The losses that these settings log."""
    weights = {"decoder_loss": 1.0, "postnet_loss": 1.0}
    weights |= {"stop_loss": config.stop_weight, "guide_loss": config.guide_weight}
    if config.coarse_reduction_factor:
        weights |= {"coarse_loss": 1.0, "consistency_loss": config.consistency_weight}
    if config.aligner_weight:
        weights |= {"aligner_loss": 1.0, "attention_loss": config.aligner_weight}
    optional = {"ssim_loss": config.ssim_weight, "differential_loss": config.differential_weight}
    return weights | {name: weight for name, weight in optional.items() if weight}


def tacotron2_losses(
    prediction: Prediction, batch: Batch, config: Tacotron2Config
) -> dict[str, Tensor]:
    """`loss`, and the parts that it weighs."""
    mels, decoded, coarse, symbol_mels = prediction
    target, num_frames = _target(decoded, batch), decoded.num_frames
    parts = {
        "decoder_loss": _squared_error(decoded.mels, target, num_frames, config),
        "postnet_loss": _squared_error(mels, target, num_frames, config),
        "stop_loss": _stop_loss(decoded),
        "guide_loss": _guided_attention(decoded, batch.num_tokens, config.guide_width),
    }
    if coarse is not None:
        parts["coarse_loss"] = (
            _squared_error(coarse.mels, _target(coarse, batch), coarse.num_frames, config)
            + config.stop_weight * _stop_loss(coarse)
            + config.guide_weight * _guided_attention(coarse, batch.num_tokens, config.guide_width)
        )
        parts["consistency_loss"] = _decoder_consistency(decoded, coarse)
    if symbol_mels is not None:
        parts["aligner_loss"], posteriors = _align(symbol_mels, batch, config)
        parts["attention_loss"] = _attention_cross_entropy(decoded, posteriors)
        if coarse is not None:  # Unguided, it would be a poor target for the first decoder.
            parts["coarse_loss"] += config.aligner_weight * _attention_cross_entropy(
                coarse, posteriors
            )
    if config.ssim_weight:
        parts["ssim_loss"] = _ssim_loss(mels, target, num_frames)
    if config.differential_weight:
        changes = (mels - target).diff(dim=1).abs().mean(dim=2)
        parts["differential_loss"] = _mean(changes, num_frames - 1) / config.mel_std
    weighed = [weight * parts[name] for name, weight in _loss_weights(config).items()]
    return {"loss": torch.stack(weighed).sum(dim=0), **parts}


def _mean(values: Tensor, lengths: Tensor) -> Tensor:
    return (values * length_mask(lengths, values.shape[1])).sum(dim=1) / lengths.clamp(min=1)


def _target(decoded: Decoded, batch: Batch) -> Tensor:
    # The last step may overhang the recording; it is taught to hold the final frame.
    frames = torch.arange(decoded.mels.shape[1], device=batch.features.device)
    return batch.features.take_along_dim(
        frames.minimum(batch.num_frames[:, None] - 1)[..., None], 1
    )


def _squared_error(
    mels: Tensor, target: Tensor, num_frames: Tensor, config: Tacotron2Config
) -> Tensor:
    return _mean((mels - target).square().mean(dim=2), num_frames) / config.mel_std**2


def _stop_loss(decoded: Decoded) -> Tensor:
    logits, num_steps = at_least_float32(decoded.stop_logits), decoded.num_steps
    steps = torch.arange(logits.shape[1], device=logits.device)
    is_last = (steps == num_steps[:, None] - 1).to(logits.dtype)
    errors = F.binary_cross_entropy_with_logits(logits, is_last, reduction="none")
    return _mean(errors * (1 + (_STOP_POSITIVE_WEIGHT - 1) * is_last), num_steps)


def _guided_attention(decoded: Decoded, num_tokens: Tensor, width: float) -> Tensor:
    """Guided attention (Tachibana et al., 2018): the weight that falls far from the diagonal."""
    _, steps, tokens = decoded.attention.shape
    through_audio = torch.arange(steps, device=num_tokens.device) / decoded.num_steps[:, None]
    through_text = torch.arange(tokens, device=num_tokens.device) / num_tokens[:, None]
    distance = through_audio[:, :, None] - through_text[:, None]
    nearness = distance.square_().div_(-2 * width**2).exp_()
    return _mean(1 - (decoded.attention * nearness).sum(dim=2), decoded.num_steps)


def _decoder_consistency(fine: Decoded, coarse: Decoded) -> Tensor:
    """The part of the attention that differs from the coarse decoder's at the same moment."""
    steps = torch.arange(fine.attention.shape[1], device=fine.attention.device)
    # A step's first frame always lies within the utterance, and so within a real coarse step.
    teacher = coarse.attention.detach()[:, steps * fine.reduction_factor // coarse.reduction_factor]
    return _mean((fine.attention - teacher).abs().sum(dim=2) / 2, fine.num_steps)


def _align(symbol_mels: Tensor, batch: Batch, config: Tacotron2Config) -> tuple[Tensor, Tensor]:
    """The aligner's error, and its posteriors: (batch, frames, tokens)."""
    with torch.autocast(symbol_mels.device.type, enabled=False):
        pair = ((x - config.mel_mean) / config.mel_std for x in (batch.features, symbol_mels))
        errors = squared_errors(*pair)
    posteriors = monotonic_posteriors(errors, batch.num_frames, batch.num_tokens)
    return _mean((posteriors * errors).sum(dim=2), batch.num_frames), posteriors


def _attention_cross_entropy(decoded: Decoded, posteriors: Tensor) -> Tensor:
    """The cross-entropy of attention against the aligner's posteriors."""
    r = decoded.reduction_factor
    by_step = (
        F.pad(posteriors, (0, 0, 0, -posteriors.shape[1] % r)).unflatten(1, (-1, r)).mean(dim=2)
    )
    return _mean(-(by_step * (decoded.attention + 1e-6).log()).sum(dim=2), decoded.num_steps)


def _ssim_loss(mels: Tensor, target: Tensor, num_frames: Tensor) -> Tensor:
    """1 - SSIM (Wang et al., 2004), over the windows that lie wholly within each utterance."""
    lacking = max(_SSIM_WINDOW - mels.shape[1], 0)
    x, y = (F.pad(m - _SSIM_FLOOR, (0, 0, 0, lacking)) / _SSIM_RANGE for m in (mels, target))
    products = torch.stack([x, y, x * y, x * x + y * y], dim=1)
    x, y, cross, energy = F.avg_pool2d(products, _SSIM_WINDOW, 1).unbind(1)
    levels = (2 * x * y + 0.01**2) / (x * x + y * y + 0.01**2)
    shapes = (2 * (cross - x * y) + 0.03**2) / (energy - x * x - y * y + 0.03**2)
    return _mean(1 - (levels * shapes).mean(dim=2), num_frames - _SSIM_WINDOW + 1)


def alignment_parts(
    model: Tacotron2, prediction: Prediction, batch: Batch, recompute: bool = False
) -> dict[str, Tensor]:
    """`attention`, from 0 to 1, is high when it is sharp and moves through the whole text.

    `text_gain` is the logarithm of how much a wrong text raises the error.
    """
    decoded = prediction.decoded
    attention, num_steps = decoded.attention, decoded.num_steps
    # A step of several frames may span neighbouring symbols, so they count as one place.
    sharpness = _mean(3 * F.avg_pool1d(attention, 3, 1, 1).amax(dim=2), num_steps)
    path = attention.argmax(dim=2)
    moves = path.diff(dim=1, prepend=path[:, :1] * 0) * length_mask(num_steps, path.shape[1])
    is_smooth = (moves >= -1) & (moves <= 3 + decoded.reduction_factor // 2)
    # Jumps earn nothing, so a path that leaps to the end has not covered the text.
    coverage = ((moves * is_smooth).sum(dim=1) + 2) / batch.num_tokens
    # Guided attention draws a diagonal even for a model that ignores the text. One that reads it
    # predicts worse from a wrong text.
    # The end symbol and a closing mark stay last: moving them would upset any model.
    inner, size = batch.num_tokens - 1 - (batch.num_tokens > 8).long(), batch.tokens.shape[1]
    in_place = torch.arange(size, device=inner.device)
    order = reversed_order(inner, size).where(length_mask(inner, size), in_place)
    from_wrong_text = model(
        batch.replace(tokens=batch.tokens.take_along_dim(order, dim=1)), recompute
    )
    right, wrong = (
        _squared_error(p.mels, _target(decoded, batch), decoded.num_frames, model.config)
        for p in (prediction, from_wrong_text)
    )
    shape = sharpness.clamp(max=1) * coverage.clamp(0, 1)
    return {"attention": shape, "text_gain": (wrong / right).log()}


def alignment_score(attention: float, text_gain: float) -> float:
    """From 0 to 1. Takes means over utterances, in which gains by mere chance cancel out."""
    return attention * min(max(text_gain / _FULL_TEXT_GAIN, 0), 1)
