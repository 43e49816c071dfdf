"""Layers and helpers that the networks share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def device_of(network: nn.Module) -> torch.device:
    """Where its weights are."""
    return getattr(network, "offloaded_to", None) or next(network.parameters()).device


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and that device's. `torch.manual_seed` would seed every card's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """The generators are restored afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_torch(device, seed)
        yield


@contextmanager
def kept_modes(network: nn.Module) -> Iterator[None]:
    """Each layer is afterwards in training or eval mode, as it was."""
    modes = {layer: layer.training for layer in network.modules()}
    try:
        yield
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """(batch, size), true before each length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def at_least_float32(x: Tensor) -> Tensor:
    """Half precision becomes float32, and float64 stays."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class MaskedConv(nn.Conv1d):
    """A length-keeping convolution on (batch, time, channels) that reads padding as zeros."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, groups=groups)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        # Seen as a channels-last image one row high, x is convolved without being transposed.
        image = (x * mask[..., None])[:, None].permute(0, 3, 1, 2)
        padding = (0, self.kernel_size[0] // 2)
        image = F.conv2d(image, self.weight[:, :, None], self.bias, 1, padding, 1, self.groups)
        return image.permute(0, 2, 3, 1).squeeze(1)


def reversed_order(lengths: Tensor, size: int) -> Tensor:
    """(batch, size) indices that reverse each row up to its length."""
    return (lengths[:, None] - 1 - torch.arange(size, device=lengths.device)) % size


def bidirectional(
    rightward: nn.RNNBase, leftward: nn.RNNBase, x: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """The two halves of a bidirectional layer on (batch, time, channels)."""
    # Reversing each row within its length keeps padding last in both directions. A packed
    # sequence would do the same, but needs its lengths on the host and is slow on a CPU.
    order = reversed_order(lengths, x.shape[1])[..., None]

    def reverse(y: Tensor) -> Tensor:
        return y.gather(1, order.expand(-1, -1, y.shape[2]))

    with torch.autocast(x.device.type, enabled=False):
        x = at_least_float32(x)
        back = reverse(leftward(reverse(x))[0])
        return rightward(x)[0], back


_recomputation: list[str] = []  # no thread's own, since backward has threads of its own


@contextmanager
def same_graph(recompute: bool) -> Iterator[None]:
    """Within, `recomputed` builds one graph whether it recomputes or not, so the bits are equal."""
    _recomputation.append("on" if recompute else "off")
    try:
        yield
    finally:
        _recomputation.pop()


def recomputed(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, keeping nothing for backward but the inputs."""
    if not torch.is_grad_enabled() or _recomputation == ["off"]:
        return function(*inputs)
    if _recomputation:
        return checkpoint(function, *inputs, use_reentrant=False)
    # The reentrant kind adds each call's weight gradients straight into `.grad`; the other holds a
    # second copy of them until backward ends. It needs one input that asks for a gradient.
    anchor = torch.empty(0, requires_grad=True)
    return checkpoint(lambda _, *rest: function(*rest), anchor, *inputs, use_reentrant=True)


def in_slices(function: Callable[..., Tensor], *inputs: Any, positions: int | None) -> Tensor:
    """`function(*inputs)`, recomputed on a few rows at a time, or whole if `positions` is None.

    positions: how much of the first input's (batch, time) one slice may hold; one row at least.
    """
    if positions is None:
        return function(*inputs)
    rows = max(positions // inputs[0].shape[1], 1)
    firsts = inputs[0].split(rows)
    others = ([None] * len(firsts) if x is None else x.split(rows) for x in inputs[1:])
    slices = zip(firsts, *others, strict=True)
    return torch.cat([recomputed(function, *parts) for parts in slices])


def at_power_of(changed: Tensor, original: Tensor) -> Tensor:
    """Both are log amplitudes, (..., bands). Gives each changed frame its original's power."""
    return changed - ((2 * changed).logsumexp(-1, True) - (2 * original).logsumexp(-1, True)) / 2
