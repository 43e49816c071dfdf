"""Runs Lightning's batch-size finder on a private Trainer, since its own callback refuses DDP."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy
from pytorch_lightning.tuner.tuning import Tuner


class _Trial(pl.LightningModule):
    """Its step is the real model's. It owns no weights, so the Tuner saves and restores none."""

    def __init__(self, step: Callable[[int], None]) -> None:
        super().__init__()
        self.step = step
        self.batch_size = 1
        self.automatic_optimization = False

    def train_dataloader(self) -> Iterator[int]:
        yield 0  # A loader with a length would end the search at that length.

    def training_step(self, batch: int) -> None:
        try:
            self.step(self.batch_size)
        except torch.OutOfMemoryError as error:
            # Lightning knows lack of memory only by a few messages.
            raise RuntimeError(f"CUDA out of memory: {error}") from None

    def configure_optimizers(self) -> None:
        return None


def tune_batch_size(step: Callable[[int], None], device: torch.device, largest: int) -> int:
    """Try `largest`, and bisect below it while `step(size)` runs out of memory. At least 1."""
    with ExitStack() as stack:
        # Lightning's messages would be about the private Trainer, which the user has not made.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=1,
            strategy=SingleDeviceStrategy(device),
            plugins=[LightningEnvironment()],
            max_epochs=1,
            barebones=True,
            default_root_dir=stack.enter_context(tempfile.TemporaryDirectory()),
        )
        found = Tuner(trainer).scale_batch_size(
            _Trial(step),
            mode="binsearch",
            init_val=largest,
            max_val=largest + 1,
            steps_per_trial=1,
            margin=0,
        )
    return min(found or 1, largest)  # It returns `max_val` without having tried it.
