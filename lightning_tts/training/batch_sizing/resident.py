"""The memory that training holds whatever the batch: weights, gradients and optimizer state."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_tts.errors import UserError
from lightning_tts.memory.meter import peak_bytes


class Resident(NamedTuple):
    total_bytes: int
    step_bytes: int  # what the optimizer's step takes for a moment, when the activations are gone


def only_optimizer(configured: Any) -> torch.optim.Optimizer:
    """From any form that `configure_optimizers` may return."""
    found = _optimizers_in(configured)
    if len(found) != 1:
        raise UserError(
            f"configure_optimizers must give one optimizer, and gives {len(found)}: an update is "
            "one gradient of one loss. Use parameter groups for parts with other rates."
        )
    return found[0]


def _optimizers_in(value: Any) -> list[torch.optim.Optimizer]:
    if isinstance(value, (dict, list, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return [optimizer for part in parts for optimizer in _optimizers_in(part)]
    return [value] if isinstance(value, torch.optim.Optimizer) else []


def measure_resident(
    network: nn.Module, optimizer: torch.optim.Optimizer, device: torch.device, extra_copies: int
) -> Resident:
    """Has the optimizer, which is then spent, take a step on a stand-in for each shape of weight.

    extra_copies: of the trained weights, such as DDP's when it orders its buckets.
    """
    total = sum(
        x.nbytes * (2 + extra_copies if x.requires_grad else 1) for x in network.parameters()
    )
    step_bytes = 0
    for group in list(optimizer.param_groups):
        shapes = Counter((x.shape, x.dtype) for x in group["params"] if x.requires_grad)
        passing = []
        for (shape, dtype), count in shapes.items():
            weight = nn.Parameter(torch.zeros(shape, dtype=dtype))
            weight.grad = torch.zeros_like(weight)
            optimizer.param_groups = [group | {"params": [weight], "capturable": False}]
            # The class's own method, since a scheduler wraps the instance's to count its calls.
            peak = peak_bytes(lambda: type(optimizer).step(optimizer), weight.device)
            state = optimizer.state.pop(weight, {}).values()
            state_bytes = sum(x.nbytes for x in state if isinstance(x, Tensor))
            total += count * state_bytes
            passing += [max(int(min(peak, 2**62)) - state_bytes, 0)] * count
        # On a GPU, torch's own optimizers work on all of a group's weights at once.
        is_at_once = device.type == "cuda" and group.get("foreach", False) is not False
        step_bytes = max(step_bytes, sum(passing) if is_at_once else max(passing, default=0))
    return Resident(total, step_bytes)
