"""The task of the source-filter vocoder."""

import random
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.corpora.corpus import Utterance
from lightning_tts.models.batch import Batch
from lightning_tts.models.source_filter.analysis import Analyzer
from lightning_tts.models.source_filter.frames import Frames
from lightning_tts.models.source_filter.losses import source_filter_losses
from lightning_tts.models.source_filter.network import SourceFilter, pulse_train
from lightning_tts.models.source_filter.settings import SourceFilterConfig
from lightning_tts.tasks.base import Task

_GAINS_DB = -12, 3


class SourceFilterTask(Task[SourceFilter]):
    """Log-mels to the pitch, envelope and noise of their recording."""

    name = "vocoder"
    settings = SourceFilterConfig
    extends = ("vocoder",)
    needs_text = False

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        return []

    @cached_property
    def analyzer(self) -> Analyzer:
        """It makes the labels."""
        return Analyzer(Frames(self.config.features))

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> dict[str, np.ndarray]:
        if rng:
            wave = wave * 10 ** (rng.uniform(*_GAINS_DB) / 20)
        mel, frames = self.log_mel(wave), self.analyzer.frames
        wave = F.pad(wave, (0, len(mel) * frames.hop - len(wave)))
        pitch_hz, is_voiced = self.analyzer.pitch(wave)
        steps = frames.per_sample(pitch_hz)
        arrays = {
            "features": _blurred(mel, rng) if rng else mel,
            "pitch_hz": pitch_hz,
            "is_voiced": is_voiced,
            "envelope": self.analyzer.envelope(wave, pitch_hz, is_voiced),
            "power": frames.power(wave),
            "pulses": pulse_train(steps, steps.cumsum(0)).view(-1, frames.hop),
        }
        return {name: x.numpy() for name, x in arrays.items()}

    def size(self, utterance: Utterance) -> dict[str, int]:
        return {"features": super().size(utterance)["features"]}

    def build_network(self) -> SourceFilter:
        return SourceFilter(cast(SourceFilterConfig, self.config.model), self.config.features)

    def compute_losses(
        self, network: SourceFilter, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        return source_filter_losses(network, batch)

    def score(self, network: SourceFilter, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        """For each second, as in training."""
        seconds = batch.num_frames / self.config.features.frames_per_second
        return {name: x / seconds for name, x in self.compute_losses(network, batch, False).items()}

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        return sum(utterance.duration for utterance in utterances)


def _blurred(mel: Tensor, rng: random.Random) -> Tensor:
    """As a voice's own mels are: in time, and mostly across the bands too."""
    bands, amount = rng.choice([1, 3, 3]), max(rng.uniform(-0.5, 1), 0)
    padded = F.pad(mel[None], (bands // 2, bands // 2, 1, 1), mode="replicate")
    return mel.lerp(F.avg_pool2d(padded, (3, bands), 1)[0], amount)
