"""One DataModule for both models."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lightning_tts.config.schema import Config
from lightning_tts.data.prepare import prepare
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.data.shares import (
    Assignment,
    Share,
    ShareLoader,
    as_it_is,
    scoring_assignments,
    training_assignments,
)
from lightning_tts.errors import UserError
from lightning_tts.text.symbols import Symbols

_MOST_DEFAULT_WORKERS = 4

# Lightning 2.6 wraps every loader with a torch class that is deprecated. No user can act on that.
warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")


class _Shares:
    """An iterable of loaded shares.

    Lightning takes it for neither a DataLoader nor something sized, so it adds no distributed
    sampler and keeps no count of its own of where the data stands.
    """

    def __init__(self, loader: DataLoader[Share]) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[Share]:
        return iter(self.loader)


class _Assignments:
    def __init__(self, make: Callable[[], Iterable[Assignment]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[Assignment]:
        return iter(self.make())


class SpeechDataModule(pl.LightningDataModule):
    """Dynamic duration batching. A batch is this rank's share of one planned update.

    The whole run is one Lightning epoch that starts at `global_step` and ends at `max_steps`, so
    give the Trainer `max_steps`, an integer `val_check_interval`, and
    `check_val_every_n_epoch=None`.
    """

    def __init__(self, config: Config, *, corpus: PreparedCorpus | None = None) -> None:
        super().__init__()
        self.config, self.corpus = config, corpus or prepare(config)
        if self.corpus.refusal:
            raise UserError(self.corpus.refusal)
        self.symbols = Symbols(self.corpus.symbols)
        self.worker_init: Callable[[int], None] | None = None
        self.cut_validation_short: Callable[[], bool] = lambda: False

    def train_dataloader(self) -> Iterable[Share]:
        def assignments() -> Iterable[Assignment]:
            trainer = self._trainer()
            done = trainer.global_step
            last = trainer.max_steps if trainer.max_steps > 0 else self.config.trainer.max_steps
            place = trainer.global_rank, trainer.world_size
            endless = training_assignments(self.corpus.train, self.config, *place, after_step=done)
            return islice(endless, max(last - done, 0))

        return self._load(assignments)

    def val_dataloader(self) -> Iterable[Share]:
        place = self._trainer().global_rank, self._trainer().world_size
        assignments = scoring_assignments(self.corpus.dev, self.config, *place)
        # An empty one first: Lightning skips the hooks, and so a collective, if there is no batch.
        empty = Assignment(None, [], [])
        return self._load(
            lambda: chain(
                [empty], takewhile(lambda _: not self.cut_validation_short(), assignments)
            )
        )

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """A share may not fit: the module moves it one micro-batch at a time."""
        return batch

    def _trainer(self) -> pl.Trainer:
        assert self.trainer is not None
        return self.trainer

    def _load(self, assignments: Callable[[], Iterable[Assignment]]) -> _Shares:
        trainer, num_workers = self._trainer(), self.config.data.num_workers
        if num_workers is None:  # On a CPU, workers would only take cores from the model.
            spare = (os.cpu_count() or 1) // trainer.num_devices - 1
            on_gpu = trainer.strategy.root_device.type == "cuda"
            num_workers = min(max(spare, 1), _MOST_DEFAULT_WORKERS) if on_gpu else 0
        loader = DataLoader(
            ShareLoader(self.config, self.symbols), batch_size=None,
            sampler=_Assignments(assignments), num_workers=num_workers, collate_fn=as_it_is,
            worker_init_fn=self.worker_init, persistent_workers=num_workers > 0,
        )  # fmt: skip
        return _Shares(loader)
