"""Lightning's batch-size finder, pointed at a yes-or-no question about a number of rows."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import repeat

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.tuner.tuning import Tuner


class _Trials(pl.LightningModule):
    """Stands in for the model, so that the search has no weights to save, move or restore."""

    def __init__(self, fits: Callable[[int], bool]) -> None:
        super().__init__()
        self.fits, self.rows = fits, 1
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def train_dataloader(self) -> Iterator[int]:
        return repeat(0)  # A loader with a length would end the search at that length.

    def training_step(self, batch: int) -> torch.Tensor:
        if not self.fits(self.rows):
            raise RuntimeError("CUDA out of memory.")  # the words that Lightning listens for
        return self.unused.sum()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters())


def run_lightning_finder(fits: Callable[[int], bool], start: int) -> None:
    """Try `start` rows, and bisect below it if that fails. `fits` keeps the result.

    Lightning's own answer is not used: it may be a size that was never tried.
    """
    with tempfile.TemporaryDirectory() as scratch:
        # The Tuner refuses DDP, so each rank searches on a Trainer of its own.
        trainer = pl.Trainer(
            accelerator="cpu", devices=1, plugins=[LightningEnvironment()], max_epochs=1,
            default_root_dir=scratch, barebones=True,
        )  # fmt: skip
        Tuner(trainer).scale_batch_size(
            _Trials(fits), mode="binsearch", batch_arg_name="rows", init_val=start,
            max_val=start + 1, steps_per_trial=1, max_trials=3,
        )  # fmt: skip
