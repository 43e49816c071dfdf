"""Distill-MOS, a published model that estimates how listeners would rate speech."""

import contextlib
import io
import math

import torch

from lightning_tts.audio.features import resample
from lightning_tts.errors import needs_extra

_RATE_HZ = 16_000
_WINDOW_SAMPLES = 122_880


class NaturalnessJudge:
    """Runs on the CPU. It hears the signal's quality more than the prosody."""

    def __init__(self) -> None:
        with needs_extra("naturalness", "--naturalness"):
            import distillmos
        with contextlib.redirect_stdout(io.StringIO()):  # It prints its weights' path.
            self._model = distillmos.ConvTransformerSQAModel().eval()

    @torch.no_grad()
    def __call__(self, wave: torch.Tensor, rate_hz: int) -> float:
        """From 1 to 5. The speech is repeated to fill whole windows, since silence scores low."""
        wave = resample(wave, rate_hz, _RATE_HZ)
        places = torch.arange(math.ceil(len(wave) / _WINDOW_SAMPLES) * _WINDOW_SAMPLES)
        windows = wave[places % len(wave)].view(-1, 1, _WINDOW_SAMPLES)
        return float(torch.cat(list(map(self._model, windows))).mean())
