"""A transformers encoder, run so that an utterance's result never depends on its batch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from lightning_tts.errors import UserError
from lightning_tts.model_files.hub import quiet_transformers
from lightning_tts.models.batch import Batch
from lightning_tts.models.ctc.network import CTCNetwork, Encoding
from lightning_tts.models.layers import length_mask, recomputed
from lightning_tts.models.lora import add_adapters
from lightning_tts.models.wav2vec2.front_end import run_in_slices, window_and_hop
from lightning_tts.models.wav2vec2.settings import Wav2Vec2Config


def read_architecture(config: Wav2Vec2Config, **changes: Any) -> Any:
    """The `transformers` config that the network is built from."""
    if not config.architecture:
        raise UserError("a wav2vec2 model starts from pretrained weights. Set model.init_from.")
    # The library draws its masks and dropped layers for a whole batch, from global generators.
    changes = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0} | changes
    with quiet_transformers() as transformers:
        return transformers.AutoConfig.for_model(**json.loads(config.architecture) | changes)


class Wav2Vec2Network(CTCNetwork):
    """Its batches hold waveforms: `features` is (batch, samples), and `num_frames` counts those."""

    def __init__(self, config: Wav2Vec2Config, num_symbols: int) -> None:
        super().__init__()
        self.config = config
        rate = config.dropout if config.use_dropout else 0.0
        # As in the Conformer, none on the attention weights, which then need never be stored.
        rates = {"attention_dropout": 0.0, "activation_dropout": 0.0, "feat_proj_dropout": 0.0}
        architecture = read_architecture(config, hidden_dropout=rate, **rates)
        self.window_samples, self.hop_samples = window_and_hop(architecture)
        # Only memory is reserved, since pretrained or saved weights always follow.
        with torch.device("meta"), quiet_transformers() as transformers:
            body = transformers.AutoModel.from_config(architecture)
        self.body = body.to_empty(device="cpu")
        self.head = nn.Linear(architecture.hidden_size, num_symbols)
        self._freeze()

    def _freeze(self) -> None:
        config, layers = self.config, self.body.encoder.layers
        frozen = len(layers) // 3 if config.frozen_layers is None else config.frozen_layers
        if frozen > len(layers):
            raise UserError(f"model.frozen_layers={frozen}: this model has {len(layers)} layers.")
        self.body.requires_grad_(not (frozen or config.lora_rank))
        self.body.feature_extractor.requires_grad_(config.front_end_rate > 0)
        for layer in layers[frozen:]:
            if config.lora_rank:
                add_adapters(layer, config.lora_rank)
            else:
                layer.requires_grad_(True)

    def forward(self, batch: Batch, recompute: bool = False) -> Encoding:
        rows = zip(batch.features, batch.host_lengths["features"].tolist(), strict=True)
        features = [self._front_end(wave[:length]) for wave, length in rows]
        lengths = [len(row) for row in features]
        num_steps = torch.tensor(lengths, device=batch.features.device)
        mask = length_mask(num_steps, max(lengths)) if min(lengths) < max(lengths) else None
        with _recomputing_layers(self.body.encoder) if recompute else nullcontext():
            states = self._encode(pad_sequence(features, batch_first=True), mask)
        return Encoding(states, states, num_steps)

    def encode_whole(self, wave: Tensor) -> Tensor:
        """(samples,) to (1, steps, dim), with no slices, so that it can be traced."""
        return self._encode(self._whole_front_end(self._padded(wave))[None], None)

    def _front_end(self, wave: Tensor) -> Tensor:
        """One utterance alone, since padding would enter the statistics of the first layer."""
        wave = self._padded(wave)
        if self.config.front_end_rate and torch.is_grad_enabled():
            return recomputed(self._whole_front_end, wave)
        front_end = self.body.feature_extractor
        return run_in_slices(front_end, wave, self.window_samples, self.hop_samples)

    def _whole_front_end(self, wave: Tensor) -> Tensor:
        x = wave[None, None]
        for layer in self.body.feature_extractor.conv_layers:
            x = layer(x)
        return x[0].T

    def _padded(self, wave: Tensor) -> Tensor:
        missing = self.window_samples - wave[: self.window_samples].shape[0]
        return F.pad(wave, (0, missing))

    def _encode(self, features: Tensor, mask: Tensor | None) -> Tensor:
        projected = self.body.feature_projection(features)
        states = projected[0] if isinstance(projected, tuple) else projected  # HuBERT's is bare
        return self.body.encoder(states, attention_mask=mask)[0]


class _RecomputedLayer(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return checkpoint(self.layer, *args, use_reentrant=False, **kwargs)


@contextmanager
def _recomputing_layers(encoder: Any) -> Iterator[None]:
    """For one forward pass. The library's own switch has another name in each version."""
    layers = encoder.layers
    encoder.layers = nn.ModuleList(map(_RecomputedLayer, layers))
    try:
        yield
    finally:
        encoder.layers = layers
