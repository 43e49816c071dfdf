"""One DataModule for every task."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import Any, Generic, TypeVar

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lightning_tts.config.schema import Config
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.dataset import Shard, ShardDataset, no_collation
from lightning_tts.data.sampler import (
    ShardSpec,
    resolve_max_epochs,
    scoring_shards,
    training_shards,
)
from lightning_tts.errors import RunError, UserError
from lightning_tts.tasks import Utterance, make_task
from lightning_tts.text.symbols import Symbols

T = TypeVar("T")

_MAX_DEFAULT_WORKERS = 4
_OUTAGE_POLL_SECONDS = 0.5

# Lightning 2.6 wraps every loader with a torch class that is deprecated. No user can act on that.
warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")


class _Reiterable(Generic[T]):
    """Lightning takes this for neither a DataLoader nor something sized, so it adds no distributed
    sampler and keeps no position of its own in the data.
    """

    def __init__(self, make: Callable[[], Iterable[T]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[T]:
        return iter(self.make())


class SpeechDataModule(pl.LightningDataModule):
    """Dynamic duration batching. A batch is this rank's shard of one planned update.

    The whole run is one Lightning epoch that starts at `global_step` and ends at `max_steps`, so
    give the Trainer `max_steps`, an integer `val_check_interval`, and
    `check_val_every_n_epoch=None`.

    Args:
        config: From `load_config`. The corpus is read and checked at once.
    """

    def __init__(self, config: Config, *, corpus: PreparedCorpus | None = None) -> None:
        super().__init__()
        self.config = config
        self.corpus = corpus or prepare(make_task(config))
        if self.corpus.refusal:
            raise UserError(self.corpus.refusal)
        resolve_max_epochs(config, self.corpus.train)
        self.symbols = Symbols(self.corpus.symbols)
        self.worker_init: Callable[[int], None] | None = None
        self.is_stopping: Callable[[], bool] = lambda: False  # cuts validation short
        self.on_waiting: Callable[[], None] = lambda: None
        self.on_outage: Callable[[str], None] = _raise_outage

    def train_dataloader(self) -> Iterable[Shard]:
        def specs() -> Iterable[ShardSpec]:
            trainer = self._trainer()
            done = trainer.global_step
            last = trainer.max_steps if trainer.max_steps > 0 else self.config.trainer.max_steps
            place = trainer.global_rank, trainer.world_size
            endless = training_shards(
                self.corpus.train, self.config, *place, done, self._module().epoch_start
            )
            return islice(endless, max(last - done, 0))

        return self._load(specs)

    def val_dataloader(self) -> Iterable[Shard]:
        return self._load_for_scoring(self.corpus.dev)

    def test_dataloader(self) -> Iterable[Shard]:
        """All test sets together, or the validation set if there is none, as in `evaluate`."""
        return self._load_for_scoring(self.corpus.test or self.corpus.dev)

    def _load_for_scoring(self, utterances: list[Utterance]) -> Iterable[Shard]:
        trainer = self._trainer()
        specs = scoring_shards(utterances, self.config, trainer.global_rank, trainer.world_size)
        # An empty one first: Lightning skips the hooks, and so a collective, if there is no batch.
        first = [ShardSpec([], [])]
        return self._load(lambda: chain(first, takewhile(lambda _: not self.is_stopping(), specs)))

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """A shard may not fit: the module moves it one micro-batch at a time."""
        return batch

    def _trainer(self) -> pl.Trainer:
        assert self.trainer is not None
        return self.trainer

    def _load(self, specs: Callable[[], Iterable[ShardSpec]]) -> Iterable[Shard]:
        trainer, num_workers = self._trainer(), self.config.data.num_workers
        if num_workers is None:  # On a CPU, workers would only take cores from the model.
            spare = (os.cpu_count() or 1) // trainer.num_devices - 1
            on_gpu = trainer.strategy.root_device.type == "cuda"
            num_workers = min(max(spare, 1), _MAX_DEFAULT_WORKERS) if on_gpu else 0
        # The module's symbols, which in a loaded checkpoint may not be this corpus's.
        dataset = ShardDataset(
            self.config, make_task(self.config, self._module().symbols).make_example
        )
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=_Reiterable(specs),
            num_workers=num_workers,
            collate_fn=no_collation,
            worker_init_fn=self.worker_init,
            persistent_workers=num_workers > 0,
        )
        return _Reiterable(lambda: (self._wait_for_corpus(dataset, shard) for shard in loader))

    def _wait_for_corpus(self, dataset: ShardDataset, shard: Shard) -> Shard:
        """Lightning fetches one shard ahead, so a run can stop before the one that is lost."""
        if shard.outage and not self.is_stopping():
            self._module().report("outage", f"{shard.outage.folder} is away; waiting for it")
        seconds = self.config.supervisor.outage_seconds
        deadline = time.monotonic() + seconds
        while shard.outage and not self.is_stopping() and time.monotonic() < deadline:
            time.sleep(_OUTAGE_POLL_SECONDS)
            self.on_waiting()
            shard = dataset[shard.outage.spec]
        if shard.outage and not self.is_stopping():
            self.on_outage(f"{shard.outage.folder} has been away for {seconds:g} s")
        return shard

    def _module(self) -> Any:
        return self._trainer().lightning_module


def _raise_outage(cause: str) -> None:
    raise RunError(f"{cause}. Bring the corpus back, and resume from a checkpoint.")
