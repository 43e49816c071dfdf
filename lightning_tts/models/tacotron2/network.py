"""Tacotron2 (Shen et al., 2018): characters to log-mel frames."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.models.batch import Batch
from lightning_tts.models.dropout import Dropout, number_dropout_layers, position_keys
from lightning_tts.models.layers import (
    MaskedConv,
    at_least_float32,
    at_power_of,
    bidirectional,
    in_slices,
    length_mask,
)
from lightning_tts.models.tacotron2.decoder import Decoder, State
from lightning_tts.models.tacotron2.settings import Tacotron2Config

_KERNEL = 5
_SPEAKER_STD = 0.1  # of new embeddings: about the size of an untrained encoder's output
_FORMANT_ORDERS = 26  # of the mel cepstrum
_SLICE_POSITIONS = 1024  # frames or tokens recomputed at once
_STEPS_BETWEEN_STOP_CHECKS = 8  # a check makes a GPU wait for the host
WINDOW_BEHIND, WINDOW_AHEAD = 3, 4  # symbols, around the furthest that attention has reached


class Decoded(NamedTuple):
    """One decoder's teacher-forced output, with frames rounded up to whole steps."""

    mels: Tensor  # (batch, frames, n_mels)
    stop_logits: Tensor  # (batch, steps)
    attention: Tensor  # (batch, steps, tokens)
    num_steps: Tensor  # (batch,)
    reduction_factor: int

    @property
    def num_frames(self) -> Tensor:
        return self.num_steps * self.reduction_factor


class Prediction(NamedTuple):
    mels: Tensor  # those of `decoded`, after the postnet
    decoded: Decoded
    coarse: Decoded | None  # from the second decoder, if there is one
    symbol_mels: Tensor | None  # (batch, tokens, n_mels) from the aligner, if there is one


class Speech(NamedTuple):
    """Free-running output for one text."""

    mel: Tensor  # (frames, n_mels)
    attention: Tensor | None = None  # (steps, tokens)
    stopped: bool = True  # false if it ran into the cap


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
        probability = config.dropout * config.use_dropout
        self.dropouts = nn.ModuleList(Dropout(probability) for _ in sizes[1:])
        self.activation = activation

    def forward(self, x: Tensor, mask: Tensor, keys: Tensor | None) -> Tensor:
        for conv, norm, dropout in zip(self.convs, self.norms, self.dropouts, strict=True):
            x = dropout(self.activation(norm(conv(x, mask))), keys)
        return x


class Encoder(nn.Module):
    def __init__(self, config: Tacotron2Config, num_symbols: int) -> None:
        super().__init__()
        dim = config.encoder_dim
        self.embedding = nn.Embedding(num_symbols, dim)
        self.stack = ConvStack(config, [dim] * (config.encoder_layers + 1), F.relu)
        self.rightward = nn.LSTM(dim, dim // 2, batch_first=True)
        self.leftward = nn.LSTM(dim, dim // 2, batch_first=True)

    def forward(self, tokens: Tensor, num_tokens: Tensor, keys: Tensor | None = None) -> Tensor:
        x = self.stack(self.embedding(tokens), length_mask(num_tokens, tokens.shape[1]), keys)
        return torch.cat(bidirectional(self.rightward, self.leftward, x, num_tokens), dim=2)


class Postnet(nn.Module):
    def __init__(self, config: Tacotron2Config, n_mels: int) -> None:
        super().__init__()
        sizes = [n_mels] + [config.postnet_dim] * (config.postnet_layers - 1)
        self.stack = ConvStack(config, sizes, torch.tanh)
        self.residual = MaskedConv(sizes[-1], n_mels, _KERNEL)
        self.reach = config.postnet_layers * (_KERNEL // 2)  # frames that it sees to either side

    def forward(self, mels: Tensor, mask: Tensor, keys: Tensor | None = None) -> Tensor:
        return mels + self.residual(self.stack(mels, mask, keys), mask)


class Tacotron2(nn.Module):
    """A network that has speakers reads their indices, (batch,), from `batch["speaker"]`."""

    def __init__(
        self, config: Tacotron2Config, n_mels: int, num_symbols: int, num_speakers: int = 0
    ) -> None:
        super().__init__()
        self.config, self.n_mels = config, n_mels
        self.encoder = Encoder(config, num_symbols)
        self.decoder = Decoder(config, n_mels, config.reduction_factor)
        self.postnet = Postnet(config, n_mels)
        coarse = config.coarse_reduction_factor
        self.coarse_decoder = Decoder(config, n_mels, coarse) if coarse else None
        self.aligner = nn.Linear(config.encoder_dim, n_mels) if config.aligner_weight else None
        self.speaker_embedding = None
        if num_speakers:
            self.speaker_embedding = nn.Embedding(num_speakers, config.encoder_dim)
            nn.init.normal_(self.speaker_embedding.weight, std=_SPEAKER_STD)
        number_dropout_layers(self)
        # The last factor takes the most memory, so it is the one to plan for.
        self.follow_schedule(math.inf)

    def follow_schedule(self, step: float) -> None:
        """Take the reduction factor of this training step."""
        self.decoder.reduction_factor = self.config.reduction_factor_at(step)

    def add_speakers(self, memory: Tensor, speakers: Tensor | None) -> Tensor:
        """Attention's weights sum to 1, so every context that the decoder reads holds the speaker.

        The index after the last speaker's is the mean of all, for one that was never learned.
        """
        if self.speaker_embedding is None or speakers is None:
            return memory
        known = self.speaker_embedding.weight
        return memory + F.embedding(speakers, torch.cat([known, known.mean(dim=0)[None]]))[:, None]

    def forward(self, batch: Batch, recompute: bool = False) -> Prediction:
        """Predict each step's frames from the true frame before it."""
        positions = _SLICE_POSITIONS if recompute else None
        keys = position_keys(batch.seeds, batch.tokens) if self.training else None
        memory = in_slices(self.encoder, batch.tokens, batch.num_tokens, keys, positions=positions)
        memory = self.add_speakers(memory, batch.get("speaker"))
        frames, decoded = self._decode_teacher_forced(self.decoder, memory, batch, recompute)
        mask = length_mask(decoded.num_frames, frames.shape[1])
        keys = position_keys(batch.seeds, frames) if self.training else None
        mels = self.to_log_mel(in_slices(self.postnet, frames, mask, keys, positions=positions))
        coarse = None
        if self.coarse_decoder:
            _, coarse = self._decode_teacher_forced(self.coarse_decoder, memory, batch, recompute)
        symbol_mels = self.to_log_mel(self.aligner(memory)) if self.aligner else None
        return Prediction(mels, decoded, coarse, symbol_mels)

    def _decode_teacher_forced(
        self, decoder: Decoder, memory: Tensor, batch: Batch, recompute: bool
    ) -> tuple[Tensor, Decoded]:
        """Also returns the frames in the model's own units."""
        r = decoder.reduction_factor
        source, state = decoder.start(memory, length_mask(batch.num_tokens, memory.shape[1]))
        previous = (batch.features[:, r - 1 : -1 : r] - self.config.mel_mean) / self.config.mel_std
        previous = F.pad(previous, (0, 0, 1, 0))
        keys = position_keys(batch.seeds, previous)
        frames, stop_logits, attention, _ = decoder(previous, keys, source, state, recompute)
        num_steps = (batch.num_frames + r - 1) // r
        return frames, Decoded(self.to_log_mel(frames), stop_logits, attention, num_steps, r)

    @torch.no_grad()
    def generate(self, texts: Batch, attention_window: bool = False) -> list[Speech]:
        """Speak each text until its stop token fires, or for its `texts["max_frames"]`."""
        tokens, num_tokens, max_frames = texts.tokens, texts.num_tokens, texts["max_frames"]
        r, batch = self.decoder.reduction_factor, len(tokens)
        memory = self.add_speakers(self.encoder(tokens, num_tokens), texts.get("speaker"))
        source, state = self.decoder.start(memory, length_mask(num_tokens, memory.shape[1]))
        max_steps = (max_frames + r - 1) // r
        longest_steps = int(max_steps.max())
        spoken = memory.new_zeros(batch, longest_steps, r, self.n_mels)
        attention = memory.new_zeros(batch, longest_steps, tokens.shape[1])
        is_last = torch.arange(1, longest_steps + 1, device=memory.device) == max_steps[:, None]
        stops = torch.zeros_like(is_last)
        rows = torch.arange(batch, device=memory.device)  # finished texts leave the batch
        frames = memory.new_zeros(batch, 1, self.n_mels)
        reached, is_over = torch.zeros_like(rows), torch.zeros_like(rows, dtype=torch.bool)
        for step in range(longest_steps):
            visible = source
            if attention_window:
                reached = reached.maximum(state.history[:, 0].argmax(dim=1))
                visible = source.around(reached, WINDOW_BEHIND, WINDOW_AHEAD)
            frames, stop_logits, weights, state = self.decoder.step(frames[:, -1], visible, state)
            spoken[rows, step], attention[rows, step] = frames, weights
            stops[rows, step] = stop = stop_logits > 0
            is_over |= stop | is_last[rows, step]
            if (memory.is_cpu or step % _STEPS_BETWEEN_STOP_CHECKS == 0) and is_over.any():
                if not len(going := (~is_over).nonzero()[:, 0]):
                    break
                rows, frames, reached, is_over = (
                    x[going] for x in (rows, frames, reached, is_over)
                )
                source, state = source.select(going), State(*(x[going] for x in state))
        last = (stops | is_last).byte().argmax(dim=1)  # the first of equal values
        num_steps, stopped = last + 1, stops.gather(1, last[:, None])[:, 0]
        spoken = spoken[:, : int(num_steps.max())].flatten(1, 2)
        mels = self.postnet(spoken, length_mask(num_steps * r, spoken.shape[1]))
        mels = self.sharpen(self.to_log_mel(mels))
        ends = zip(num_steps.tolist(), num_tokens.tolist(), stopped.tolist(), strict=True)
        return [
            Speech(mels[row, : steps * r], attention[row, :steps, :count], has_stopped)
            for row, (steps, count, has_stopped) in enumerate(ends)
        ]

    def sharpen(self, mels: Tensor) -> Tensor:
        """A mean over many possible spectra is flatter than each. Every frame keeps its power."""
        if not self.config.sharpening:
            return mels
        with torch.autocast(mels.device.type, enabled=False):
            return at_power_of(mels @ self.sharpener.to(mels), mels)

    @cached_property
    def sharpener(self) -> Tensor:
        """(n_mels, n_mels). It scales the formants' cepstrum, not the slope's or the harmonics'."""
        order = torch.arange(float(self.n_mels))
        cosines = (math.pi / self.n_mels * (order[:, None] + 0.5) * order).cos()
        gains = self.config.sharpening * ((order - 2) / 4).clamp(0, 1) * (order < _FORMANT_ORDERS)
        return torch.eye(self.n_mels) + 2 / self.n_mels * (cosines * gains) @ cosines.T

    def to_log_mel(self, x: Tensor) -> Tensor:
        return at_least_float32(x) * self.config.mel_std + self.config.mel_mean
