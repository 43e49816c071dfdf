"""Fits a network into its memory limit before the first step."""

import math
from collections.abc import Callable
from typing import Any

import torch

from lightning_tts.config.units import format_bytes
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import UserError
from lightning_tts.launch.group import gather, rank_and_world_size
from lightning_tts.memory.budget import capped, free_and_total_bytes, spare_bytes
from lightning_tts.memory.failures import is_out_of_memory, release_memory
from lightning_tts.memory.micro_batches import Limits
from lightning_tts.memory.offload import PCIE_BYTES_PER_SECOND, host_weights, is_offloaded, offload
from lightning_tts.models.layers import seeded
from lightning_tts.registry import is_built_in
from lightning_tts.training.batch_sizing.invariance import why_alone
from lightning_tts.training.batch_sizing.limit_search import LimitSearch
from lightning_tts.training.batch_sizing.resident import measure_resident, only_optimizer
from lightning_tts.training.batch_sizing.trials import Trials
from lightning_tts.training.micro_step import MicroStep

_FIXED_POINT_COPIES = 2  # 64 bits for each weight of 32


class MicroBatchFinder(LimitSearch):
    """Moves the network to its device, and settles the task's `part_size`.

    When one utterance does not fit, it gives up DDP's copy of the gradients, and then offloads.
    Make it after `claim_memory`, which must count the weights' room as free.

    Args:
        optimizers: What `configure_optimizers` gives.
        num_averages: Copies of the weights that callbacks keep.
        local_ranks: Those that share this machine's memory. By default all.
        is_for_card: A CPU stands in for a card, in `plan`.
    """

    def __init__(
        self,
        step: MicroStep,
        corpus: PreparedCorpus,
        optimizers: Any,
        num_ranks: int,
        report: Callable[[str, str], None],
        num_averages: int = 0,
        local_ranks: int | None = None,
        is_for_card: bool = False,
    ) -> None:
        task, network, device, _ = step
        setting, is_reproducible = task.config.memory.offload, task.config.trainer.reproducible
        self._optimizer, self._local_ranks = only_optimizer(optimizers), local_ranks or num_ranks
        self._is_for_card = is_for_card or device.type == "cuda"
        self._copies = num_averages + _FIXED_POINT_COPIES * is_reproducible
        self._blocks = list(task.offloaded_blocks(network)) if setting != "false" else []
        if setting == "true" and not self._blocks:
            raise UserError(f"memory.offload=true: {type(task).__name__} has no blocks to offload.")
        self._alone = resident = measure_resident(network, self._optimizer, device, self._copies)
        if num_ranks > 1 and not is_reproducible:
            total = resident.total_bytes + sum(weight.nbytes for weight in step.weights)
            resident = resident._replace(total_bytes=total, has_ddp_copy=True)
        super().__init__(step, Trials(task, corpus), resident, num_ranks, report)
        try:
            is_too_large = self._can_offload and self._alone.total_bytes > spare_bytes(device)
            is_wanted = setting == "true" or is_too_large or is_offloaded(network)
            with capped(device, math.inf):  # If the limit is too low, `find` says by how much.
                self._offload() if is_wanted else network.to(device)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            on_device = set(network.parameters()) - host_weights(network, self._blocks)
            size = format_bytes(sum(weight.nbytes for weight in on_device))
            remedy = "set memory.offload=auto" if setting == "false" else "train a smaller model"
            raise UserError(
                f"the weights alone ({size}) do not fit on {device}. Close other programs that use "
                f"it, raise memory.limit, or {remedy}."
            ) from None
        if not is_built_in(type(task)):  # The tests check those.
            self._check_invariance()

    def find(self, budget_bytes: int) -> Limits:
        """Raises a `UserError` if even one utterance cannot fit."""
        limits = self.search(budget_bytes)
        if not limits and self.resident.has_ddp_copy:
            self.resident = self._alone
            limits = self.search(budget_bytes)
        if not limits and self._can_offload:
            self._offload()
        return limits or super().find(budget_bytes)

    @property
    def _can_offload(self) -> bool:
        return bool(self._blocks) and self._is_for_card and not is_offloaded(self.step.network)

    def _offload(self) -> None:
        _, network, device, _ = self.step
        on_host = host_weights(network, self._blocks)
        held = measure_resident(network, self._optimizer, device, self._copies, on_host)
        needed = (held.host_bytes - sum(x.nbytes for x in on_host if x.is_cpu)) * self._local_ranks
        if (missing := needed - free_and_total_bytes(torch.device("cpu"))[0]) > 0:
            raise UserError(
                f"the model does not fit on {device}, and keeping it on the host takes "
                f"{format_bytes(held.host_bytes * self._local_ranks)} there, which is "
                f"{format_bytes(missing)} more than is free. Free some, use fewer devices, or "
                "train fewer layers, as --config lora does."
            )
        offload(network, self._blocks, device)
        release_memory()
        if device.type == "cpu":  # Its meter sees no copy of a block's weights being made.
            largest = max(sum(x.nbytes for x in block.parameters()) for block in self._blocks)
            held = held._replace(total_bytes=held.total_bytes + largest)
        self.resident = held if self._is_for_card else self._alone
        weights, trained = (sum(x.nbytes for x in on_host if x.requires_grad or y) for y in (1, 0))
        state = held.host_bytes - weights - (1 + self._copies) * trained
        each, stepping = 2 * weights + trained, 4 * trained + 2 * state
        self.report(
            "offload",
            f"{format_bytes(held.host_bytes)} of weights, gradients and optimizer state are kept "
            f"on the host. A micro-batch moves {format_bytes(each)} and the optimizer's step "
            f"{format_bytes(stepping)}: an estimated {each / PCIE_BYTES_PER_SECOND:.2f} s and "
            f"{stepping / PCIE_BYTES_PER_SECOND:.2f} s over PCIe 3.",
        )

    def _check_invariance(self) -> None:
        with seeded(self.step.device, 0):
            causes = gather(why_alone(self.step, self.trials))
        if cause := next(filter(None, causes), None):
            self.step.task.part_size = 1
            if rank_and_world_size()[0] == 0:
                remedy = "Mask the padding, and they can share a batch, which is faster"
                self.report("invariance", f"{cause}, so each utterance is run alone. {remedy}.")
