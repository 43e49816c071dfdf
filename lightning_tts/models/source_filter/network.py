"""The vocoder's network, and the signal processing that turns its predictions into samples."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.config.schema import FeatureConfig
from lightning_tts.models.layers import MaskedConv, at_least_float32, at_power_of
from lightning_tts.models.source_filter.frames import LOG_PITCHES, Frames, liftered
from lightning_tts.models.source_filter.settings import SourceFilterConfig

KERNEL = 5
ENVELOPE_POINTS, NOISE_POINTS = 96, 12
MAX_NOISE_SHARE = 0.95
# The learnt share also covers the network's own errors, so speech is clearer with less noise.
SPOKEN_NOISE_LOGIT = -1.0
PITCH_REACH = 3  # The pitch is the mean of the likeliest class and so many on each side.
MIN_CYCLES = 1e-6  # from a pulse's centre, where its formula is 0 / 0


class Prediction(NamedTuple):
    """For each frame. A point is a place on the mel scale."""

    pitch: Tensor  # (..., pitches) logits
    voicing: Tensor  # (..., 1) logit
    envelope: Tensor  # (..., points) log amplitudes
    noise: Tensor  # (..., points) logits of its share of a voiced frame's power


class Block(nn.Module):
    """ConvNeXt's: a depthwise convolution in time, then a feed-forward layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.norm = MaskedConv(width, width, KERNEL, width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return x + self.down(F.gelu(self.up(self.norm(self.conv(x, mask)))))


class SourceFilter(nn.Module):
    """Its fixed matrices are not buffers, which DDP would broadcast."""

    def __init__(self, config: SourceFilterConfig, features: FeatureConfig) -> None:
        super().__init__()
        n_mels, self.frames = features.n_mels, Frames(features)
        self.sizes = [len(LOG_PITCHES), 1, ENVELOPE_POINTS, NOISE_POINTS]
        self.input = nn.Linear(2 * n_mels, config.width)
        self.blocks = nn.ModuleList(Block(config.width) for _ in range(config.blocks))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width + n_mels, sum(self.sizes))
        self.head.weight.data *= 0.1
        self.head.bias.data[-NOISE_POINTS:] = -2

        self.smoothing = F.avg_pool1d(torch.eye(n_mels), 5, 1, 2, count_include_pad=False)
        self.envelope_bins = self.frames.interpolation(ENVELOPE_POINTS)
        self.noise_bins = self.frames.interpolation(NOISE_POINTS)
        self.mel_points = _mel_points(self.envelope_bins, self.frames.bins_hz, features)
        # The lags under 0.2 ms are the spectrum's slope, which stays as it is.
        depth = 1 + config.sharpening * (self.frames.lags_seconds / 3.6e-4 - 0.5).clamp(0, 1)
        self.sharp_bins = liftered(self.envelope_bins, depth)
        self.phase_bins = _minimum_phase(self.sharp_bins)
        # Silence before each piece, into which its filter can ring.
        self.lead = self.frames.hop // 4

    @property
    def margin_frames(self) -> int:
        """How far on each side the mel can change a frame's samples."""
        return len(self.blocks) * (KERNEL // 2) + self.frames.size // self.frames.hop + 1

    def forward(self, mel: Tensor, mask: Tensor) -> Prediction:
        """mel: (batch, frames, n_mels). mask: (batch, frames), false on padding."""
        # The harmonics are a ripple on the mel, and are learnt sooner as an input of their own.
        with torch.autocast(mel.device.type, enabled=False):
            smooth = mel @ self.smoothing.to(mel)
            ripple, first_guess = mel - smooth, smooth @ self.mel_points.to(mel)
        x = self.input(torch.cat([(smooth + 5) / 2, 2 * ripple], dim=2))
        for block in self.blocks:
            x = block(x, mask)
        x = at_least_float32(self.head(torch.cat([self.norm(x), ripple], dim=2)))
        pitch, voicing, envelope, noise = x.split(self.sizes, dim=2)
        return Prediction(3 * pitch, voicing, envelope + first_guess, noise)

    def noise_share(self, logits: Tensor) -> Tensor:
        """Of a voiced frame's power, from (..., points) to (..., bins)."""
        return MAX_NOISE_SHARE * (logits @ self.noise_bins.to(logits)).sigmoid()

    def pitch_hz(self, prediction: Prediction) -> Tensor:
        """(..., frames)."""
        logits = prediction.pitch
        offsets = torch.arange(len(LOG_PITCHES)) - logits.argmax(dim=-1, keepdim=True)
        weights = logits.masked_fill(offsets.abs() > PITCH_REACH, -math.inf).softmax(dim=-1)
        return (weights @ LOG_PITCHES).exp()

    def synthesize(self, prediction: Prediction, pulses: Tensor, noise: Tensor) -> Tensor:
        """pulses, noise and the result: (batch, frames * hop), on the CPU."""
        plain, sharp = (prediction.envelope @ x for x in (self.envelope_bins, self.sharp_bins))
        response = torch.polar(
            at_power_of(sharp, plain).exp(), prediction.envelope @ self.phase_bins
        )
        share = self.noise_share(prediction.noise + SPOKEN_NOISE_LOGIT)
        voiced = (1 - share) * (2 * prediction.voicing).sigmoid()
        source = self.spectra(pulses) * voiced.sqrt() + self.spectra(noise) * (1 - voiced).sqrt()
        return self.overlap_add(source * response)

    def spectra(self, source: Tensor) -> Tensor:
        """(batch, frames, bins), of pieces that are two hops long and add up to the source."""
        window = torch.hann_window(2 * self.frames.hop, device=source.device)
        pieces = self.frames.cut(source, len(window)) * window
        return torch.fft.rfft(F.pad(pieces, (self.lead, 0)), self.frames.size)

    def overlap_add(self, spectra: Tensor) -> Tensor:
        """The inverse of `spectra`."""
        hop, parts = self.frames.hop, self.frames.size // self.frames.hop
        pieces = torch.fft.irfft(spectra).split(hop, dim=2)
        shifted = [F.pad(x, (0, 0, part, parts - 1 - part)) for part, x in enumerate(pieces)]
        wave = torch.stack(shifted).sum(dim=0).flatten(1)
        return wave[:, hop // 2 + self.lead :][:, : spectra.shape[1] * hop]


def pulse_train(steps: Tensor, cycles: Tensor) -> Tensor:
    """All harmonics under half the sample rate, with a power of 1.

    steps: the pitch, in cycles per sample. cycles: their running sum, which is the phase.
    """
    angle = math.pi * (cycles - cycles.round()).float().abs().clamp(min=MIN_CYCLES)
    count = (0.5 / steps).floor().float()
    return (((2 * count + 1) * angle).sin() / angle.sin() - 1) / (2 * count).sqrt()


def _mel_points(points: Tensor, bins_hz: Tensor, features: FeatureConfig) -> Tensor:
    """(n_mels, points): interpolates between the mel bands, which are on Slaney's scale."""

    def slaney(hz: Tensor) -> Tensor:
        return torch.where(hz < 1000, hz / 66.67, 15 + 14.55 * (hz / 1000).log())

    hz = points @ bins_hz / points.sum(dim=1).clamp(min=1e-9)
    top = slaney(torch.tensor(features.max_frequency_hz))
    places = (slaney(hz) / top * (features.n_mels + 1) - 1).clamp(0, features.n_mels - 1)
    return (1 - (places - torch.arange(features.n_mels)[:, None]).abs()).clamp(min=0)


def _minimum_phase(log_amplitudes: Tensor) -> Tensor:
    bins = log_amplitudes.shape[-1]
    return torch.fft.rfft(2 * torch.fft.irfft(log_amplitudes)[..., :bins], 2 * bins - 2).imag
