"""The LightningModule: one update, for any task.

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
from pytorch_lightning.callbacks import BatchSizeFinder, WeightAveraging
from torch import Tensor

from lightning_tts.config.pretrained import config_of
from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes
from lightning_tts.data.dataset import Shard
from lightning_tts.data.examples import Example, collate
from lightning_tts.data.sampler import EpochStart
from lightning_tts.devices import AUTOCAST_TYPES, require_working_card
from lightning_tts.errors import RunError, UserError, warn
from lightning_tts.files import digest
from lightning_tts.launch.group import gather, rank_and_world_size
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.memory.offload import is_offloaded, step_host_weights
from lightning_tts.model_files.checkpoint import (
    CHECKPOINT_FORMAT_VERSION,
    describe_checkpoint,
    read_checkpoint,
)
from lightning_tts.model_files.description import OWN_KEY
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import kept_modes, seed_torch, seeded
from lightning_tts.optim.muon import Muon
from lightning_tts.optim.optimizers import learning_rate, make_optimizer
from lightning_tts.registry import is_built_in
from lightning_tts.runs.logs import EventLog
from lightning_tts.saved_models.folder import are_finite, require_finite, save_model
from lightning_tts.tasks import Task, make_task
from lightning_tts.tasks.base import Metrics, Record
from lightning_tts.tasks.records import score_examples
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.batch_sizing.finder import MicroBatchFinder
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.gradients import FixedPointSum, GradientSum, clip_gradients
from lightning_tts.training.micro_step import Losses, MicroStep
from lightning_tts.training.position import set_position
from lightning_tts.training.strategies import SpeechDDPStrategy


class SpeechModule(pl.LightningModule):
    """Trains the network of `config`'s task, on a `SpeechDataModule`.

    Args:
        config: From `load_config`. It is also the module's `hparams`.
        symbols: The DataModule's `symbols`.
        resuming: A checkpoint will give the weights, so `model.init_from` is not read.

    Attributes:
        model: The task's network.
        batch_size: The `Tuner`'s cap on a micro-batch's rows, or 0. It changes no update.
    """

    task_type: ClassVar[type[Task]] = Task

    def __init__(self, config: Config, symbols: Symbols, *, resuming: bool = False) -> None:
        super().__init__()
        self.save_hyperparameters(dataclasses.asdict(config))
        self.config = config
        self.symbols = symbols
        self.task = make_task(config, symbols)
        if not isinstance(self.task, self.task_type):
            kind = self.task.settings.display_name
            raise UserError(f"{type(self).__name__} cannot train a {kind}.")
        with seeded(torch.device("cpu"), config.seed):
            self.model = self.task.build_network()
            if config.model.init_from and not resuming:
                self.task.load_pretrained(self.model, config.model.init_from)
        self.batcher = MicroBatcher(report=self.report)
        self.batch_size = 0
        self.uses_ddp = True  # Otherwise, on several devices, the module sums the gradients.
        self.memory_limit = config.memory.limit
        self.budget_bytes = 0  # what `setup` has made of that
        self.autocast_type: torch.dtype | None = None
        self.events: EventLog | None = None
        self.epoch_start = EpochStart()  # of the update in hand
        self.last_update: Metrics = {}
        self.last_records: list[Record] = []  # of the last validation or test
        self.last_metrics: Metrics = {}
        self.unreadable_seconds: dict[str, float] = {}  # by the id of a training utterance
        self._peak_rates: list[float] = []
        self._skipped_in_a_row = 0
        self._named_unusable: set[str] = set()
        self._max_tuned_rows = math.inf
        self._optimizer_state: dict[str, Any] | None = None
        self._has_outer_layers_by_name = False

    @property
    def micro_step(self) -> MicroStep:
        return MicroStep(self.task, self.model, self.device, self.autocast_type)

    @property
    def learning_rate(self) -> float:
        """`optim.learning_rate`, under the name by which the `Tuner` sets it."""
        return self.config.optim.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.config.optim.learning_rate = self.hparams["optim"]["learning_rate"] = float(rate)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The network's."""
        return self.model(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """An offloaded network stays as it lies."""
        network = self.model
        self.model = torch.nn.Identity() if is_offloaded(network) else network
        try:
            return super().to(*args, **kwargs)
        finally:
            self.model = network

    def predict(self, batch: Batch) -> list[Any]:
        """What `trainer.predict` gives for each row: by default the task's scores."""
        scores = self.task.score(self.model, batch, False)
        return [{name: x[row] for name, x in scores.items()} for row in range(len(batch.ids))]

    # Setting up

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        self.autocast_type = AUTOCAST_TYPES.get(str(trainer.precision))
        data = getattr(trainer, "datamodule", None)
        if trainer.accumulate_grad_batches != 1:
            raise UserError("accumulate_grad_batches must be 1: raise data.max_duration instead.")
        if not self.automatic_optimization:
            raise UserError(
                "a SpeechModule cannot use manual optimisation, since it runs backward itself. "
                "Train a plain LightningModule on the SpeechDataModule instead."
            )
        if not isinstance(data, SpeechDataModule):
            raise UserError(f"{type(self).__name__} needs datamodule=SpeechDataModule(config).")
        # Other devices have no meter, and rely on retries alone.
        if not self.budget_bytes and trainer.strategy.root_device.type in ("cpu", "cuda"):
            with kept_modes(self.model):
                if not self.model.training:  # cuDNN's RNNs have no backward in eval mode.
                    self.model.train()
                self._find_limits(data)

    def _find_limits(self, data: SpeechDataModule) -> None:
        trainer: Any = self.trainer
        device = trainer.strategy.root_device
        require_working_card(device)
        budget = claim_memory(self.memory_limit, device, trainer.local_rank, trainer.num_devices)
        search = MicroBatchFinder(
            self.micro_step._replace(device=device),
            data.corpus,
            self.configure_optimizers(),
            trainer.world_size,
            self.report,
            sum(isinstance(callback, WeightAveraging) for callback in trainer.callbacks),
            trainer.num_devices,
        )
        limits = search.find(budget)
        self.uses_ddp = all(gather(search.resident.has_ddp_copy and not is_offloaded(self.model)))
        if trainer.world_size > 1 and not (
            self.uses_ddp or isinstance(trainer.strategy, SpeechDDPStrategy)
        ):
            raise UserError(
                "a run that is reproducible, offloaded or too large for DDP's buckets sums its "
                "gradients itself, which Lightning's own DDP rules out. Use train_recipe."
            )
        self.batcher, self.budget_bytes = MicroBatcher(limits, self.report), budget
        if any(isinstance(callback, BatchSizeFinder) for callback in trainer.callbacks):
            rows = min(limits.max_recomputed_frames / search.row_cost, len(data.corpus.train))
            self._max_tuned_rows = max(rows, 1)
        cause = (
            f"within {format_bytes(budget)}, a micro-batch may cost {limits.max_frames:.0f} padded "
            f"frames, or {limits.max_recomputed_frames:.0f} with activations recomputed"
        )
        self.report("limit", cause, limit_bytes=budget)

    def configure_optimizers(self) -> Any:
        """The task's. An override may give parameter groups, each with its own peak rate."""
        if self._has_outer_layers_by_name and not is_built_in(type(self.task)):
            names = "embedding", "head", "frames"
            outer = [layer for name, layer in self.model.named_modules() if name.endswith(names)]
            optimizer = make_optimizer(self.model, self.config.optim, outer)
        else:
            optimizer = self.task.configure_optimizer(self.model)
        if isinstance(optimizer, Muon):
            optimizer.in_bf16 = self.autocast_type == torch.bfloat16
        return optimizer

    def on_fit_start(self) -> None:
        # Now, since restoring a checkpoint overwrites each rate with the one of its step.
        self._peak_rates = [group["lr"] for group in self.trainer.optimizers[0].param_groups]

    def on_train_start(self) -> None:
        require_finite(self.model.state_dict(), self.trainer.ckpt_path or "the model")
        if self._optimizer_state:
            self.trainer.optimizers[0].load_state_dict(self._optimizer_state)
            self._optimizer_state = None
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
        # The Tuner, which sets the callbacks aside while it works, waits for this error.
        if self.batch_size > self._max_tuned_rows and not getattr(self.trainer, "callbacks", 0):
            raise RuntimeError("CUDA out of memory. That many of the longest rows would not fit.")
        self.batcher.cap_rows(self.batch_size or math.inf)
        update = self._update = shard.update
        self.task.step, self.epoch_start = update.step, update.epoch_start
        scheduled = self.task.follow_schedule(self.model)
        self._report_unusable(shard)
        divisor = self.task.loss_divisor(update.utterances)
        sums = self._accumulate_gradients(shard.examples, divisor)

        own = [dict(zip(x, torch.stack(list(x.values())).tolist(), strict=True)) for x in sums]
        by_rank, unusable = zip(*gather((own, set(shard.unusable))), strict=True)
        self.unreadable_seconds |= {
            u.id: u.duration for u in update.utterances if any(u.id in ids for ids in unusable)
        }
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
        loss = torch.full((), self._losses["loss"], device=self.device, requires_grad=True)
        if self.trainer.world_size == 1 or not self.uses_ddp:
            return loss
        return loss + 0 * torch.stack([weight.sum() for weight in self.micro_step.weights]).sum()

    def _accumulate_gradients(self, examples: list[Example], divisor: float) -> list[Losses]:
        scaler = self._scaler()
        # DDP averages over the ranks, and the sum is wanted.
        weight = (self.trainer.world_size if self.uses_ddp else 1) / divisor
        scale = torch.full((), weight, device=self.device)  # `torch.tensor` would wait for a GPU.
        total = GradientSum(self.micro_step, scaler.scale(scale) if scaler else scale)
        if self.config.trainer.reproducible:
            loss_scale = scaler.get_scale() if scaler else 1.0
            total = FixedPointSum(total.step, total.scale, len(self._update.utterances), loss_scale)
        sums = self.batcher.run(examples, total.add, partial(total.clear, self._dropout_seed))
        self.batcher.count_update()
        if not self.uses_ddp:
            total.reduce()
        return sums

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        """Lightning calls this after `training_step`, when the gradients are already there."""

    def on_validation_model_zero_grad(self) -> None:
        """See `MicroStep.clear_gradients`."""

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradient, or skip the update. Every rank sees the same values."""
        scaler = self._scaler()
        if scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer.
        weights, max_norm = self.micro_step.weights, self.config.optim.clip_norm
        if self.config.trainer.reproducible:
            norm = clip_gradients(weights, max_norm, self.device)
        else:  # with a few kernels for all weights
            norm = float(torch.nn.utils.clip_grad_norm_(weights, max_norm))
        self.last_update |= {"grad_norm": norm, "learning_rate": optimizer.param_groups[0]["lr"]}
        names = *self._losses, "grad_norm", "learning_rate"
        self._log("train", {name: self.last_update[name] for name in names})
        # An overflow in fp16 is routine: the scaler skips the step and lowers its scale.
        is_finite = math.isfinite(norm) or (scaler is not None and scaler.get_scale() > 1)
        if not self.last_update["micro_batches"]:
            self._skip_update("none of its audio could be read")
        elif not (math.isfinite(self.last_update["loss"]) and is_finite):
            self._skip_update("its loss or gradient is not finite")
        elif math.isfinite(norm):
            self._skipped_in_a_row = 0
            if is_offloaded(self.model) and self.device.type == "cuda":
                step_host_weights(optimizer, self.device)
        else:
            self._report_overflow(scaler.get_scale())

    def _report_overflow(self, scale: float) -> None:
        """The scale is halved each time, and at 1 an overflow counts as a skipped update."""
        self.last_update["overflow"] = True
        if self.global_rank == 0:
            self.report("overflow", f"fp16 overflowed at a loss scale of {scale:g}; update dropped")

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
        self.task.follow_schedule(self.model)

    def validation_step(self, shard: Shard, batch_idx: int) -> None:
        self._report_unusable(shard)
        seed_torch(self.device, self._dropout_seed)
        work = partial(score_examples, self.task, self.model)
        self.last_records += self.batcher.map(shard.examples, work)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("dev")
        if self.last_metrics and self.task.monitor not in self.last_metrics:
            raise UserError(f"the task's monitor must be one of {', '.join(self.last_metrics)}.")

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def _log_metrics(self, split: str) -> None:
        records = [record for part in gather(self.last_records) for record in part]
        self.last_records = sorted(records, key=lambda record: record["id"])
        self.last_metrics = self.task.aggregate(self.last_records) if records else {}
        self._log(split, self.last_metrics, sync_dist=True)

    def _log(self, split: str, metrics: Metrics, **options: Any) -> None:
        logged = {f"{split}/{name}": float(x) for name, x in metrics.items() if x is not None}
        # Lightning would count steps from 0, and metrics.jsonl counts from 1.
        for name, x in (logged | {"step": float(self.task.step)}).items():
            self.log(name, torch.full((), x, device=self.device), batch_size=1, **options)

    def predict_step(self, shard: Shard, batch_idx: int) -> dict[str, Any]:
        """`predict`'s result for each utterance, by its id."""
        self._report_unusable(shard)
        results = self.batcher.map(
            shard.examples, lambda x, _: self.predict(collate(x, self.device))
        )
        return {example.id: x for example, x in zip(shard.examples, results, strict=True)}

    def gives_finite_loss(self, example: Example) -> bool:
        """Weights that have diverged may still be finite themselves."""
        with seeded(self.device, 0), kept_modes(self.model):
            work = partial(score_examples, self.task, self.model.eval())
            record, *_ = self.batcher.map(
                [example._replace(part=0)] * (self.task.part_size or 1), work
            )
        return math.isfinite(record["loss"]) and are_finite(self.model.state_dict())

    # Storing and reporting

    def export(self, folder: str | Path) -> None:
        """Save the model in `folder`, for `Voice`, `Recognizer` and the commands."""
        weights = self.model.state_dict()
        save_model(Path(folder), self.config, self.symbols.names, weights, self.task.step)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As Lightning's. The config and the symbols come from the file, unless they are given."""
        if "config" not in kwargs or "symbols" not in kwargs:
            stored = describe_checkpoint(read_checkpoint(Path(checkpoint_path)))
            config, symbols = config_of(stored, checkpoint_path), Symbols(stored.symbols)
            kwargs = {"config": config, "symbols": symbols, "resuming": True} | kwargs
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own, self.task.step = checkpoint.get(OWN_KEY, {}), checkpoint["global_step"]
        self.epoch_start = EpochStart(*own.get("epoch_start", ()))
        self._has_outer_layers_by_name = own.get(
            "outer_layers_by_name", own.get("format_version") == 1
        )
        if self._trainer and "loops" in checkpoint:
            data = self.trainer.datamodule  # type: ignore[attr-defined]
            if is_offloaded(self.model):  # Lightning would put all of the state on the device.
                (self._optimizer_state,), checkpoint["optimizer_states"] = (
                    checkpoint["optimizer_states"],
                    [],
                )
            data.known_epoch = self.epoch_start
            set_position(checkpoint, next(data.sampler.updates(self.task.step, self.epoch_start)))
        self.task.follow_schedule(self.model)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[OWN_KEY] = {
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "symbols": self.symbols.names,
            "epoch_start": list(self.epoch_start),
            "outer_layers_by_name": self._has_outer_layers_by_name,
        }
        # On loading, Lightning then passes `hparams` as this argument, and not one for each key.
        checkpoint["hparams_name"] = checkpoint.get("hparams_name") or "config"

    def report(self, event: str, cause: str, **more: Any) -> None:
        """Record an event in the run folder, if there is one, and warn of it."""
        rank, _ = rank_and_world_size()
        if self.events:
            self.events.record(event, self.task.step, rank, cause, **more)
        if event not in ("limit", "overflow"):
            warn(f"step {self.task.step}, rank {rank}: {textwrap.shorten(cause, 600)}")

    def _report_unusable(self, shard: Shard) -> None:
        for name in sorted(shard.unusable.keys() - self._named_unusable):
            self._named_unusable.add(name)
            self.report(
                "skip", f"going on without {name}: {shard.unusable[name]}", utterances=[name]
            )

    @property
    def _dropout_seed(self) -> int:
        """For networks that draw from torch's generator."""
        return int(digest([self.config.seed, self.task.step, self.global_rank]), 16)

    def _scaler(self) -> Any:
        return getattr(self.trainer.precision_plugin, "scaler", None)
