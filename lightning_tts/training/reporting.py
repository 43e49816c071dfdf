"""What a run writes for the user to look at: metrics.jsonl, samples, curves and report.html."""

import sys
import time
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger
from tqdm import tqdm

from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.errors import warn
from lightning_tts.inference.scoring import Record, pool
from lightning_tts.launch.pulse import Pulse
from lightning_tts.memory.budget import bytes_in_use
from lightning_tts.memory.governor import DoesNotFit
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.report_page import ReportPage
from lightning_tts.training.module import SpeechModule

_NUM_FIXED_TEXTS = 8
_REPORT_SECONDS, _REPORT_TIME_FRACTION = 30, 0.005  # a long run's page is slower, and so rarer
_SHOWN = {
    "loss": "loss {:.3f}",
    "cer": "CER {:.1f}%",
    "wer": "WER {:.1f}%",
    "alignment": "alignment {:.2f}",
    "stop_rate": "stop rate {:.0%}",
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
        self.run, self.module, self.pulse = run, module, pulse
        self.texts = [u.text for u in (corpus.dev or corpus.train)[:_NUM_FIXED_TEXTS]]
        self.page, self._page_due = ReportPage(run, module.config, corpus), 0.0

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._idle_since = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        self._step_began = time.monotonic()

    def on_train_batch_end(self, *_: Any) -> None:
        now = time.monotonic()
        costs = {
            "step_time": round(now - self._step_began, 4),
            "loader_time": round(self._step_began - self._idle_since, 4),
            "memory_bytes": bytes_in_use(self.module.device),
        }
        self.run.metrics.append(self.module.last_update | costs)
        if now >= self._page_due:
            self._write_page()
        self._idle_since = time.monotonic()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = self.module
        # A stop cuts validation short on each rank as it hears of it.
        if self.pulse.stop_requested:
            return
        spoken = self._write_samples(trainer)
        if module.last_validation:
            figures = pool(module.last_validation) | spoken
            position = {"step": module.step, "epoch": module.last_update["epoch"], "split": "dev"}
            self.run.metrics.append(position | figures)
            shown = (form.format(figures[name]) for name, form in _SHOWN.items() if name in figures)
            tqdm.write(f"step {module.step}: validation {', '.join(shown)}")
            sys.stdout.flush()
        self._write_page()
        self._idle_since = time.monotonic()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.pulse.stop_requested:
            self._write_page()

    def on_exception(self, *_: Any) -> None:
        self._write_page()

    def _write_samples(self, trainer: pl.Trainer) -> Record:
        assert isinstance(trainer.logger, TensorBoardLogger)
        try:
            return self.module.write_samples(
                self.run.samples, self.texts, trainer.logger.experiment
            )
        except (OSError, DoesNotFit) as error:
            warn(f"no samples were written at step {self.module.step}: {error}")
            return {}

    def _write_page(self) -> None:
        began = time.monotonic()
        self.page.write()
        spent = time.monotonic() - began
        self._page_due = began + max(_REPORT_SECONDS, spent / _REPORT_TIME_FRACTION)
