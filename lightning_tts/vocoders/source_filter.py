"""Speaks with a source-filter vocoder: the one that ships, or a run of `train vocoder`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_tts.config.pretrained import config_of, describe_model
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.errors import UserError
from lightning_tts.model_files.description import SHIPPED_DIR, damaged, model_folder
from lightning_tts.models.source_filter.network import SourceFilter, pulse_train
from lightning_tts.models.source_filter.settings import SourceFilterConfig
from lightning_tts.saved_models.folder import require_finite, save_model
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.vocoders.chunks import limit_peaks, windows
from lightning_tts.vocoders.downloads import feature_overrides

SHIPPED = SHIPPED_DIR / "source-filter"


class SourceFilterVocoder:
    """It is so small that it runs on the CPU, wherever the voice does."""

    def __init__(self, path: Path, features: FeatureConfig) -> None:
        self.own_name = "" if model_folder(path) == SHIPPED else path.resolve().name
        self.config = config = config_of(describe_model(path), path)
        if not isinstance(config.model, SourceFilterConfig):
            raise UserError(
                f"--vocoder {path}: holds a {config.model.display_name}, not a vocoder."
            )
        if features != config.features:
            needed = feature_overrides(features, instead_of=FeatureConfig())
            raise UserError(
                f"--vocoder {path}: was trained on other features than this voice. Train one with "
                f"`lightning-tts train vocoder data.root=CORPUS{needed and ' '}{needed}`."
            )
        with torch.random.fork_rng(devices=[]):  # Building draws random weights.
            self.network = SourceFilter(config.model, features).eval().requires_grad_(False)
        weights, (self.step,) = read_weights(path)
        require_finite(weights, path)
        try:
            self.network.load_state_dict(weights)
        except RuntimeError as error:
            raise damaged(path, error) from None

    def __call__(self, mel: Tensor) -> Tensor:
        return torch.cat(list(self.stream([mel], seed=0)))

    def stream(self, chunks: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
        """The samples do not depend on where the chunks end."""
        network, hop = self.network, self.network.frames.hop
        draw, cycles_done = np.random.default_rng(seed % 2**64), 0.0

        def with_noise(mel: Tensor) -> Tensor:  # Windows overlap, and must agree on the noise.
            noise = torch.from_numpy(draw.standard_normal((len(mel), hop), np.float32))
            return torch.cat([mel.float().cpu(), noise], dim=1)

        for window, start, end in windows(map(with_noise, chunks), network.margin_frames):
            mel, noise = window[None, :, :-hop], window[:, -hop:].reshape(1, -1)
            prediction = network(mel, torch.ones(mel.shape[:2]))
            steps = network.frames.per_sample(network.pitch_hz(prediction)[0])
            cycles = steps.cumsum(0) - steps[: start * hop].sum() + cycles_done
            cycles_done = float(cycles[end * hop - 1])
            wave = network.synthesize(prediction, pulse_train(steps, cycles)[None], noise)
            yield limit_peaks(wave[0, start * hop : end * hop])

    def save(self, folder: Path) -> None:
        """As a saved model."""
        save_model(folder, self.config, [], self.network.state_dict(), self.step)
