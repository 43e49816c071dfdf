"""Adds up an update's gradient over its micro-batches, and over the ranks where DDP does not."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lightning_tts.data.examples import Example
from lightning_tts.launch.group import gather, rank_and_world_size
from lightning_tts.models.layers import seed_torch
from lightning_tts.training.micro_step import Losses, MicroStep

_FRACTION_BITS = 40
_MAX_SUM = 2.0 ** (62 - _FRACTION_BITS)


class GradientSum:
    """In the weights' own gradients. Each loss is multiplied by `scale`."""

    def __init__(self, step: MicroStep, scale: Tensor) -> None:
        self.step = step
        self.scale = scale

    def clear(self, seed: int) -> None:
        """Begin an attempt at the update."""
        self.step.clear_gradients()
        seed_torch(self.step.device, seed)

    def add(self, micro_batch: Sequence[Example], recompute: bool) -> Losses:
        """Returns the sum of each of its losses."""
        return self.step.backpropagate(micro_batch, recompute, self.scale)

    def reduce(self) -> None:
        """Leave the sum over all ranks in the weights' gradients."""
        _sum_over_ranks(weight.grad for weight in self.step.weights if weight.grad is not None)


class FixedPointSum(GradientSum):
    """In 64-bit integers, so that neither the parts' order nor their ranks matter.

    Args:
        max_parts: A bound on their number in the whole update.
        loss_scale: fp16's, a power of two that is in `scale`.
    """

    def __init__(self, step: MicroStep, scale: Tensor, max_parts: int, loss_scale: float) -> None:
        super().__init__(step, scale)
        self.max_element = _MAX_SUM / max_parts * loss_scale
        self.factor = 2.0**_FRACTION_BITS / loss_scale
        self.sums: dict[Tensor, Tensor] = {}
        self.largest: list[Tensor] = []  # of each part's elements

    def clear(self, seed: int) -> None:
        super().clear(seed)
        self.sums, self.largest = {}, []

    def add(self, micro_batch: Sequence[Example], recompute: bool) -> Losses:
        losses = super().add(micro_batch, recompute)
        gradients = {x: x.grad for x in self.step.weights if x.grad is not None}
        self.largest.append(torch.nn.utils.get_total_norm(gradients.values(), torch.inf))
        for weight, gradient in gradients.items():
            part = gradient.mul_(self.factor).long()
            self.sums[weight] = self.sums[weight].add_(part) if weight in self.sums else part
            gradient.zero_()
        return losses

    def reduce(self) -> None:
        """The gradients are NaN if any part's overflowed, or was not finite."""
        is_sound = all(gather(all(float(x) < self.max_element for x in self.largest)))
        for weight in self.step.weights:
            assert weight.grad is not None
            total = self.sums.pop(weight) if self.largest else weight.grad.long()
            _sum_over_ranks([total])
            weight.grad.copy_(total).div_(self.factor if is_sound else torch.nan)


def clip_gradients(weights: Sequence[Tensor], max_norm: float, device: torch.device) -> float:
    """Returns the norm before clipping, which the device computes wherever the gradients lie."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    norm = torch.stack([torch.linalg.vector_norm(x.to(device)) for x in gradients]).norm()
    torch.nn.utils.clip_grads_with_norm_(weights, max_norm, norm)
    return float(norm)


def _sum_over_ranks(tensors: Iterable[Tensor]) -> None:
    """In place and through the host, so it takes no memory on the device."""
    for x in tensors if rank_and_world_size()[1] > 1 else ():
        dist.all_reduce(on_host := x.cpu(), group=_host_group(dist.group.WORLD))
        x.copy_(on_host)


@cache
def _host_group(world: dist.ProcessGroup) -> Any:
    """One for each process group that the program joins. NCCL cannot reduce on the host."""
    return dist.new_group(backend="gloo")
