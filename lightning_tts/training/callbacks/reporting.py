"""What a run writes for the user to look at: metrics.jsonl, samples, curves and report.html."""

import json
import textwrap
import threading
import time
from typing import Any

import matplotlib.image
import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger

from lightning_tts.audio.files import read_samples
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import warn
from lightning_tts.files import digest, write_text
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.log import logger
from lightning_tts.memory.budget import bytes_in_use
from lightning_tts.memory.micro_batches import DoesNotFit
from lightning_tts.report.page import ReportPage
from lightning_tts.report.samples import write_spoken_samples
from lightning_tts.runs.checkpoints import is_validation_step
from lightning_tts.runs.folder import RunFolder
from lightning_tts.scoring.titles import metric_cells
from lightning_tts.tasks import Speaks
from lightning_tts.tasks.base import Metrics
from lightning_tts.training.module import SpeechModule

_NUM_FIXED_UTTERANCES = 8
_NUM_RECORDS_SHOWN = 10
_REPORT_SECONDS = 30
_REPORT_TIME_FRACTION = 0.005  # the most of a run's time that its page may take


class GuardedTensorBoard(TensorBoardLogger):
    """Its writer thread dies on a full disk, and would take the run with it at the next line."""

    has_failed = False

    @property
    def experiment(self) -> Any:
        """Lightning asks for it before training, which opens the file."""
        threading.excepthook = _report_unless_tensorboard
        return self.guarded(lambda: super(GuardedTensorBoard, self).experiment)

    def log_metrics(self, *args: Any, **kwargs: Any) -> None:
        self.guarded(super().log_metrics, *args, **kwargs)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        self.guarded(super().log_hyperparams, *args, **kwargs)

    def save(self) -> None:
        """It would write the hyperparameters once more, and config.yaml has them."""

    def finalize(self, status: str) -> None:
        self.guarded(super().finalize, status)

    def guarded(self, write: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return None if self.has_failed else write(*args, **kwargs)
        except (OSError, ValueError) as error:  # Lightning turns the first into the second.
            self.has_failed = True
            cause = getattr(error.__cause__ or error, "strerror", error)
            warn(f"{self.log_dir}: TensorBoard's log has stopped ({cause}). Training goes on.")


def _report_unless_tensorboard(failure: threading.ExceptHookArgs) -> None:
    """Its writer's error is raised again in the main thread, where it becomes one line."""
    if not type(failure.thread).__module__.startswith("tensorboard"):
        threading.__excepthook__(failure)


class Reporter(pl.Callback):
    """For the first rank only."""

    def __init__(
        self,
        run: RunFolder,
        module: SpeechModule,
        corpus: PreparedCorpus,
        page: ReportPage,
        heartbeat: Heartbeat,
        tensorboard: GuardedTensorBoard,
    ) -> None:
        self.run = run
        self.tensorboard = tensorboard
        self.module = module
        self.page = page
        self.heartbeat = heartbeat
        self.utterances = (corpus.dev or corpus.train)[:_NUM_FIXED_UTTERANCES]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._idle_since = time.monotonic()
        self._page_due = self._idle_since + _REPORT_SECONDS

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
        if self.heartbeat.stop_requested:
            return  # The validation may have been cut short.
        sample_metrics = self._write_samples(trainer)
        if module.last_metrics:
            metrics = module.last_metrics | sample_metrics
            position = {"step": module.task.step, "epoch": module.epoch_start.epoch, "split": "dev"}
            basis = {
                "dev_set": int(digest([(x["id"], x["text"]) for x in module.last_records])[:8], 16),
                "scheduled": is_validation_step(module.config, module.task.step),
            }
            self.run.metrics.append(position | metrics | basis)
            cells = {"loss": f"{metrics['loss']:.3f}"} | dict(metric_cells(metrics))
            logger.info(
                f"step {module.task.step}: validation {', '.join(map(' '.join, cells.items()))}"
            )
        if trainer.state.fn != "fit":
            self._write_page()
        self._idle_since = time.monotonic()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._write_page()

    def on_exception(self, *_: Any) -> None:
        self._write_page()

    def _write_samples(self, trainer: pl.Trainer) -> Metrics:
        module, folder = self.module, self.run.samples
        stem = folder / f"step-{module.task.step:08d}"
        samples, metrics = module.last_records[:_NUM_RECORDS_SHOWN], dict[str, float]()
        try:
            if isinstance(module.task, Speaks):
                samples, metrics = write_spoken_samples(
                    module.task, module.model, module.batcher, self.utterances, stem
                )
            write_text(stem.with_suffix(".json"), json.dumps(samples, indent=1, ensure_ascii=False))
            self.tensorboard.guarded(self._log_samples, samples)
        except (OSError, DoesNotFit) as error:
            warn(f"no samples were written at step {module.task.step}: {error}")
            return {}
        logged = {f"dev/{name}": x for name, x in metrics.items()}
        if module.last_metrics:  # TensorBoard's page of hyperparameters shows this one.
            logged["hp_metric"] = module.last_metrics[module.task.monitor]
        for each in trainer.loggers:
            each.log_metrics(logged, module.task.step)
        return metrics

    def _log_samples(self, samples: list[dict[str, Any]]) -> None:
        writer, step = self.tensorboard.experiment, self.module.task.step
        # Indented, so that TensorBoard shows it as it is and not as Markdown.
        text = "\n\n".join("\n".join(f"{key}: {x}" for key, x in s.items()) for s in samples)
        writer.add_text("samples", textwrap.indent(text, "    "), step)
        for number, sample in enumerate(samples, 1):
            if "audio" in sample:
                wave = read_samples(self.run.samples / sample["audio"])[:, 0]
                writer.add_audio(
                    f"speech/{number}", wave, step, self.module.config.features.sample_rate_hz
                )
                image = matplotlib.image.imread(self.run.samples / sample["image"])
                writer.add_image(f"alignment/{number}", image, step, dataformats="HWC")

    def _write_page(self) -> None:
        began = time.monotonic()
        self.page.write()
        spent = time.monotonic() - began
        self._page_due = began + max(_REPORT_SECONDS, spent / _REPORT_TIME_FRACTION)
