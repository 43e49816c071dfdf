"""The update, which both LightningModules share.

`training_step` runs backward itself, one micro-batch at a time, and returns a loss of zero that
touches every weight. DDP arms its reducer only after `training_step` returns, so Lightning's own
backward on that zero is the update's one gradient reduction, and a rank may fail and retry as
often as it needs without another waiting in the wrong collective.
"""

import dataclasses
import math
import textwrap
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor

from lightning_tts.config.schema import Config, OptimConfig
from lightning_tts.data.examples import Example, collate
from lightning_tts.data.shares import Share, UpdateFacts
from lightning_tts.errors import RunError, UserError, warn
from lightning_tts.files import digest
from lightning_tts.inference.scoring import Record, assess, pool
from lightning_tts.memory.governor import Governor, Limits
from lightning_tts.models.batch import Batch
from lightning_tts.models.build import build_model
from lightning_tts.runs.checkpoints import CHECKPOINT_FORMAT_VERSION, OWN_KEY
from lightning_tts.runs.logs import EventLog
from lightning_tts.runs.saved_model import SavedModel, save_model
from lightning_tts.runs.transfer import start_from
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.muon import Muon

AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_BETAS = 0.9, 0.98


def learning_rate(config: OptimConfig, step: int) -> float:
    """A function of the step alone, so a longer run continues a shorter one."""
    decayed = (step - config.warmup_steps) / max(config.decay_steps - config.warmup_steps, 1)
    cosine = (1 + math.cos(math.pi * min(max(decayed, 0), 1))) / 2
    fraction = config.final_rate_fraction + (1 - config.final_rate_fraction) * cosine
    return config.learning_rate * fraction * min(step / max(config.warmup_steps, 1), 1)


class SpeechModule(pl.LightningModule):
    efficient_rows: ClassVar[int]  # see `Limits`

    def __init__(self, config: Config, symbols: Symbols, *, resuming: bool = False) -> None:
        """resuming: a checkpoint will give the weights, so `model.init_from` is not read."""
        super().__init__()
        self.config, self.symbols = config, symbols
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = build_model(config, len(symbols))
            self.origin, source = "", None if resuming else config.model.init_from
            if source:
                self.origin = start_from(Path(source), SavedModel(self.model, config, symbols))
        self.governor = Governor(Limits(efficient_rows=self.efficient_rows), self.report)
        self.autocast_type: torch.dtype | None = None
        self.events: EventLog | None = None
        self.step = 0  # the update in hand
        self.last_update: dict[str, Any] = {}
        self.last_validation: list[Record] = []
        self._skipped_in_a_row = 0

    # What each model adds

    @property
    def loss_names(self) -> tuple[str, ...]:
        """`loss` first."""
        raise NotImplementedError

    def losses(self, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        """Each of `loss_names` for each utterance: shape (batch,)."""
        raise NotImplementedError

    def loss_divisor(self, update: UpdateFacts) -> int:
        """A total for the whole update, so that no split of it changes the gradient."""
        raise NotImplementedError

    def write_samples(self, folder: Path, texts: list[str], tensorboard: Any) -> Record:
        """Show what the model can do after the last validation. Returns any further figures."""
        raise NotImplementedError

    # The update

    def setup(self, stage: str) -> None:
        self.autocast_type = AUTOCAST_TYPES.get(str(self.trainer.precision))
        if self.trainer.accumulate_grad_batches != 1:
            raise UserError("accumulate_grad_batches must be 1: raise data.max_duration instead.")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate, decay = self.config.optim.learning_rate, self.config.optim.weight_decay
        if self.config.optim.method == "muon":
            return Muon(self.model, rate, _BETAS, decay)
        # Fused, because the default takes another copy of the weights outside the retry.
        return torch.optim.AdamW(self._weights(), rate, _BETAS, weight_decay=decay, fused=True)

    def training_step(self, share: Share, batch_idx: int) -> Tensor:
        assert share.update is not None
        update, self.step = share.update, share.update.step
        self._report_unreadable(share)
        divisor, scaler = self.loss_divisor(update), self._scaler()
        # DDP averages over the ranks, and the sum is wanted.
        scale = torch.tensor(self.trainer.world_size / divisor, device=self.device)
        work = partial(self.backpropagate, scale=scaler.scale(scale) if scaler else scale)
        pieces = self.governor.run(share.examples, work, begin=self._begin_attempt)
        self.governor.note_update()

        sums = sum(pieces, torch.zeros(len(self.loss_names), device=self.device))
        by_rank = self._gather(
            torch.cat([sums / divisor, sums.new_tensor([len(pieces), len(share.examples)])])
        )
        self._update, self._has_audio = update, bool(by_rank[:, -1].any())
        self.last_update = {
            "step": update.step, "epoch": update.epoch, "split": "train",
            **dict(zip(self.loss_names, by_rank[:, :-2].sum(dim=0).tolist(), strict=True)),
            "utterances": len(update.ids), "audio_seconds": round(update.audio_seconds, 3),
            "update_id": update.update_id, "micro_batches": int(by_rank[:, -2].max()),
        }  # fmt: skip
        if self.trainer.world_size == 1:
            return torch.zeros((), device=self.device, requires_grad=True)
        return 0 * torch.stack([weight.sum() for weight in self._weights()]).sum()

    def backpropagate(
        self, piece: list[Example], recompute: bool, scale: Tensor | float = 1.0
    ) -> Tensor:
        """Add one micro-batch's gradient. Returns the sum of each loss."""
        kind, dtype = self.device.type, self.autocast_type
        # Uncached, or half-precision copies of all the weights would outlive the micro-batch.
        with torch.autocast(kind, dtype, enabled=dtype is not None, cache_enabled=False):
            losses = self.losses(collate(piece, self.device), recompute)
        sums = torch.stack([losses[name].sum() for name in self.loss_names])
        with torch.autocast(kind, enabled=False):
            (sums[0] * scale).backward()
        return sums.detach()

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
        """Set the rate, clip, or skip. Every rank sees the same figures, and decides alike."""
        rate, scaler = learning_rate(self.config.optim, self.step), self._scaler()
        for group in optimizer.param_groups:
            group["lr"] = rate
        if scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer.
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights(), self.config.optim.clip_norm))
        self.last_update |= {"grad_norm": norm, "learning_rate": rate}
        logged = {name: self.last_update[name] for name in (*self.loss_names, "grad_norm")}
        self.log_dict({f"train/{name}": value for name, value in logged.items()}, batch_size=1)
        # An overflow in fp16 is routine: the scaler skips the step and lowers its scale.
        is_sound = math.isfinite(norm) or (scaler is not None and scaler.get_scale() > 1)
        if not self._has_audio:
            self._skip_update("none of its audio could be read")
        elif not (math.isfinite(self.last_update["loss"]) and is_sound):
            self._skip_update("its loss or gradient is not finite")
        else:
            self._skipped_in_a_row = 0

    def _skip_update(self, why: str) -> None:
        self.model.zero_grad(set_to_none=True)  # The optimizer leaves such weights alone.
        self.last_update["skipped"] = True
        self._skipped_in_a_row += 1
        if self.global_rank == 0:
            ids = self._update.ids
            self.report("skip", f"update skipped: {why}. It held {', '.join(ids)}", utterances=ids)
        self.trainer.strategy.barrier()  # so that the report is written before any rank gives up
        if self._skipped_in_a_row >= self.config.trainer.max_skipped_in_a_row:
            raise RunError(
                f"{self._skipped_in_a_row} updates in a row were skipped, the last because {why}. "
                "Check the corpus with `lightning-tts check`; if it is sound, set "
                "trainer.precision=32, or start again with a lower optim.learning_rate."
            )

    # Validation

    def on_validation_epoch_start(self) -> None:
        self.last_validation = []

    def validation_step(self, share: Share, batch_idx: int) -> None:
        self._report_unreadable(share)
        work = partial(assess, self.as_saved_model())
        for records in self.governor.run(share.examples, work, begin=self._seed_dropout):
            self.last_validation += records

    def on_validation_epoch_end(self) -> None:
        by_rank: list[Any] = [self.last_validation] * self.trainer.world_size
        if self.trainer.world_size > 1:
            dist.all_gather_object(by_rank, self.last_validation)
        records = [record for share in by_rank for record in share]
        self.last_validation = sorted(records, key=lambda record: record["id"])
        if records:
            figures = {f"dev/{name}": float(x) for name, x in pool(self.last_validation).items()}
            self.log_dict(figures, batch_size=1, sync_dist=True)

    # Storing and reporting

    def as_saved_model(self) -> SavedModel:
        return SavedModel(self.model, self.config, self.symbols, self.step)

    def export(self, folder: str | Path) -> None:
        """Save the model for `synthesize`, `transcribe` and `evaluate`."""
        save_model(Path(folder), self.as_saved_model())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.step = checkpoint["global_step"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[OWN_KEY] = {
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "symbols": self.symbols.names,
        }

    def report(self, event: str, cause: str, **more: Any) -> None:
        rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        if self.events:
            self.events.record(event, self.step, rank, cause, **more)
        if event != "limit":
            warn(f"step {self.step}, rank {rank}: {textwrap.shorten(cause, 600)}")

    def _report_unreadable(self, share: Share) -> None:
        for name, cause in share.unreadable.items():
            self.report("skip", f"going on without {name}: {cause}", utterances=[name])

    def _gather(self, row: Tensor) -> Tensor:
        """Every rank's row, on the host. By a sum, since gloo cannot gather on a GPU."""
        rows = row.new_zeros(self.trainer.world_size, len(row))
        rows[self.global_rank] = row
        return self.trainer.strategy.reduce(rows, reduce_op="sum").cpu()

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
