"""Conformer (Gulati et al., 2020) with rotary positions, and LayerNorm throughout."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lightning_tts.models.ctc.settings import CTCConfig
from lightning_tts.models.dropout import Dropout
from lightning_tts.models.layers import MaskedConv, at_least_float32

# Floats in the first layer's output. The C library takes a larger block anew from the system each
# time, and its page faults cost more than the convolution.
_CPU_IMAGE_SIZE = 5_000_000


class _StridedConv(torch.autograd.Function):
    """3 x 3, with stride 2. A CPU's own kernel for its weight gradient is three times slower."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(image, weight)
        return F.conv2d(image, weight, bias, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        image, weight = ctx.saved_tensors
        d_image = torch.ops.aten.convolution_backward(
            d_outputs,
            image,
            weight,
            None,
            [2, 2],
            [0, 0],
            [1, 1],
            False,
            [0, 0],
            1,
            [True, False, False],
        )[0]
        rows = d_outputs.permute(0, 2, 3, 1).flatten(0, 2)
        columns = rows.T.contiguous()
        patches = image.permute(0, 2, 3, 1).unfold(1, 3, 2).unfold(2, 3, 2)
        taps = [columns @ patches[..., i, j].flatten(0, 2) for i in range(3) for j in range(3)]
        return d_image, torch.stack(taps, dim=2).view_as(weight), rows.sum(dim=0)


class Subsampling(nn.Module):
    """Two strided convolutions: ceil(frames / 4) steps."""

    def __init__(self, n_mels: int, channels: int, dim: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, channels, 3, 2), nn.Conv2d(channels, channels, 3, 2)
        self.merge = nn.Linear(((n_mels - 1) // 2 - 1) // 2 * channels, dim)

    def forward(self, mels: Tensor) -> Tensor:
        # Padding only the input keeps a step from seeing anything but its own utterance and zeros.
        mels = F.pad(mels, (0, 0, 3, 3))
        if torch.jit.is_tracing():  # ONNX cannot unfold an axis of unknown length.
            return self.merge(self._second_layer(self.first(mels[:, None]).relu()))
        rows = max(_CPU_IMAGE_SIZE // (mels[0].numel() // 4 * self.first.out_channels), 1)
        parts = mels.split(rows) if mels.is_cpu else [mels]
        return self.merge(torch.cat([self._second_layer(self._first_layer(x)) for x in parts]))

    def _first_layer(self, mels: Tensor) -> Tensor:
        """With one input channel, a product of patches is far faster than a convolution."""
        patches = mels.unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        image = F.linear(patches.flatten(0, 2), self.first.weight.flatten(1), self.first.bias)
        return image.relu_().unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)

    def _second_layer(self, image: Tensor) -> Tensor:
        if image.is_cpu and image.requires_grad and not torch.is_autocast_enabled("cpu"):
            image = _StridedConv.apply(image, self.second.weight, self.second.bias)
        else:
            image = self.second(image)
        return image.relu_().permute(0, 2, 3, 1).flatten(2)


class FeedForward(nn.Module):
    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(dropout)
        self.widen, self.narrow = nn.Linear(dim, inner_dim), nn.Linear(inner_dim, dim)

    def forward(self, x: Tensor, keys: Tensor | None) -> Tensor:
        return self.narrow(self.dropout(F.silu(self.widen(self.norm(x))), keys))


class SelfAttention(nn.Module):
    """No dropout on the weights: it would deny the CPU the kernel that never stores them."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.norm, self.heads = nn.LayerNorm(dim), heads
        self.project, self.merge = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, mask: Tensor, rotations: Tensor) -> Tensor:
        query, key, value = self.project(self.norm(x)).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key = (
            rotate(query, rotations).transpose(1, 2),
            rotate(key, rotations).transpose(1, 2),
        )
        mixed = F.scaled_dot_product_attention(
            query, key, value.transpose(1, 2), mask[:, None, None]
        )
        return self.merge(mixed.transpose(1, 2).flatten(2))


def rotary_embedding(steps: int, head_dim: int, device: torch.device) -> Tensor:
    """(steps, 1, head_dim / 2, 2) cosines and sines."""
    rates = 10_000 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)
    angles = torch.arange(steps, device=device)[:, None, None] * rates
    if torch.jit.is_tracing():  # ONNX has no complex numbers.
        return torch.stack([angles.cos(), angles.sin()], dim=3)
    return torch.view_as_real(torch.polar(torch.ones_like(angles), angles))


def rotate(x: Tensor, rotations: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        real, imaginary = x[..., 0::2], x[..., 1::2]
        cos, sin = rotations.unbind(3)
        return torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 4).flatten(
            3
        )
    pairs = torch.view_as_complex(at_least_float32(x).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.view_as_complex(rotations)).flatten(-2).to(x.dtype)


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(dim), nn.Linear(dim, 2 * dim)
        self.depthwise = MaskedConv(dim, dim, kernel, groups=dim)
        self.inner_norm, self.merge = nn.LayerNorm(dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = F.glu(self.gate(self.norm(x)))
        # At some sizes, oneDNN never finishes compiling its bf16 kernel for this layer.
        with torch.autocast("cpu", enabled=False):
            x = self.depthwise(at_least_float32(x) if x.is_cpu else x, mask)
        return self.merge(F.silu(self.inner_norm(x)))


class Block(nn.Module):
    def __init__(self, config: CTCConfig) -> None:
        super().__init__()
        probability = config.dropout * config.use_dropout
        self.dropouts = nn.ModuleList(Dropout(probability) for _ in range(4))
        self.head_dim = config.dim // config.heads
        self.before = FeedForward(config.dim, config.feedforward_dim, probability)
        self.convolution = Convolution(config.dim, config.kernel)
        self.attention = SelfAttention(config.dim, config.heads)
        self.after = FeedForward(config.dim, config.feedforward_dim, probability)
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, x: Tensor, mask: Tensor, keys: Tensor | None) -> Tensor:
        dropouts = iter(self.dropouts)

        def add(branch: Tensor, weight: float = 1.0) -> Tensor:
            return x.add(next(dropouts)(branch, keys), alpha=weight)

        x = add(self.before(x, keys), 0.5)
        x = add(self.convolution(x, mask))
        x = add(self.attention(x, mask, rotary_embedding(x.shape[1], self.head_dim, x.device)))
        return self.norm(add(self.after(x, keys), 0.5))
