"""The LightningModules: one update, for any task.

`training_step` runs backward itself, one micro-batch at a time, and returns the update's loss as a
tensor whose gradient is zero. DDP arms its reducer only after `training_step` returns, so
Lightning's own backward is the update's one gradient reduction, and a rank may fail and retry as
often as it needs without another waiting in the wrong collective.
"""

import dataclasses
import math
import textwrap
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor

from lightning_tts.config.schema import Config
from lightning_tts.data.dataset import Shard
from lightning_tts.data.examples import Example
from lightning_tts.data.sampler import EpochStart
from lightning_tts.errors import RunError, UserError, warn
from lightning_tts.export.transfer import start_from
from lightning_tts.files import digest
from lightning_tts.launch.group import gather
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.model_files.weights import OWN_KEY
from lightning_tts.models.layers import has_finite_weights, seeded
from lightning_tts.optim.optimizers import learning_rate, make_optimizer
from lightning_tts.runs.checkpoints import CHECKPOINT_FORMAT_VERSION, read_checkpoint
from lightning_tts.runs.logs import EventLog
from lightning_tts.saved_models.folder import (
    SavedModel,
    require_finite,
    save_model,
    task_of_checkpoint,
)
from lightning_tts.tasks import CTCTask, Tacotron2Task, Task, make_task
from lightning_tts.tasks.base import Metrics, Record
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.batch_sizing.finder import MicroBatchFinder

_AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class SpeechModule(pl.LightningModule):
    """Trains the network of `config`'s task, on a `SpeechDataModule`.

    Args:
        config: From `load_config`.
        symbols: The DataModule's `symbols`.
        resuming: A checkpoint will give the weights, so `model.init_from` is not read.
    """

    task_type: ClassVar[type[Task]] = Task

    def __init__(self, config: Config, symbols: Symbols, *, resuming: bool = False) -> None:
        super().__init__()
        self.config = config
        self.symbols = symbols
        self.task = make_task(config, symbols)
        if not isinstance(self.task, self.task_type):
            raise UserError(
                f"{type(self).__name__} cannot train a {self.task.settings.display_name}."
            )
        self.origin = ""  # a sentence on `model.init_from`
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = self.task.build_network()
            if config.model.init_from and not resuming:
                source = Path(config.model.init_from)
                self.origin = start_from(source, SavedModel(self.task, self.model))
        self.batcher = MicroBatcher(Limits(efficient_rows=self.task.efficient_rows), self.report)
        self.memory_limit = config.memory.limit
        self.budget_bytes = 0  # what the finder has made of that
        self.autocast_type: torch.dtype | None = None
        self.events: EventLog | None = None
        self.step = 0  # the update in hand
        self.epoch_start = EpochStart()  # of that update
        self.last_update: Metrics = {}
        self.last_records: list[Record] = []  # of the last validation or test
        self.last_metrics: Metrics = {}
        self._peak_rates: list[float] = []
        self._skipped_in_a_row = 0
        self._named_unusable: set[str] = set()

    # Setting up

    def configure_callbacks(self) -> list[pl.Callback]:
        return [MicroBatchFinder()]

    def setup(self, stage: str) -> None:
        self.use_precision(str(self.trainer.precision))
        if self.trainer.accumulate_grad_batches != 1:
            raise UserError("accumulate_grad_batches must be 1: raise data.max_duration instead.")

    def use_precision(self, name: str) -> None:
        self.autocast_type = _AUTOCAST_TYPES.get(name)

    def configure_optimizers(self) -> Any:
        """An override may give parameter groups. The schedule scales each group's own rate."""
        in_bf16 = self.autocast_type == torch.bfloat16
        return make_optimizer(self.model, self.config.optim, self.task.rate_factor, in_bf16)

    def on_fit_start(self) -> None:
        # Now, since restoring a checkpoint overwrites each rate with the one of its step.
        self._peak_rates = [group["lr"] for group in self.trainer.optimizers[0].param_groups]

    def on_train_start(self) -> None:
        require_finite(self.model, self.trainer.ckpt_path or "the model")
        self._set_rates()

    def on_train_batch_end(self, *_: Any) -> None:
        self._set_rates()  # ahead of the next update, where `LearningRateMonitor` reads them

    def _set_rates(self) -> None:
        if self.trainer.lr_scheduler_configs:
            return  # A subclass has brought its own schedule.
        groups = self.trainer.optimizers[0].param_groups
        self._peak_rates += [group["lr"] for group in groups[len(self._peak_rates) :]]
        for group, peak in zip(groups, self._peak_rates, strict=True):
            group["lr"] = learning_rate(peak, self.config.optim, self.global_step + 1)

    # The update

    def training_step(self, shard: Shard, batch_idx: int) -> Tensor:
        assert shard.update is not None
        if shard.outage:  # Only at the first update: later, the run has stopped before this one.
            raise RunError(
                f"{shard.outage.folder} is away. Bring it back, and run the command again."
            )
        update = self._update = shard.update
        self.step, self.epoch_start = update.step, update.epoch_start
        scheduled = self.task.set_step(self.model, update.step)
        self._report_unusable(shard)
        divisor, scaler = self.task.loss_divisor(update.utterances), self._scaler()
        # DDP averages over the ranks, and the sum is wanted.
        scale = torch.tensor(self.trainer.world_size / divisor, device=self.device)
        work = partial(self.backpropagate, scale=scaler.scale(scale) if scaler else scale)
        sums = self.batcher.run(shard.examples, work, begin=self._begin_attempt)
        self.batcher.count_update()

        by_rank = gather([{name: x.item() for name, x in part.items()} for part in sums])
        totals: Counter[str] = Counter(loss=0)
        for part in (part for parts in by_rank for part in parts):
            totals.update(part)
        self._losses = {name: total / divisor for name, total in totals.items()}
        self.last_update = {
            "step": update.step,
            "epoch": update.epoch_start.epoch,
            "split": "train",
            **self._losses,
            "utterances": len(update.utterances),
            "audio_seconds": round(update.audio_seconds, 3),
            "update_id": digest(sorted(u.id for u in update.utterances)),
            "micro_batches": max(map(len, by_rank)),
            **scheduled,
        }
        loss = torch.tensor(self._losses["loss"], device=self.device, requires_grad=True)
        if self.trainer.world_size == 1:
            return loss
        return loss + 0 * torch.stack([weight.sum() for weight in self._weights()]).sum()

    def backpropagate(
        self, micro_batch: list[Example], recompute: bool, scale: Tensor | float = 1.0
    ) -> dict[str, Tensor]:
        """Add one micro-batch's gradient. Returns the sum of each loss."""
        kind, dtype = self.device.type, self.autocast_type
        # Uncached, or half-precision copies of all the weights would outlive the micro-batch.
        with torch.autocast(kind, dtype, enabled=dtype is not None, cache_enabled=False):
            batch = self.task.collate(micro_batch, self.device)
            losses = self.task.compute_losses(self.model, batch, recompute)
        with torch.autocast(kind, enabled=False):
            (losses["loss"].sum() * scale).backward()
        return {name: values.detach().sum() for name, values in losses.items()}

    def clear_gradients(self) -> None:
        """To zeros, not to None: they stay resident, and stay views of DDP's buckets."""
        for weight in self._weights():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self.model.zero_grad(set_to_none=False)

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        """Lightning calls this after `training_step`, when the gradients are already there."""

    def on_validation_model_zero_grad(self) -> None:
        """See `clear_gradients`."""

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradient, or skip the update. Every rank sees the same values."""
        scaler = self._scaler()
        if scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer.
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights(), self.config.optim.clip_norm))
        self.last_update |= {"grad_norm": norm, "learning_rate": optimizer.param_groups[0]["lr"]}
        logged = self._losses | {"grad_norm": norm}
        self.log_dict({f"train/{name}": value for name, value in logged.items()}, batch_size=1)
        # An overflow in fp16 is routine: the scaler skips the step and lowers its scale.
        is_finite = math.isfinite(norm) or (scaler is not None and scaler.get_scale() > 1)
        if not self.last_update["micro_batches"]:
            self._skip_update("none of its audio could be read")
        elif not (math.isfinite(self.last_update["loss"]) and is_finite):
            self._skip_update("its loss or gradient is not finite")
        else:
            self._skipped_in_a_row = 0

    def _skip_update(self, why: str) -> None:
        self.model.zero_grad(set_to_none=True)  # The optimizer leaves such weights alone.
        self.last_update["skipped"] = True
        self._skipped_in_a_row += 1
        if self.global_rank == 0:
            ids = [utterance.id for utterance in self._update.utterances]
            self.report("skip", f"update skipped: {why}. It held {', '.join(ids)}", utterances=ids)
        self.trainer.strategy.barrier()  # so that the report is written before any rank gives up
        if self._skipped_in_a_row >= self.config.trainer.max_skipped_in_a_row:
            raise RunError(
                f"{self._skipped_in_a_row} updates in a row were skipped, the last because {why}. "
                "Check the corpus with `lightning-tts check`; if it is sound, set "
                "trainer.precision=32, or start again with a lower optim.learning_rate."
            )

    # Validation and testing

    def on_validation_epoch_start(self) -> None:
        self.last_records = []
        self.task.set_step(self.model, self.step)

    def validation_step(self, shard: Shard, batch_idx: int) -> None:
        self._report_unusable(shard)
        work = partial(self.task.score_examples, self.model)
        self.last_records += self.batcher.run_flat(shard.examples, work, self._seed_dropout)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("dev")
        if self.last_metrics and self.global_rank == 0 and not self.trainer.sanity_checking:
            if self.task.monitor not in self.last_metrics:
                raise UserError(
                    f"the task's monitor must be one of {', '.join(self.last_metrics)}."
                )
            if warning := self.task.validation_warning(self.last_metrics, self.step):
                self.report(*warning)

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def _log_metrics(self, split: str) -> None:
        records = [record for part in gather(self.last_records) for record in part]
        self.last_records = sorted(records, key=lambda record: record["id"])
        self.last_metrics = self.task.aggregate(self.last_records) if records else {}
        logged = {f"{split}/{name}": float(value) for name, value in self.last_metrics.items()}
        self.log_dict(logged, batch_size=1, sync_dist=True)

    def gives_finite_loss(self, example: Example) -> bool:
        """Weights that have diverged may still be finite themselves."""
        modes = {layer: layer.training for layer in self.model.modules()}
        with seeded(self.device, 0):
            work = partial(self.task.score_examples, self.model.eval())
            (record,) = self.batcher.run_flat([example], work)
        for layer, was_training in modes.items():
            layer.training = was_training
        return math.isfinite(record["loss"]) and has_finite_weights(self.model)

    # Storing and reporting

    def export(self, folder: str | Path) -> None:
        """Save the model in `folder`, for `Voice`, `Recognizer` and the commands."""
        save_model(Path(folder), SavedModel(self.task, self.model, self.step))

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As Lightning's. The config and the symbols come from the file, unless they are given."""
        if "config" not in kwargs or "symbols" not in kwargs:
            task = task_of_checkpoint(read_checkpoint(Path(checkpoint_path)), checkpoint_path)
            kwargs = {"config": task.config, "symbols": task.symbols, "resuming": True} | kwargs
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.step = checkpoint["global_step"]
        self.epoch_start = EpochStart(*checkpoint.get(OWN_KEY, {}).get("epoch_start", ()))
        self.task.set_step(self.model, self.step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[OWN_KEY] = {
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "symbols": self.symbols.names,
            "epoch_start": list(self.epoch_start),
        }

    def report(self, event: str, cause: str, **more: Any) -> None:
        """Record an event in the run folder, if there is one, and warn of it."""
        rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        if self.events:
            self.events.record(event, self.step, rank, cause, **more)
        if event != "limit":
            warn(f"step {self.step}, rank {rank}: {textwrap.shorten(cause, 600)}")

    def _report_unusable(self, shard: Shard) -> None:
        for name in sorted(shard.unusable.keys() - self._named_unusable):
            self._named_unusable.add(name)
            self.report(
                "skip", f"going on without {name}: {shard.unusable[name]}", utterances=[name]
            )

    def _begin_attempt(self) -> None:
        self.clear_gradients()
        self._seed_dropout()

    def _seed_dropout(self) -> None:
        seed = int(digest([self.config.seed, self.step, self.global_rank]), 16)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _weights(self) -> list[torch.nn.Parameter]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def _scaler(self) -> Any:
        return getattr(self.trainer.precision_plugin, "scaler", None)


class Tacotron2Module(SpeechModule):
    """Trains a voice."""

    task_type = Tacotron2Task


class CTCModule(SpeechModule):
    """Trains a recogniser."""

    task_type = CTCTask


def make_module(config: Config, symbols: Symbols, *, resuming: bool = False) -> SpeechModule:
    task = make_task(config, symbols)
    kinds = (Tacotron2Module, CTCModule, SpeechModule)
    kind = next(kind for kind in kinds if isinstance(task, kind.task_type))
    return kind(config, symbols, resuming=resuming)
