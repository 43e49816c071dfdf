"""The vocoder's losses. Only the share of noise is learnt from the recording's own spectrum."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import length_mask
from lightning_tts.models.source_filter.frames import LOG_PITCHES
from lightning_tts.models.source_filter.network import SourceFilter

_POWER_FLOOR = 3e-10


def source_filter_losses(network: SourceFilter, batch: Batch) -> dict[str, Tensor]:
    """Each utterance's sums over its frames, in seconds."""
    mask = length_mask(batch.num_frames, batch.features.shape[1])
    prediction, frames = network(batch.features, mask), network.frames
    with torch.autocast(mask.device.type, enabled=False):
        like, is_voiced = prediction.envelope, batch["is_voiced"] & mask
        weights = 1 / (frames.bins_hz.to(like) + 1500)  # as the ear's bands widen
        weights /= weights.sum()
        envelope = prediction.envelope @ network.envelope_bins.to(like)
        offsets = batch["pitch_hz"].clamp(min=1).log()[..., None] - LOG_PITCHES.to(like)
        classes = (-(offsets / float(LOG_PITCHES.diff()[0])).square() / 2).softmax(dim=2)

        # A spectral loss on the envelope as well makes the speech hoarse, so it gets no gradient.
        with torch.no_grad():
            phase = prediction.envelope @ network.phase_bins.to(like)
            amplitude = envelope.exp() * is_voiced[..., None]
            response = torch.complex(amplitude * phase.cos(), amplitude * phase.sin())
            source = network.spectra(batch["pulses"].flatten(1))
            harmonics = frames.power(network.overlap_add(source * response))
        # The noise's expected power stands for a draw. An L1 loss finds the median: ln 2 of that.
        share = network.noise_share(prediction.noise)
        power = harmonics.lerp(math.log(2) * amplitude.square(), share)
        distance = ((power + _POWER_FLOOR) / (batch["power"] + _POWER_FLOOR)).log().abs()
        # The last frames' windows reach into the padding.
        is_inside = length_mask(batch.num_frames - frames.size // frames.hop // 2, mask.shape[1])
        parts = {
            "pitch_loss": -(classes * prediction.pitch.log_softmax(dim=2)).sum(2) * is_voiced / 2,
            "voicing_loss": F.binary_cross_entropy_with_logits(
                prediction.voicing[..., 0], is_voiced.to(like), reduction="none"
            ),
            "envelope_loss": 3 * (envelope - batch["envelope"]).abs() @ weights,
            "noise_loss": 1.5 * distance @ weights * (is_voiced & is_inside),
        }
    sums = {name: (x * mask).sum(dim=1) * frames.hop / frames.rate_hz for name, x in parts.items()}
    return {"loss": torch.stack(list(sums.values())).sum(dim=0), **sums}
