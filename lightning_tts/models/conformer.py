"""Conformer (Gulati et al., 2020) with rotary positions, LayerNorm throughout, and a CTC head."""

from itertools import groupby, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.config.schema import ConformerConfig
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import (
    MaskedConv,
    at_least_float32,
    dropout,
    in_slices,
    length_mask,
)

FRAMES_PER_STEP = 4
_SLICE_STEPS = 1024  # recomputed at once


class Subsampling(nn.Module):
    """Two strided convolutions: ceil(frames / 4) steps."""

    def __init__(self, n_mels: int, channels: int, dim: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, channels, 3, 2), nn.Conv2d(channels, channels, 3, 2)
        self.merge = nn.Linear(((n_mels - 1) // 2 - 1) // 2 * channels, dim)

    def forward(self, mels: Tensor) -> Tensor:
        # Padding only the input keeps a step from seeing anything but its own utterance and zeros.
        # The first convolution has one input channel, and is far faster as a product of patches.
        patches = F.pad(mels, (0, 0, 3, 3)).unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        image = F.linear(patches.flatten(0, 2), self.first.weight.flatten(1), self.first.bias)
        image = image.relu_().unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)
        return self.merge(self.second(image).relu_().permute(0, 2, 3, 1).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(dim), dropout
        self.widen, self.narrow = nn.Linear(dim, inner_dim), nn.Linear(inner_dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(dropout(F.silu(self.widen(self.norm(x))), self.dropout, self.training))


class SelfAttention(nn.Module):
    """No dropout on the weights: it would deny the CPU the kernel that never stores them."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.norm, self.heads = nn.LayerNorm(dim), heads
        self.project, self.merge = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, mask: Tensor, turns: Tensor) -> Tensor:
        query, key, value = self.project(self.norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key = rotate(query, turns).transpose(1, 2), rotate(key, turns).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(
            query, key, value.transpose(1, 2), mask[:, None, None]
        )
        return self.merge(mixed.transpose(1, 2).flatten(2))


def rotary_turns(steps: int, head_dim: int, device: torch.device) -> Tensor:
    """(steps, 1, head_dim / 2) complex numbers of modulus 1."""
    rates = 10_000 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)
    angles = torch.arange(steps, device=device)[:, None, None] * rates
    return torch.polar(torch.ones_like(angles), angles)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(at_least_float32(x).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(dim), nn.Linear(dim, 2 * dim)
        self.depthwise = MaskedConv(dim, dim, kernel, groups=dim)
        self.inner_norm, self.merge = nn.LayerNorm(dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.depthwise(F.glu(self.gate(self.norm(x))), mask)
        return self.merge(F.silu(self.inner_norm(x)))


class Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.dropout = config.dropout * config.use_dropout
        self.head_dim = config.dim // config.heads
        self.before = FeedForward(config.dim, config.feedforward_dim, self.dropout)
        self.convolution = Convolution(config.dim, config.kernel)
        self.attention = SelfAttention(config.dim, config.heads)
        self.after = FeedForward(config.dim, config.feedforward_dim, self.dropout)
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        def add(branch: Tensor, weight: float = 1.0) -> Tensor:
            return x.add(dropout(branch, self.dropout, self.training), alpha=weight)

        x = add(self.before(x), 0.5)
        x = add(self.convolution(x, mask))
        x = add(self.attention(x, mask, rotary_turns(x.shape[1], self.head_dim, x.device)))
        return self.norm(add(self.after(x), 0.5))


class ConformerCTC(nn.Module):
    def __init__(self, config: ConformerConfig, n_mels: int, num_symbols: int) -> None:
        super().__init__()
        self.subsampling = Subsampling(n_mels, config.subsampling_channels, config.dim)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Linear(config.dim, num_symbols)

    def forward(
        self, mels: Tensor, num_frames: Tensor, recompute: bool = False
    ) -> tuple[Tensor, Tensor]:
        """mels: (batch, frames, n_mels). Returns states (batch, steps, dim) and steps (batch,)."""
        positions = _SLICE_STEPS if recompute else None
        mels = mels * length_mask(num_frames, mels.shape[1])[..., None]
        x = in_slices(self.subsampling, mels, positions=positions)
        num_steps = (num_frames + FRAMES_PER_STEP - 1) // FRAMES_PER_STEP
        mask = length_mask(num_steps, x.shape[1])
        for block in self.blocks:
            x = in_slices(block, x, mask, positions=positions)
        return x, num_steps

    def ctc_loss(self, states: Tensor, num_steps: Tensor, batch: Batch, recompute: bool) -> Tensor:
        """Each utterance's negative log-likelihood, (batch,)."""
        inputs = states, num_steps, batch.tokens, batch.num_tokens
        return in_slices(
            self._ctc_loss, *inputs, positions=_SLICE_STEPS // 2 if recompute else None
        )

    def _ctc_loss(self, states: Tensor, *lengths_and_tokens: Tensor) -> Tensor:
        scores = at_least_float32(self.head(states)).log_softmax(dim=2).transpose(0, 1)
        # CTC's backward has no deterministic CUDA kernel.
        device = "cpu" if torch.are_deterministic_algorithms_enabled() else scores.device
        num_steps, tokens, num_tokens = (x.to(device) for x in lengths_and_tokens)
        # Training holds only texts that fit their audio; validation holds the others too.
        losses = F.ctc_loss(
            scores.to(device), tokens, num_steps, num_tokens, reduction="none",
            zero_infinity=not self.training,
        )  # fmt: skip
        return losses.to(states.device)

    def best_paths(self, states: Tensor, num_steps: Tensor) -> list[list[int]]:
        """Each utterance's likeliest symbol at every step."""
        paths = torch.stack([self.head(row).argmax(dim=1) for row in states]).tolist()
        return [path[:steps] for path, steps in zip(paths, num_steps.tolist(), strict=True)]


def collapse(path: list[int]) -> list[int]:
    """Greedy CTC decoding: merge repeats, then drop blanks."""
    return [token for token, _ in groupby(path) if token]


def fits_ctc(text: str, num_frames: int) -> bool:
    # CTC merges equal neighbours, so a doubled character needs a blank step between its copies.
    num_steps = -(-num_frames // FRAMES_PER_STEP)
    return num_steps >= 2 * len(text) or num_steps >= len(text) + sum(
        a == b for a, b in pairwise(text)
    )
