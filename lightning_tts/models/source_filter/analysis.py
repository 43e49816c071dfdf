"""What the vocoder learns to predict: a recording's pitch, voicing and spectral envelope."""

import math

import torch
from torch import Tensor

from lightning_tts.models.source_filter.frames import (
    HIGHEST_HZ,
    LOG_PITCHES,
    LOWEST_HZ,
    Frames,
    liftered,
    squared,
)

_VOICED_CORRELATION = 0.3
_PITCH_BAND_HZ = 45, 3000
_HARMONICS = torch.arange(1, 7)
_UNVOICED_HZ = 200.0  # sets the window and the smoothing where there is no pitch
_JUMP_COSTS = (2 * (LOG_PITCHES[:, None] - LOG_PITCHES).abs()).clamp(max=1.2)
_OCTAVE_BONUS = 0.06 * LOG_PITCHES  # Twice the period correlates as well as the period.


class Analyzer:
    """Its methods take a wave of (frames * hop,) on the CPU."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self._times = (torch.arange(frames.size) - frames.size / 2) / frames.rate_hz
        hz = torch.fft.rfftfreq(2 * frames.size, 1 / frames.rate_hz)
        hz = hz[hz < _PITCH_BAND_HZ[1]]
        self._weights = (hz > _PITCH_BAND_HZ[0]) / (1 + (hz / 1000).square())
        cosines = (2 * math.pi * hz[:, None] / LOG_PITCHES.exp()).cos()
        window = self._padded_power(frames.window)
        window[0] /= 2
        # Divided by the window's own autocorrelation (Boersma, 1993).
        self._correlator = cosines / (window @ cosines / window.sum()).clamp(min=0.5)

    def pitch(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's pitch in Hz, and whether it is voiced."""
        pieces = self.frames.cut(wave, self.frames.size)
        # Compressed, so that one strong formant does not pass for the pitch.
        power = self._padded_power(pieces * self.frames.window).pow(0.7) * self._weights
        correlations = power @ self._correlator / (power.sum(dim=1, keepdim=True) + 1e-9)
        path = _best_path(correlations.clamp(max=1) + _OCTAVE_BONUS)[:, None]
        pitch_hz = self._refined(pieces, self._refined(pieces, LOG_PITCHES[path].exp()))
        return pitch_hz[:, 0], correlations.gather(1, path)[:, 0] > _VOICED_CORRELATION

    def envelope(self, wave: Tensor, pitch_hz: Tensor, is_voiced: Tensor) -> Tensor:
        """The log amplitude without the harmonics, (frames, bins), by CheapTrick (Morise, 2015)."""
        frames, pitch_hz = self.frames, pitch_hz.where(is_voiced, _UNVOICED_HZ)[:, None]
        window = 1 + self._angles(pitch_hz, periods=3).cos()
        pieces = frames.cut(wave, frames.size) * window
        pieces -= window * (pieces.sum(dim=1) / window.sum(dim=1))[:, None]
        power = squared(torch.fft.rfft(pieces)) / window.square().sum(dim=1, keepdim=True)
        below = pitch_hz - frames.bins_hz  # What lies under the pitch is mirrored, to fill it in.
        power += power.gather(1, self._bin(below)) * (below > 0)
        periods = frames.lags_seconds * pitch_hz
        power = liftered(power.double(), (periods.double() * 2 / 3).sinc()).float()
        lifter = periods.sinc() * (1.3 - 0.3 * (2 * math.pi * periods).cos())
        return liftered(power.clamp(min=1e-10).log() / 2, lifter)

    def _refined(self, pieces: Tensor, pitch_hz: Tensor) -> Tensor:
        """From the instantaneous frequencies of the first harmonics. pitch_hz: (frames, 1)."""
        angles, bins = self._angles(pitch_hz, periods=4), self._bin(_HARMONICS * pitch_hz)
        spectrum = torch.fft.rfft(pieces * (1 + angles.cos())).gather(1, bins)
        slope = torch.fft.rfft(pieces * angles.sin()).gather(1, bins) * pitch_hz / 4
        hz = self.frames.bins_hz[bins] + (slope * spectrum.conj()).imag / (
            squared(spectrum) + 1e-12
        )
        weights = spectrum.abs() + 1e-9
        found = ((hz * weights).sum(dim=1) / (_HARMONICS * weights).sum(dim=1))[:, None]
        return found.clamp(0.93 * pitch_hz, 1.07 * pitch_hz).clamp(LOWEST_HZ, HIGHEST_HZ)

    def _angles(self, pitch_hz: Tensor, periods: int) -> Tensor:
        """From -pi to pi over that many periods, for a Hann window."""
        return (2 * math.pi / periods * pitch_hz * self._times).clamp(-math.pi, math.pi)

    def _bin(self, hz: Tensor) -> Tensor:
        return (hz / self.frames.bins_hz[1]).round().long().clamp(0, self.frames.size // 2)

    def _padded_power(self, pieces: Tensor) -> Tensor:
        return squared(torch.fft.rfft(pieces, 2 * self.frames.size)[..., : len(self._weights)])


def _best_path(scores: Tensor) -> Tensor:
    """Viterbi's search through scores of (frames, pitches)."""
    totals = [scores[0]]
    for row in scores[1:]:
        totals.append((totals[-1] - _JUMP_COSTS).amax(dim=1) + row)
    path = [int(totals.pop().argmax())]
    for total in reversed(totals):
        path.append(int((total - _JUMP_COSTS[path[-1]]).argmax()))
    return torch.tensor(path[::-1])
