"""When a run saves, and when it stops."""

import hashlib
import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.io import CheckpointIO
from torch import Tensor

from lightning_tts.config.units import format_seconds, parse_seconds
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import RunError, Stopped, warn
from lightning_tts.launch.group import gather
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.log import counted, logger
from lightning_tts.model_files.checkpoint import network_weights, read_checkpoint, write_checkpoint
from lightning_tts.model_files.description import WEIGHTS_FILE
from lightning_tts.runs.checkpoints import is_validation_step
from lightning_tts.runs.folder import RunFolder
from lightning_tts.saved_models.folder import save_model
from lightning_tts.training.batch_sizing.trials import Trials
from lightning_tts.training.module import SpeechModule

_SIGNAL = "signal"


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own writes to the temp folder first, which is atomic only on one filesystem."""

    def __init__(self) -> None:
        self.failure: OSError | None = None
        self.saved_weights: dict[str, Tensor] = {}  # Under weight averaging, not the module's.

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        try:
            write_checkpoint(checkpoint, Path(path))
            self.saved_weights = network_weights(checkpoint)
        except OSError as error:  # Raising would leave the other ranks at Lightning's barrier.
            self.failure = error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Saver(pl.Callback):
    """Saves by minutes and by steps, after each validation, and before any stop.

    A checkpoint is taken only when a step is wholly over, validation included. Every decision is
    made on all ranks together.
    """

    def __init__(
        self, run: RunFolder, module: SpeechModule, heartbeat: Heartbeat, corpus: PreparedCorpus
    ) -> None:
        self.run = run
        self.module = module
        self.heartbeat = heartbeat
        self.config = module.config
        self.io = AtomicCheckpointIO()
        self.stop_cause = ""  # a signal or an outage, on any rank
        self.deadline = math.inf
        self._own_cause = ""
        self._is_late = False
        self._has_diverged = False
        self._probe = Trials(module.task, corpus).shortest

    def stop_for_outage(self, cause: str) -> None:
        self._own_cause = cause
        self.heartbeat.stop_requested = True

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.heartbeat.catch_stop_signals()  # replaces the handler that Lightning has just set
        self.heartbeat.is_training = True
        self._saved_at = time.monotonic()
        if max_time := self.config.trainer.max_time:
            self.deadline = (
                self._saved_at + parse_seconds(max_time) - self.heartbeat.trained_seconds
            )

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        now, step, settings = time.monotonic(), trainer.global_step, self.config.checkpoint
        self._is_late, is_due = self._agree(
            trainer, now >= self.deadline, now - self._saved_at >= 60 * settings.every_minutes
        )
        # Asked to stop, Lightning validates first; so the last step is always validated.
        trainer.should_stop |= self._is_late or step >= trainer.max_steps
        is_due |= settings.every_n_steps is not None and step % settings.every_n_steps == 0
        is_validated = trainer.should_stop or is_validation_step(self.config, step)
        # A validation saves when it is over.
        if (not trainer.enable_validation) if is_validated else is_due:
            self._save(trainer, is_finite=True)

    def on_validation_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._agree(trainer)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        is_finite = math.isfinite(self.module.last_metrics.get("loss", 0))
        if trainer.state.fn == "fit":
            self._save(trainer, is_finite)
        else:  # the validation that a stop had cut short, of a step that is saved
            self._has_diverged = not is_finite

    def conclude(self, step: int) -> None:
        """Raise, or say, how the run has ended."""
        module, is_complete = self.module, step >= self.config.trainer.max_steps
        if (lost := module.unreadable_seconds) and module.global_rank == 0:
            warn(
                f"{counted(len(lost), 'clip')} ({format_seconds(sum(lost.values()))}) could not be "
                f"read, and went untrained. {self.run.events.path} names them."
            )
        # An update that had no audio to read says nothing against the weights.
        is_last_bad = module.last_update.get("skipped") and module.last_update["micro_batches"]
        if self._has_diverged or (is_complete and is_last_bad):
            kept = self.run.checkpoints.steps()
            raise RunError(
                f"the last update or validation, at step {step}, was skipped or is not finite. "
                + (
                    f"The newest saved weights are those of step {kept[-1]}. "
                    if kept
                    else "Nothing was saved. "
                )
                + "Set trainer.precision=32, or start again with a lower optim.learning_rate."
            )
        place = f"at step {step}, with a checkpoint. The same command resumes."
        if self.stop_cause == _SIGNAL:
            raise Stopped(f"stopped {place}")
        if self.stop_cause:
            raise RunError(f"{self.stop_cause}, so the run stopped {place}")
        if is_complete and self.config.trainer.reproducible and module.global_rank == 0:
            with (self.run.model / WEIGHTS_FILE).open("rb") as file:
                checksum = hashlib.sha256()
                while chunk := file.read(2**20):
                    checksum.update(chunk)
            logger.info(f"The SHA-256 of {WEIGHTS_FILE} is {checksum.hexdigest()}.")
        if not is_complete and module.global_rank == 0:
            cause = "trainer.max_time is up" if self._is_late else "A callback stopped the run"
            logger.info(f"{cause} {place}")

    def _agree(self, trainer: pl.Trainer, *flags: bool) -> list[bool]:
        """Share any cause to stop. Returns whether each flag is set on any rank."""
        cause = self._own_cause or (_SIGNAL if self.heartbeat.stop_requested else "")
        causes, *votes = zip(*gather((cause, *flags)), strict=True)
        self.stop_cause = self.stop_cause or max(causes, key=len)
        self.heartbeat.stop_requested |= bool(self.stop_cause)
        trainer.should_stop |= bool(self.stop_cause)
        return [any(vote) for vote in votes]

    def _save(self, trainer: pl.Trainer, is_finite: bool) -> None:
        module, task = self.module, self.module.task
        self._has_diverged = not all(gather(is_finite and module.gives_finite_loss(self._probe)))
        if self._has_diverged:
            if trainer.is_global_zero:
                module.report("checkpoint", "not saved, since the model's loss is not finite")
            return
        self.io.failure, self._saved_at = None, time.monotonic()
        self.heartbeat.beat()
        trainer.save_checkpoint(self.run.checkpoints.path(trainer.global_step), weights_only=False)
        self.heartbeat.beat()
        if trainer.is_global_zero and not self.io.failure:
            self.run.checkpoints.prune(self.config.checkpoint.keep, task.monitor, task.mode)
            try:  # After the checkpoint, so that a resumed run can make it again.
                save_model(
                    self.run.model,
                    self.config,
                    task.symbols.names,
                    self.io.saved_weights,
                    task.step,
                )
            except OSError as error:
                self.io.failure = error
        if failure := self.io.failure:
            cause = f"could not save {failure.filename} ({failure.strerror})"
            module.report("checkpoint", f"{cause}; the earlier checkpoints are unharmed")
            if trainer.should_stop:
                remedy = "Mend that" if isinstance(failure, PermissionError) else "Free some space"
                raise RunError(f"{cause}. {remedy}, and run the same command again.")
