"""Shows that a run is moving: to the user, and to the supervisor."""

import logging
import sys
import time
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes
from lightning_tts.devices import describe_precision
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.log import logger, printable
from lightning_tts.memory.budget import bytes_in_use
from lightning_tts.tasks import Task
from lightning_tts.training.callbacks.saving import Saver
from lightning_tts.training.module import SpeechModule

_MAX_SYMBOLS_SHOWN = 20
_BAR_SECONDS = 0.5
_LOG_LINE_SECONDS = 15
# The speed is measured for this long, or for this part of the time that is left.
_TIMED_SECONDS = 20
_TIMED_FRACTION = 0.05
_TRAINING_FRACTION = 0.9  # the rest of the time is for validation and saving


class ProgressBar(pl.Callback):
    """A bar on a terminal, and a line now and then in a log file."""

    def __init__(self, module: SpeechModule) -> None:
        self.module = module

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = self.module
        if module.config.model.init_from and not trainer.global_step:
            logger.info(printable(_describe_start(module.task)))
        size = sum(weight.numel() for weight in module.parameters()) / 1e6
        precision = describe_precision(str(trainer.precision), module.device)
        logger.info(
            f"Training {size:.1f}M weights on {trainer.world_size} x {module.device.type} in "
            f"{precision}, within {format_bytes(module.budget_bytes)} each."
        )
        self._bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            smoothing=0.02,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
            disable=not (sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)),
        )
        self._began, self._first_step = time.monotonic(), trainer.global_step
        self._audio_seconds, self._next_report = 0.0, 0.0

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        update, last = self.module.last_update, trainer.max_steps
        step, elapsed = update["step"], max(time.monotonic() - self._began, 1e-9)
        self._audio_seconds += update["audio_seconds"]
        self._bar.update()
        if elapsed < self._next_report and step < last:
            return
        self._next_report = elapsed + (_LOG_LINE_SECONDS if self._bar.disable else _BAR_SECONDS)
        status = (
            f"loss {update['loss']:.3f}, {self._audio_seconds / elapsed:.0f} s of audio/s, "
            f"memory {format_bytes(bytes_in_use(self.module.device))}"
        )
        if self._bar.disable:
            left = tqdm.format_interval(elapsed / (step - self._first_step) * (last - step))
            logger.info(f"step {step}/{last}, {left} left, {status}")
        else:
            self._bar.set_postfix_str(status)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._bar.close()


def _describe_start(task: Task) -> str:
    source, names = task.config.model.init_from, task.symbols.names
    if not task.pretrained:
        return f"Starting from {source}."
    new = [repr(name) for name in sorted(set(names) - set(task.pretrained.symbols))]
    text = f"Starting from {source}, which knows {len(names) - len(new)} of {len(names)} symbols."
    shown = new[:_MAX_SYMBOLS_SHOWN] + ["..."] * (len(new) > _MAX_SYMBOLS_SHOWN)
    return f"{text} New: {' '.join(shown)}" if new else text


class TimeLimitWarning(pl.Callback):
    """Says early on if `trainer.max_time` will come before the learning rate has decayed."""

    def __init__(self, module: SpeechModule, saver: Saver) -> None:
        self.module = module
        self.saver = saver
        self._times: list[float] = []
        self._is_done = not module.config.trainer.max_time

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._is_done:
            return
        self._times.append(time.monotonic())
        elapsed, left = self._times[-1] - self._times[0], self.saver.deadline - self._times[-1]
        # The first update is slow, and is not counted.
        if elapsed > 0 and (elapsed > _TIMED_SECONDS or elapsed > _TIMED_FRACTION * left):
            self._is_done = True
            reached = trainer.global_step + max(left, 0) * (len(self._times) - 1) / elapsed
            if advice := time_limit_advice(self.module.config, int(reached)):
                self.module.report("schedule", advice)


def time_limit_advice(config: Config, reached: int) -> str | None:
    """reached: the step at which `trainer.max_time` is expected to end the run."""
    optim = config.optim
    if reached >= min(optim.decay_steps, config.trainer.max_steps):
        return None
    steps = max(int(reached * _TRAINING_FRACTION), 1)
    settings = f"trainer.max_steps={steps} optim.decay_steps={steps}"
    if optim.warmup_steps > steps / 2:
        settings += f" optim.warmup_steps={steps // 10}"
    return (
        f"trainer.max_time={config.trainer.max_time} will be up near step {reached:,}, before the "
        f"learning rate has decayed at step {optim.decay_steps:,}. The same command would go on "
        f"from there. To finish in time, start a new run with {settings}."
    )


class ProgressHooks(pl.Callback):
    """Every layer and gradient counts as progress, so a long update is not taken for a stall."""

    def __init__(self, module: SpeechModule, heartbeat: Heartbeat) -> None:
        self.heartbeat = heartbeat
        for layer in module.model.modules():
            # Weight averaging copies the module, and with a bound method would copy its object.
            layer.register_forward_pre_hook(lambda *_: heartbeat.beat())
        for weight in module.parameters():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(heartbeat.beat)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.heartbeat.begin_step(trainer.global_step + 1)
