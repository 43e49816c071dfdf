"""Dropout whose masks follow from an utterance's seed, and not from the batch that it is in.

Each position of each utterance has a random key. A layer hashes the key to a place in one long,
fixed sequence of kept and dropped elements, and takes its mask from there. That is one gather for
a whole batch, on any device, and backward can repeat it instead of storing the mask.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_PLACE_BITS = 16
_ODD_CONSTANTS = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15  # SplitMix64's


def position_keys(seeds: Tensor | None, like: Tensor) -> Tensor:
    """A key for each of the first two axes of `like`. Without `seeds`, torch's generator draws."""
    if seeds is None:
        seeds = torch.randint(2**62, like.shape[:1], device=like.device)
    return _scrambled(seeds[:, None] + torch.arange(like.shape[1], device=like.device))


def _scrambled(x: Tensor) -> Tensor:
    for factor in _ODD_CONSTANTS:
        x = (x ^ (x >> 30)) * factor
    return x


@cache
def _masks(probability: float, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(places, width), as overlapping windows on the one sequence."""
    with torch.inference_mode(False):
        draws = _scrambled(torch.arange(1, 2**_PLACE_BITS + width))
        is_kept = draws.argsort().argsort() >= probability * len(draws)
        return (is_kept.to(dtype) / (1 - probability)).to(device).unfold(0, width, 1)


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, masks: Tensor, places: Tensor) -> Tensor:
        ctx.masks, ctx.places = masks, places
        return torch.embedding(masks, places).mul_(x)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, None, None]:
        return torch.embedding(ctx.masks, ctx.places).mul_(d_outputs), None, None


class Dropout(nn.Module):
    """On the last axis. `keys` has the other axes, and is None where there is no dropout."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability
        self.multiplier = _ODD_CONSTANTS[0]  # see `number_dropout_layers`

    def forward(self, x: Tensor, keys: Tensor | None) -> Tensor:
        if keys is None or not self.probability:
            return x
        masks = _masks(self.probability, x.shape[-1], x.dtype, x.device)
        return _Masked.apply(x, masks, self._places(keys))

    def mask(self, keys: Tensor | None, like: Tensor) -> Tensor | None:
        """What `forward` would multiply a tensor of that width and type by, if anything."""
        if keys is None or not self.probability:
            return None
        masks = _masks(self.probability, like.shape[-1], like.dtype, like.device)
        return torch.embedding(masks, self._places(keys))

    def _places(self, keys: Tensor) -> Tensor:
        return (keys * self.multiplier >> 64 - _PLACE_BITS) + 2 ** (_PLACE_BITS - 1)


def number_dropout_layers(network: nn.Module) -> None:
    """Give each layer a hash of its own. Call once the network is built."""
    layers = [layer for layer in network.modules() if isinstance(layer, Dropout)]
    multipliers = _scrambled(torch.arange(1, len(layers) + 1, device="cpu")) | 1
    for layer, multiplier in zip(layers, multipliers.tolist(), strict=True):
        layer.multiplier = multiplier
