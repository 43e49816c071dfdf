"""Forward and backward on one micro-batch, for training and for the trials before it."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_tts.data.examples import Example, collate
from lightning_tts.models.layers import same_graph, seed_torch
from lightning_tts.tasks import Task

Losses = dict[str, Tensor]


class MicroStep(NamedTuple):
    """It knows nothing of Lightning."""

    task: Task
    network: nn.Module
    device: torch.device
    autocast_type: torch.dtype | None = None

    @property
    def weights(self) -> list[nn.Parameter]:
        """Those that are trained."""
        return [weight for weight in self.network.parameters() if weight.requires_grad]

    def backpropagate(
        self, micro_batch: Sequence[Example], recompute: bool, scale: Tensor | float = 1.0
    ) -> Losses:
        """Add its gradient to the weights'. Returns the sum of each loss."""
        kind, dtype = self.device.type, self.autocast_type
        if micro_batch[0].part is not None:  # A part is the same anywhere, so its draws can be too.
            seed_torch(self.device, micro_batch[0].seed)
        # A network that is told to recompute also cuts its work up, which rounds differently.
        is_reproducible = self.task.config.trainer.reproducible
        with same_graph(recompute) if is_reproducible else nullcontext():
            # Uncached, or half-precision copies of all the weights would outlive the micro-batch.
            with torch.autocast(kind, dtype, enabled=dtype is not None, cache_enabled=False):
                batch = collate(micro_batch, self.device)
                losses = self.task.compute_losses(self.network, batch, recompute or is_reproducible)
            with torch.autocast(kind, enabled=False):
                (losses["loss"].sum() * scale).backward()
        return {name: values.detach().sum() for name, values in losses.items()}

    def clear_gradients(self) -> None:
        """To zeros, not to None: they stay resident, and stay views of DDP's buckets."""
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self.network.zero_grad(set_to_none=False)
