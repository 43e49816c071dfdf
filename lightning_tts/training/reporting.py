"""What the user sees while a run trains: progress, metrics.jsonl and samples."""

import sys
import time
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger
from tqdm import tqdm

from lightning_tts.config.units import format_bytes
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.errors import warn
from lightning_tts.inference.scoring import pool
from lightning_tts.launch.pulse import Pulse
from lightning_tts.memory.budget import bytes_in_use
from lightning_tts.memory.governor import DoesNotFit
from lightning_tts.runs.folder import RunFolder
from lightning_tts.training.module import SpeechModule

_LOG_LINE_SECONDS = 15  # between progress lines when the output is not a terminal
_SHOWN = {
    "loss": "loss {:.3f}",
    "cer": "CER {:.1f}%",
    "wer": "WER {:.1f}%",
    "alignment": "alignment {:.2f}",
}


class SturdyTensorBoard(TensorBoardLogger):
    """Its writer thread dies on a full disk, and would take the run with it at the next line."""

    has_failed = False

    def log_metrics(self, *args: Any, **kwargs: Any) -> None:
        self._guarded(super().log_metrics, *args, **kwargs)

    def save(self) -> None:
        """There are no hyperparameters to write: config.yaml has them."""

    def finalize(self, status: str) -> None:
        self._guarded(super().finalize, status)

    def _guarded(self, write: Any, *args: Any, **kwargs: Any) -> None:
        try:
            if not self.has_failed:
                write(*args, **kwargs)
        except (OSError, ValueError) as error:  # Lightning turns the first into the second.
            self.has_failed = True
            warn(f"TensorBoard's log has stopped ({error.__cause__ or error}). Training goes on.")


class Reporter(pl.Callback):
    """For the first rank only."""

    def __init__(
        self, run: RunFolder, module: SpeechModule, corpus: PreparedCorpus, pulse: Pulse
    ) -> None:
        self.run, self.module, self.corpus, self.pulse = run, module, corpus, pulse

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            smoothing=0.02,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
            disable=not self._is_terminal,
        )
        self._began = self._idle_since = time.monotonic()
        self._first_step, self._audio_seconds, self._printed_at = trainer.global_step, 0.0, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._step_began = time.monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        now, update = time.monotonic(), self.module.last_update
        times = {
            "step_time": now - self._step_began,
            "loader_time": self._step_began - self._idle_since,
        }
        self.run.metrics.append(update | {name: round(x, 4) for name, x in times.items()})
        self._audio_seconds += update["audio_seconds"]
        self._bar.update()
        step, elapsed = update["step"], max(now - self._began, 1e-9)
        if (
            now - self._printed_at >= (0.5 if self._is_terminal else _LOG_LINE_SECONDS)
            or step == trainer.max_steps
        ):
            self._printed_at = now
            status = (
                f"loss {update['loss']:.3f}, {self._audio_seconds / elapsed:.0f} s of audio/s, "
                f"memory {format_bytes(bytes_in_use(self.module.device))}"
            )
            left = tqdm.format_interval(
                elapsed / (step - self._first_step) * (trainer.max_steps - step)
            )
            if self._is_terminal:
                self._bar.set_postfix_str(status)
            else:
                print(f"step {step}/{trainer.max_steps}, {left} left, {status}", flush=True)
        self._idle_since = time.monotonic()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = self.module
        # A stop cuts validation short on each rank as it hears of it.
        if self.pulse.stop_requested:
            return
        if module.last_validation:
            figures = pool(module.last_validation)
            position = {"step": module.step, "epoch": module.last_update["epoch"], "split": "dev"}
            self.run.metrics.append(position | figures)
            shown = ", ".join(
                form.format(figures[name]) for name, form in _SHOWN.items() if name in figures
            )
            tqdm.write(f"step {module.step}: validation {shown}")
            sys.stdout.flush()
        assert isinstance(trainer.logger, TensorBoardLogger)
        texts = [utterance.text for utterance in (self.corpus.dev or self.corpus.train)[:10]]
        try:
            module.write_samples(self.run.samples, texts, trainer.logger.experiment)
        except (OSError, DoesNotFit) as error:
            warn(f"no samples were written at step {module.step}: {error}")
        self._idle_since = time.monotonic()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._bar.close()


class Heartbeat(pl.Callback):
    """Every layer and gradient counts as progress, so a long update is not taken for a stall."""

    def __init__(self, module: SpeechModule, pulse: Pulse) -> None:
        self.pulse = pulse
        for layer in module.model.modules():
            layer.register_forward_pre_hook(pulse.beat)
        for weight in module.parameters():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(pulse.beat)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.pulse.begin_step(trainer.global_step + 1)
