"""The time and frequency grids that the vocoder's analysis and synthesis share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.config.schema import FeatureConfig

LOWEST_HZ, HIGHEST_HZ = 55.0, 660.0
LOG_PITCHES = torch.linspace(math.log(LOWEST_HZ), math.log(HIGHEST_HZ), 128)
_FRAME_SECONDS = 0.046  # two and a half periods of the lowest pitch


class Frames:
    """Frames of `size` samples, a whole number of hops, centred where the mel's frames are."""

    def __init__(self, features: FeatureConfig) -> None:
        self.rate_hz, self.hop = features.sample_rate_hz, features.hop_samples
        self.size = self.hop * max(round(_FRAME_SECONDS * features.frames_per_second), 4)
        self.window = torch.hann_window(self.size)
        self.bins_hz = torch.fft.rfftfreq(self.size, 1 / self.rate_hz)
        self.lags_seconds = torch.arange(len(self.bins_hz)) / self.rate_hz

    def cut(self, wave: Tensor, size: int) -> Tensor:
        """wave: (..., frames * hop). Returns (..., frames, size)."""
        return F.pad(wave, [(size - self.hop) // 2] * 2).unfold(-1, size, self.hop)

    def power(self, wave: Tensor) -> Tensor:
        """(..., frames, bins). White noise of variance 1 has a mean of 1."""
        window = (self.window / self.window.norm()).to(wave)
        return squared(torch.fft.rfft(self.cut(wave, self.size) * window))

    def per_sample(self, pitch_hz: Tensor) -> Tensor:
        """From (frames,) to cycles per sample, (frames * hop,), in float64 for a long sum."""
        steps = pitch_hz[None, None].double() / self.rate_hz
        return F.interpolate(steps, scale_factor=self.hop, mode="linear")[0, 0]

    def interpolation(self, points: int) -> Tensor:
        """(points, bins), from values that lie evenly on the mel scale."""
        mels = (self.bins_hz / 700).log1p()
        places = mels / mels[-1] * (points - 1)
        return (1 - (places - torch.arange(points)[:, None]).abs()).clamp(min=0)


def squared(spectrum: Tensor) -> Tensor:
    """The squared magnitude of complex numbers."""
    return spectrum.real.square() + spectrum.imag.square()


def liftered(spectrum: Tensor, lifter: Tensor) -> Tensor:
    """A real spectrum, (..., bins), with its inverse transform multiplied by `lifter`."""
    bins = spectrum.shape[-1]
    return torch.fft.hfft(torch.fft.irfft(spectrum)[..., :bins] * lifter)[..., :bins]
