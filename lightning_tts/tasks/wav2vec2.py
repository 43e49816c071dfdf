"""The task of a pretrained encoder of the wav2vec2 family."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.config.merging import merge
from lightning_tts.config.models import Wav2Vec2Config
from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.data.examples import Example, collate
from lightning_tts.memory.micro_batches import Shape
from lightning_tts.model_files.hub import (
    OWN_FORMAT_VERSION,
    OWN_KEY,
    exported_settings,
    published_settings,
    published_symbols,
)
from lightning_tts.models.batch import Batch
from lightning_tts.models.wav2vec2.lora import load_merged_weights, merged_weights
from lightning_tts.models.wav2vec2.network import Wav2Vec2Network
from lightning_tts.models.wav2vec2.transformers_format import load_published, save_published
from lightning_tts.tasks.ctc import CTCTask
from lightning_tts.text.symbols import BLANK, Symbols

_VARIANCE_FLOOR = 1e-7  # as in transformers' feature extractor


class Wav2Vec2Task(CTCTask):
    """A frame is one hop of samples, so that lengths and costs count as for any other model."""

    name = "wav2vec2"
    settings = Wav2Vec2Config
    frames_per_step = 1

    @property
    def model_config(self) -> Wav2Vec2Config:
        return cast(Wav2Vec2Config, self.config.model)

    @classmethod
    def of_published(cls, source: Path) -> "Wav2Vec2Task":
        """Its symbols are only the blank if the model has no CTC head."""
        names = list(published_symbols(source)) or [BLANK]
        settings = published_settings(source) | {"recipe.task": cls.name, "recipe.name": cls.name}
        # Only one that we exported states its language.
        settings["text.language"] = "en" if "".join(names).isascii() else "other"
        if any("ぁ" <= name <= "ん" for name in names) and len(names) > 500:
            settings["text.language"] = "ja"
        return cls(
            merge(cls.name, [(source.as_posix(), settings | exported_settings(source))]),
            Symbols(names),
        )

    def load_published(self, source: Path) -> Wav2Vec2Network:
        network = self.build_network()
        load_published(network, source)
        return network

    def num_steps(self, num_frames: int) -> int:
        return max(num_frames - 2, 1)  # The last frame may be partial, and a window is over a hop.

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        """(frames, hop samples). NaN fills up the last frame, and `collate` removes it."""
        features = self.config.features
        wave = self._standardized(wave)
        wave = F.pad(wave, (0, -len(wave) % features.hop_samples), value=torch.nan)
        frames = wave.view(-1, features.hop_samples).numpy()
        if rng:
            masks = replace(self.config.augment, frequency_masks=0)
            mask_spectrogram(frames[:-1], masks, features.frames_per_second, rng)
        return frames

    def collate(self, examples: Sequence[Example], device: torch.device) -> Batch:
        waves = [x._replace(features=x.features[~np.isnan(x.features)]) for x in examples]
        return collate(waves, device)

    def dummy_example(self, shape: Shape) -> Example:
        return super().dummy_example(shape._replace(num_frames=max(shape.num_frames, 2)))

    def memory_advice(self) -> list[str]:
        return [] if self.model_config.lora_rank else ["--config lora", "more model.frozen_layers"]

    def build_network(self) -> Wav2Vec2Network:
        return Wav2Vec2Network(self.model_config, len(self.symbols))

    def rate_factor(self, weight_name: str) -> float:
        if weight_name.startswith("head."):
            return self.model_config.head_rate
        return self.model_config.front_end_rate if ".feature_extractor." in weight_name else 1.0

    def copy_encoder(self, network: Any, source_network: Any) -> None:
        load_merged_weights(network.body, merged_weights(source_network.body))

    def encode_wave(self, network: Any, wave: Tensor) -> Tensor:
        return network.encode_whole(self._standardized(wave))

    def save_in_published_format(self, network: Any, folder: Path) -> bool:
        kept = {f"text.{name}": value for name, value in asdict(self.config.text).items()}
        for name in ("window_seconds", "keep_silence_seconds"):
            kept[f"model.{name}"] = getattr(self.model_config, name)
        own = {"format_version": OWN_FORMAT_VERSION, "settings": kept}
        rate_hz = self.config.features.sample_rate_hz
        save_published(network, self.symbols.names, rate_hz, {OWN_KEY: own}, folder)
        return True

    def _standardized(self, wave: Tensor) -> Tensor:
        if not self.model_config.standardize:
            return wave
        wave = wave - wave.mean()
        return wave / (wave.square().mean() + _VARIANCE_FLOOR).sqrt()
