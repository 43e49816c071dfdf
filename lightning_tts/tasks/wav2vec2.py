"""The task of a pretrained encoder of the wav2vec2 family."""

import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.model_files.hub import kept_in_export
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.models.lora import load_merged_weights, merge_adapters
from lightning_tts.models.wav2vec2.network import Wav2Vec2Network
from lightning_tts.models.wav2vec2.settings import Wav2Vec2Config
from lightning_tts.models.wav2vec2.transformers_format import import_weights, save_for_transformers
from lightning_tts.optim.optimizers import make_optimizer
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks.ctc import CTCTask

_VARIANCE_FLOOR = 1e-7  # as in transformers' feature extractor


class Wav2Vec2Task(CTCTask):
    """Its `features` are the waveform, and a step is one hop of samples."""

    name = "wav2vec2"
    settings = Wav2Vec2Config
    extends = ("an4", "wav2vec2")
    frames_per_step = 1

    @property
    def model_config(self) -> Wav2Vec2Config:
        return cast(Wav2Vec2Config, self.config.model)

    def num_steps(self, num_frames: int) -> int:
        return max(num_frames - 2, 1)  # The last frame may be partial, and a window is over a hop.

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        samples, features = self._standardized(wave).numpy().copy(), self.config.features
        if rng:
            end = max(len(samples) - 1, 0) // features.hop_samples * features.hop_samples
            frames = samples[:end].reshape(-1, features.hop_samples)
            masks = replace(self.config.augment, frequency_masks=0)
            mask_spectrogram(frames, masks, features.frames_per_second, rng)
        return samples

    def build_network(self) -> Wav2Vec2Network:
        return Wav2Vec2Network(self.model_config, len(self.symbols))

    def load_pretrained(self, network: CTCNetwork, source: str) -> None:
        if self.pretrained and self.pretrained.is_foreign:
            weights = import_weights(Path(source), self.model_config)
        else:
            weights = merge_adapters(read_weights(Path(source))[0])
        self.load_head(network, weights)
        load_merged_weights(network, weights | network.head.state_dict(prefix="head."))

    def export(self, network: CTCNetwork, target: Path) -> None:
        """Its folder is one for `transformers`."""
        if target.suffix.lower() == ".onnx":
            return super().export(network, target)
        own = kept_in_export(self.config, "window_seconds", "keep_silence_seconds")
        rate_hz = self.config.features.sample_rate_hz
        save_for_transformers(
            cast(Wav2Vec2Network, network), self.symbols.names, rate_hz, own, target
        )

    def encode_wave(self, network: CTCNetwork, wave: Tensor) -> Tensor:
        return cast(Wav2Vec2Network, network).encode_whole(self._standardized(wave))

    def offloaded_blocks(self, network: CTCNetwork) -> Iterable[nn.Module]:
        return cast(Wav2Vec2Network, network).body.encoder.layers

    def configure_optimizer(self, network: CTCNetwork) -> Any:
        def rate_factor(weight_name: str) -> float:
            if weight_name.startswith("head."):
                return self.model_config.head_rate or (1 if self.model_config.lora_rank else 10)
            return self.model_config.front_end_rate if ".feature_extractor." in weight_name else 1.0

        return make_optimizer(network, self.config.optim, self.outer_layers(network), rate_factor)

    def _standardized(self, wave: Tensor) -> Tensor:
        if not self.model_config.standardize:
            return wave
        wave = wave - wave.mean()
        return wave / (wave.square().mean() + _VARIANCE_FLOOR).sqrt()
