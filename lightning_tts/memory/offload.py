"""Keeps a network's blocks on the host, and brings each to the device while it is used.

The weights stay ordinary parameters, so optimizers, clipping and checkpoints need no change. Their
copies are made inside torch's activation checkpointing, and autograd brings the gradients back.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

PCIE_BYTES_PER_SECOND = 12e9  # about what 16 lanes of PCIe 3 deliver


def listed_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of its outermost module lists."""
    for child in module.children():
        is_block = (
            isinstance(module, nn.ModuleList) and type(child).forward is not nn.Module.forward
        )
        yield from [child] if is_block else listed_blocks(child)


def host_weights(network: nn.Module, blocks: Iterable[nn.Module]) -> set[Tensor]:
    """The blocks' weights, less any that are tied to a layer outside them."""
    inside = {layer for block in blocks for layer in block.modules()}
    outside = {x for layer in set(network.modules()) - inside for x in layer.parameters(False)}
    return {weight for weight in network.parameters() if weight not in outside}


def offload(network: nn.Module, blocks: list[nn.Module], device: torch.device) -> None:
    """Move the blocks' weights to the host, and all else to the device."""
    on_host = host_weights(network, blocks)
    network.zero_grad(set_to_none=True)
    # Those that leave the device go first, to make room.
    for x in sorted([*network.parameters(), *network.buffers()], key=lambda x: x not in on_host):
        x.data = x.data.to("cpu" if x in on_host else device)
    for block in blocks:
        block.forward = partial(_run_on_device, _Unhooked(block), device)
    network.offloaded_to = device  # type: ignore[assignment]


def is_offloaded(network: nn.Module) -> bool:
    """Such a network must not be moved as a whole."""
    return hasattr(network, "offloaded_to")


class _Unhooked(nn.Module):
    """Calls the block's own `forward`, without running its hooks a second time."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.block).forward(self.block, *args, **kwargs)


def _run_on_device(block: _Unhooked, device: torch.device, *args: Any, **kwargs: Any) -> Any:
    def run(*args: Any) -> Any:
        copies = {name: weight.to(device) for name, weight in block.named_parameters()}
        return functional_call(block, copies, args, kwargs)

    return checkpoint(run, *args, use_reentrant=False) if torch.is_grad_enabled() else run(*args)


def step_alone(optimizer: torch.optim.Optimizer, group: dict[str, Any], weight: Tensor) -> None:
    """The optimizer's step for one weight, with the settings of that group."""
    groups, optimizer.param_groups = optimizer.param_groups, [group | {"params": [weight]}]
    try:  # The class's own method, since a scheduler wraps the instance's to count its calls.
        type(optimizer).step(optimizer)
    finally:
        optimizer.param_groups = groups


def step_host_weights(optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    """Step each weight that is on the host, and take its gradient so that it is not stepped again.

    The device does the arithmetic: Muon's is too slow on a CPU, and the bits would be other ones.
    """
    for group in optimizer.param_groups:
        for weight in (x for x in group["params"] if x.is_cpu and x.grad is not None):
            copy = nn.Parameter(weight.detach().to(device))
            copy.grad, weight.grad = weight.grad.to(device), None
            optimizer.state[copy] = _moved(optimizer.state[weight], device, group.get("fused"))
            step_alone(optimizer, group, copy)
            weight.data.copy_(copy.data)
            optimizer.state[weight] = _moved(optimizer.state.pop(copy), weight.device, True)


def _moved(
    state: dict[str, Any], device: torch.device, with_counters: bool | None
) -> dict[str, Any]:
    return {
        name: x.to(device) if isinstance(x, Tensor) and (x.ndim or with_counters) else x
        for name, x in state.items()
    }
