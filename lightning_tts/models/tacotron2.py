"""Tacotron2 (Shen et al., 2018): characters to log-mel frames."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.config.schema import Tacotron2Config
from lightning_tts.models.batch import Batch
from lightning_tts.models.decoder import Decoder, State
from lightning_tts.models.layers import (
    MaskedConv,
    at_least_float32,
    dropout,
    in_slices,
    length_mask,
)

_KERNEL = 5
_SLICE_POSITIONS = 1024  # frames or tokens recomputed at once
_STEPS_BETWEEN_STOP_CHECKS = 8  # a check makes a GPU wait for the host


class Prediction(NamedTuple):
    """Teacher-forced output, with frames rounded up to whole decoder steps."""

    coarse: Tensor  # (batch, frames, n_mels), before the postnet
    mels: Tensor  # the same, after it
    stop_logits: Tensor  # (batch, steps)
    attention: Tensor  # (batch, steps, tokens)
    num_steps: Tensor  # (batch,)


class Speech(NamedTuple):
    """Free-running output for one text."""

    mel: Tensor  # (frames, n_mels)
    attention: Tensor  # (steps, tokens)
    stopped: bool  # false if it ran into the cap


class FrozenBatchNorm(nn.Module):
    """BatchNorm with fixed statistics: parameters, since DDP would broadcast buffers."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.running_mean = nn.Parameter(torch.zeros(size), requires_grad=False)
        self.running_var = nn.Parameter(torch.ones(size), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.running_mean) * (
            self.weight * (self.running_var + 1e-5).rsqrt()
        ) + self.bias


class ConvStack(nn.Module):
    def __init__(
        self, config: Tacotron2Config, sizes: list[int], activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        norm = nn.LayerNorm if config.norm == "layer" else FrozenBatchNorm
        self.convs = nn.ModuleList(MaskedConv(a, b, _KERNEL) for a, b in pairwise(sizes))
        self.norms = nn.ModuleList(norm(size) for size in sizes[1:])
        self.activation, self.dropout = activation, config.dropout * config.use_dropout

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = dropout(self.activation(norm(conv(x, mask))), self.dropout, self.training)
        return x


class Encoder(nn.Module):
    def __init__(self, config: Tacotron2Config, num_symbols: int) -> None:
        super().__init__()
        dim = config.encoder_dim
        self.embedding = nn.Embedding(num_symbols, dim)
        self.stack = ConvStack(config, [dim] * (config.encoder_layers + 1), F.relu)
        self.rightward = nn.LSTM(dim, dim // 2, batch_first=True)
        self.leftward = nn.LSTM(dim, dim // 2, batch_first=True)

    def forward(self, tokens: Tensor, num_tokens: Tensor) -> Tensor:
        x = self.stack(self.embedding(tokens), length_mask(num_tokens, tokens.shape[1]))
        # Reversing each text within its length keeps padding last in both directions. A packed
        # sequence would do the same, but needs its lengths on the host and is slow on a CPU.
        order = reversed_order(num_tokens, tokens.shape[1])[..., None]
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.embedding.weight.dtype)
            leftward = self.leftward(x.take_along_dim(order, dim=1))[0].take_along_dim(order, dim=1)
            return torch.cat([self.rightward(x)[0], leftward], dim=2)


def reversed_order(lengths: Tensor, size: int) -> Tensor:
    """(batch, size) indices that reverse each row up to its length."""
    return (lengths[:, None] - 1 - torch.arange(size, device=lengths.device)) % size


class Postnet(nn.Module):
    def __init__(self, config: Tacotron2Config, n_mels: int) -> None:
        super().__init__()
        sizes = [n_mels] + [config.postnet_dim] * (config.postnet_layers - 1)
        self.stack = ConvStack(config, sizes, torch.tanh)
        self.residual = MaskedConv(sizes[-1], n_mels, _KERNEL)

    def forward(self, mels: Tensor, mask: Tensor) -> Tensor:
        return mels + self.residual(self.stack(mels, mask), mask)


class Tacotron2(nn.Module):
    def __init__(self, config: Tacotron2Config, n_mels: int, num_symbols: int) -> None:
        super().__init__()
        self.config, self.n_mels = config, n_mels
        self.encoder = Encoder(config, num_symbols)
        self.decoder = Decoder(config, n_mels)
        self.postnet = Postnet(config, n_mels)

    def forward(self, batch: Batch, recompute: bool = False) -> Prediction:
        """Predict each step's frames from the true frame before it."""
        r, positions = self.config.reduction_factor, _SLICE_POSITIONS if recompute else None
        memory = in_slices(self.encoder, batch.tokens, batch.num_tokens, positions=positions)
        source, state = self.decoder.start(memory, length_mask(batch.num_tokens, memory.shape[1]))
        previous = (batch.mels[:, r - 1 : -1 : r] - self.config.mel_mean) / self.config.mel_std
        previous = F.pad(previous, (0, 0, 1, 0))
        coarse, stop_logits, attention, _ = self.decoder(previous, source, state, recompute)
        num_steps = (batch.num_frames + r - 1) // r
        mask = length_mask(num_steps * r, coarse.shape[1])
        mels = in_slices(self.postnet, coarse, mask, positions=positions)
        return Prediction(
            self._to_log_mel(coarse), self._to_log_mel(mels), stop_logits, attention, num_steps
        )

    @torch.no_grad()
    def generate(self, tokens: Tensor, num_tokens: Tensor, max_frames: Tensor) -> list[Speech]:
        """Speak each text until its stop token fires, or for its `max_frames`: (batch,)."""
        r, batch = self.config.reduction_factor, len(tokens)
        memory = self.encoder(tokens, num_tokens)
        source, state = self.decoder.start(memory, length_mask(num_tokens, memory.shape[1]))
        num_steps = (max_frames + r - 1) // r  # lowered to the step at which a text stops
        stopped = torch.zeros_like(num_steps, dtype=torch.bool)
        most_steps = int(num_steps.max())
        coarse = memory.new_zeros(batch, most_steps, r, self.n_mels)
        attention = memory.new_zeros(batch, most_steps, tokens.shape[1])
        rows = torch.arange(batch, device=memory.device)  # finished texts leave the batch
        frames = memory.new_zeros(batch, 1, self.n_mels)
        for step in range(most_steps):
            frames, stop_logits, weights, state = self.decoder(frames[:, -1:], source, state)
            coarse[rows, step], attention[rows, step] = frames, weights[:, 0]
            stops = (stop_logits[:, 0] > 0) & (step < num_steps[rows])
            stopped[rows] |= stops
            num_steps[rows] = num_steps[rows].masked_fill(stops, step + 1)
            if memory.is_cpu or step % _STEPS_BETWEEN_STOP_CHECKS == 0:
                going = (num_steps[rows] > step + 1).nonzero()[:, 0]
                if len(going) == 0:
                    break
                if len(going) < len(rows):
                    rows, frames, source = rows[going], frames[going], source.select(going)
                    state = State(*(x[going] for x in state))
        coarse = coarse[:, : int(num_steps.max())].flatten(1, 2)
        mels = self._to_log_mel(self.postnet(coarse, length_mask(num_steps * r, coarse.shape[1])))
        ends = zip(num_steps.tolist(), num_tokens.tolist(), stopped.tolist(), strict=True)
        return [
            Speech(mels[row, : steps * r], attention[row, :steps, :count], has_stopped)
            for row, (steps, count, has_stopped) in enumerate(ends)
        ]

    def _to_log_mel(self, x: Tensor) -> Tensor:
        return at_least_float32(x) * self.config.mel_std + self.config.mel_mean
