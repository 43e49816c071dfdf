"""The callback that fits a module into its memory limit before the first step."""

import math
from typing import TYPE_CHECKING, cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.seed import isolate_rng

from lightning_tts.config.units import format_bytes
from lightning_tts.errors import UserError
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.failures import is_out_of_memory
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.training.batch_sizing.invariance import check_batch_invariance
from lightning_tts.training.batch_sizing.limit_search import LimitSearch
from lightning_tts.training.datamodule import SpeechDataModule

if TYPE_CHECKING:
    from lightning_tts.training.module import SpeechModule


class MicroBatchFinder(pl.Callback):
    """Each rank searches by itself, with no collective. The module adds this callback."""

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        module, device = cast("SpeechModule", pl_module), trainer.strategy.root_device
        data = getattr(trainer, "datamodule", None)
        has_limits = math.isfinite(module.batcher.ceiling.plain)
        # Other devices have no meter, and rely on retries alone.
        if (
            has_limits
            or not isinstance(data, SpeechDataModule)
            or device.type not in ("cpu", "cuda")
        ):
            return
        budget = claim_memory(module.memory_limit, device, trainer.local_rank, trainer.num_devices)
        place_module(module, device, str(trainer.precision))
        with isolate_rng(False), torch.random.fork_rng([device] if device.type == "cuda" else []):
            if not module.task.is_batch_invariant:
                cause = check_batch_invariance(module.task, module.model, data.corpus.train)
                if cause and trainer.is_global_zero:
                    module.report("invariance", cause)
            limits = LimitSearch(module, data.corpus, trainer.world_size).find(budget)
        module.batcher = MicroBatcher(limits, module.report)
        module.budget_bytes = budget
        cause = (
            f"within {format_bytes(budget)}, a micro-batch may cost {limits.plain:.0f} padded "
            f"frames, or {limits.recomputed:.0f} with activations recomputed"
        )
        module.report("limit", cause, limit_bytes=budget)


def place_module(module: "SpeechModule", device: torch.device, precision: str) -> None:
    """Call after `claim_memory`, which must count the weights' room as free."""
    module.use_precision(precision)
    try:
        module.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        size = format_bytes(sum(weight.nbytes for weight in module.parameters()))
        raise UserError(
            f"the weights alone ({size}) do not fit on {device}. Close other programs that use "
            "it, raise memory.limit, or use --config small."
        ) from None
