"""The memory that training holds whatever the batch: weights, gradients and optimizer state."""

from collections import Counter
from collections.abc import Set
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_tts.errors import UserError
from lightning_tts.memory.meter import peak_bytes
from lightning_tts.memory.offload import step_alone


class Resident(NamedTuple):
    total_bytes: int
    step_bytes: int  # what the optimizer's step takes for a moment, when the activations are gone
    host_bytes: int = 0  # of offloaded weights, with their gradients and state
    has_ddp_copy: bool = False  # DDP holds the gradients twice while it orders its buckets.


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
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    device: torch.device,
    extra_copies: int,
    on_host: Set[Tensor] = frozenset(),
) -> Resident:
    """Has the optimizer take a step on a stand-in for each shape of weight.

    extra_copies: of the trained weights, besides their gradients.
    """
    held: Counter[bool] = Counter()  # by whether it is on the host
    for x in network.parameters():
        held[x in on_host] += x.nbytes * (2 + extra_copies if x.requires_grad else 1)
    step_bytes = 0
    for group in optimizer.param_groups:
        kinds = Counter(
            (x.shape, x.dtype, x in on_host) for x in group["params"] if x.requires_grad
        )
        passing = []
        for (shape, dtype, is_on_host), count in kinds.items():
            weight = nn.Parameter(torch.zeros(shape, dtype=dtype))
            weight.grad = torch.zeros_like(weight)
            work = partial(step_alone, optimizer, group | {"capturable": False}, weight)
            peak = int(min(peak_bytes(work, weight.device), 2**62))
            state = optimizer.state.pop(weight, {}).values()
            state_bytes = sum(x.nbytes for x in state if isinstance(x, Tensor))
            held[is_on_host] += count * state_bytes
            if is_on_host:
                step_bytes = max(step_bytes, peak + 2 * weight.nbytes)
            else:
                passing += [max(peak - state_bytes, 0)] * count
        # On a GPU, torch's own optimizers work on all of a group's weights at once.
        is_at_once = device.type == "cuda" and group.get("foreach", False) is not False
        step_bytes = max(step_bytes, sum(passing) if is_at_once else max(passing, default=0))
    return Resident(held[False], step_bytes, held[True])
