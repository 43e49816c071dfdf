"""One DataModule for every task."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lightning_tts.config.loading import drop_sample_settings
from lightning_tts.config.schema import Config
from lightning_tts.corpora.preparation.prepare import prepare, prepare_cuts
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.dataset import Shard, ShardDataset, no_collation
from lightning_tts.data.examples import collate
from lightning_tts.data.sampler import (
    FIRST_EPOCH,
    DurationSampler,
    Sharding,
    ShardSpec,
    make_sampler,
    resolve_max_epochs,
    resolve_part_seconds,
)
from lightning_tts.errors import RunError, UserError, warn, warn_once
from lightning_tts.launch.group import rank_and_world_size
from lightning_tts.models.batch import Batch
from lightning_tts.tasks import Task, Utterance, make_task
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.loaders import Epochs, Reiterable, Sized

_MAX_DEFAULT_WORKERS = 4
_OUTAGE_POLL_SECONDS = 0.5

# Lightning 2.6 wraps every loader with a torch class that is deprecated. No user can act on that.
warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")


class SpeechDataModule(pl.LightningDataModule):
    """Dynamic duration batching, for any LightningModule or for none.

    An item of its loaders is this rank's share of one planned update, as a `Batch`. A
    `SpeechModule` gets it unpadded, to split it as memory requires.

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
        self.known_epoch = FIRST_EPOCH  # spares planning those before it, on resuming
        self.worker_init: Callable[[int], None] | None = None
        self.is_stopping: Callable[[], bool] = lambda: False  # cuts validation short
        self.on_waiting: Callable[[], None] = lambda: None
        self.on_outage: Callable[[str], None] = _raise_outage

    @classmethod
    def from_cuts(
        cls, config: Config, train: Any, dev: Any = None, test: Any = None
    ) -> "SpeechDataModule":
        """From lhotse `CutSet`s, in place of `data.root`. A task sees their custom fields."""
        drop_sample_settings(config)
        return cls(config, corpus=prepare_cuts(make_task(config), train, dev, test))

    @cached_property
    def sampler(self) -> DurationSampler:
        return make_sampler(self.corpus.train, self.config)

    def train_dataloader(self) -> Iterable[Any]:
        def stream(done: int) -> Iterator[Shard]:
            known = self.known_epoch if self.known_epoch.step <= done + 1 else FIRST_EPOCH
            last = self.trainer.max_steps if self.trainer and self._speech_module else -1
            updates = islice(
                self.sampler.updates(done, known), max(last - done, 0) if last >= 0 else None
            )
            sharding = self._sharding
            return self._load(
                lambda: (sharding.training_shard(x, self.corpus.train) for x in updates)
            )()

        def count_done() -> int | None:
            trainer = self._running_trainer
            return trainer.fit_loop.total_batch_idx + 1 if trainer else None

        return Epochs(stream, count_done, self._present)

    def val_dataloader(self) -> Iterable[Any]:
        return self._load_for_scoring(self.corpus.dev)

    def test_dataloader(self) -> Iterable[Any]:
        """All test sets together, or the validation set if there is none, as in `evaluate`."""
        return self._load_for_scoring(self.corpus.test or self.corpus.dev)

    predict_dataloader = test_dataloader

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """A whole shard may not fit, so a `SpeechModule` moves it one micro-batch at a time."""
        return batch.to(device) if isinstance(batch, Batch) else batch

    @property
    def _running_trainer(self) -> pl.Trainer | None:
        return self.trainer if self.trainer and self.trainer.state.status == "running" else None

    @property
    def _speech_module(self) -> Any:
        """The `SpeechModule` that is being served, if it is one."""
        module = trainer.lightning_module if (trainer := self._running_trainer) else None
        return module if isinstance(getattr(module, "task", None), Task) else None

    @property
    def _task(self) -> Task:
        """The module's, whose symbols in a loaded checkpoint may not be this corpus's."""
        module = self._speech_module
        return module.task if module else make_task(self.config, self.symbols)

    @property
    def _sharding(self) -> Sharding:
        seconds = resolve_part_seconds(self.config, self.corpus.train)
        # Other modules cannot take a step on nothing, so there an idle rank repeats an utterance.
        return Sharding(
            *rank_and_world_size(), self._task.part_size, not self._speech_module, seconds
        )

    def _load_for_scoring(self, utterances: list[Utterance]) -> Iterable[Any]:
        specs = self._sharding.scoring_shards(utterances, self.config)
        nothing = ShardSpec([], [])
        if self._speech_module:  # With no batch, Lightning would skip the hooks that save the run.
            specs = specs or [nothing]
        load = self._load(lambda: (nothing if self.is_stopping() else spec for spec in specs))
        return Sized(lambda: map(self._present, load()), len(specs))

    def _load(self, specs: Callable[[], Iterable[ShardSpec]]) -> Callable[[], Iterator[Shard]]:
        num_workers = self.config.data.num_workers
        # On a CPU, workers would only take cores from the model.
        if (
            num_workers is None
            and self.trainer
            and self.trainer.strategy.root_device.type == "cuda"
        ):
            spare = (os.cpu_count() or 1) // self.trainer.num_devices - 1
            num_workers = min(max(spare, 1), _MAX_DEFAULT_WORKERS)
        dataset = ShardDataset(self.config, self._task.make_example)
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=Reiterable(specs),
            num_workers=num_workers or 0,
            collate_fn=no_collation,
            worker_init_fn=self.worker_init,
            persistent_workers=bool(num_workers),
        )
        return lambda: (self._wait_for_corpus(dataset, shard) for shard in loader)

    def _present(self, shard: Shard) -> Shard | Batch:
        if self._speech_module:
            return shard
        for name, cause in shard.unusable.items():
            warn_once(f"going on without {name}: {cause}")
        if not shard.examples:
            raise RunError("none of a batch's audio could be read. Mend the files named above.")
        return collate(shard.examples)

    def _wait_for_corpus(self, dataset: ShardDataset, shard: Shard) -> Shard:
        """Lightning fetches one shard ahead, so a run can stop before the one that is lost."""
        if shard.outage and not self.is_stopping():
            cause = f"{shard.outage.folder} is away; waiting for it"
            self._speech_module.report("outage", cause) if self._speech_module else warn(cause)
        seconds = self.config.supervisor.outage_seconds
        deadline = time.monotonic() + seconds
        while shard.outage and not self.is_stopping() and time.monotonic() < deadline:
            time.sleep(_OUTAGE_POLL_SECONDS)
            self.on_waiting()
            shard = dataset[shard.outage.spec]
        if shard.outage and not self.is_stopping():
            self.on_outage(f"{shard.outage.folder} has been away for {seconds:g} s")
        return shard


def _raise_outage(cause: str) -> None:
    raise RunError(f"{cause}. Bring the corpus back, and resume from a checkpoint.")
