"""One rank's part in a run: resume, and hand over to Lightning."""

import gc
import os
from contextlib import suppress
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.profilers import AdvancedProfiler, PyTorchProfiler, SimpleProfiler

from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.config.units import AUTO, parse_batch_limit
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.devices import require_working_card
from lightning_tts.diagnostics.drill import FAULTS_VARIABLE
from lightning_tts.errors import UserError, warn
from lightning_tts.gc_pause import paused_gc
from lightning_tts.launch.devices import agree_on_precision
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.group import gather, join_group
from lightning_tts.launch.heartbeat import Heartbeat, follow_parent
from lightning_tts.launch.placement import STORE_VARIABLE, Placement
from lightning_tts.log import logger
from lightning_tts.model_files.checkpoint import (
    describe_checkpoint,
    network_weights,
    read_checkpoint,
)
from lightning_tts.model_files.description import read_description
from lightning_tts.registry import task_class
from lightning_tts.report.page import ReportPage
from lightning_tts.runs.checkpoints import is_validation_step
from lightning_tts.runs.folder import RunFolder
from lightning_tts.saved_models.folder import save_model
from lightning_tts.tasks import Transcribes
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.callbacks.faults import FaultInjector
from lightning_tts.training.callbacks.progress import ProgressBar, ProgressHooks, TimeLimitWarning
from lightning_tts.training.callbacks.reporting import GuardedTensorBoard, Reporter
from lightning_tts.training.callbacks.saving import Saver
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.setup import configure_process
from lightning_tts.training.strategies import hardware_settings


def connect(config: Config, placement: Placement, device: torch.device) -> None:
    configure_process(config, placement.local_size)
    require_working_card(device)
    os.environ.update(placement.as_environment())
    # Our supervisor sees a stall and names it. Under another launcher, this timeout must.
    timeout = timedelta(seconds=max(config.supervisor.stall_seconds, 120))
    if STORE_VARIABLE in os.environ:
        timeout = timedelta(days=7)
    elif "MASTER_ADDR" not in os.environ:
        nodes = os.environ.get("SLURM_NODELIST", "127.0.0.1")
        job = int(os.environ.get("SLURM_JOB_ID", 0))  # Jobs may share a node.
        os.environ["MASTER_ADDR"] = SLURMEnvironment.resolve_root_node_address(nodes)
        os.environ.setdefault("MASTER_PORT", str(15_000 + job % 10_000))
    join_group(placement, device, timeout)


def fit(
    run: RunFolder,
    placement: Placement,
    device: torch.device,
    heartbeat: Heartbeat,
    entrypoint: Entrypoint,
) -> None:
    """Call after `connect`, once the first rank has begun the run folder."""
    is_first = placement.rank == 0
    step, lacks_validation = gather(_resume_point(run) if is_first else (0, False))[0]
    config = read_config(run.config_file)
    with paused_gc():
        data = SpeechDataModule(config, corpus=PreparedCorpus.load(run.corpus_file))
        gc.freeze()  # or each full collection would walk the corpus again
    val_batches = parse_batch_limit(config.trainer.limit_val_batches)
    lacks_validation &= bool(data.corpus.dev and val_batches)
    if step >= config.trainer.max_steps and not lacks_validation:
        if is_first:
            logger.info(
                f"The run is complete at step {step}. Raise trainer.max_steps to continue it."
            )
        return
    if step and is_first:
        run.events.record("resume", step, 0, f"from {run.checkpoints.path(step).name}")
        logger.info(f"Resuming after step {step}.")

    data.worker_init = follow_parent
    data.is_stopping = lambda: heartbeat.stop_requested
    module = make_module(config, data.symbols, resuming=step > 0)
    module.memory_limit = config.memory.limit or AUTO
    module.events = run.events
    module.task.step = heartbeat.step = step
    saver = Saver(run, module, heartbeat, data.corpus)
    data.on_waiting = heartbeat.beat
    data.on_outage = saver.stop_for_outage
    callbacks = [ProgressHooks(module, heartbeat), *entrypoint.callbacks]
    tensorboard = GuardedTensorBoard(run.path, name="", version="tensorboard", purge_step=step)
    if is_first:
        page = ReportPage(run, config, data.corpus, entrypoint.train_command)
        callbacks += [
            ProgressBar(module),
            TimeLimitWarning(module, saver),
            Reporter(run, module, data.corpus, page, heartbeat, tensorboard),
        ]
    callbacks.append(saver)
    if os.environ.get(FAULTS_VARIABLE):
        FaultInjector(module, run.path, placement.rank)

    precision = agree_on_precision(config.trainer.precision, device)

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in entrypoint.callbacks)

    trainer = pl.Trainer(
        **hardware_settings(placement, device, precision, saver.io),
        callbacks=callbacks,
        logger=[tensorboard, *entrypoint.loggers],
        **_lightning_settings(config, run),
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        inference_mode=False,
        enable_checkpointing=has(pl.callbacks.Checkpoint),
        enable_progress_bar=has(pl.callbacks.ProgressBar),
        enable_model_summary=False,
    )
    checkpoint = run.checkpoints.path(step) if step else None
    if lacks_validation:
        trainer.validate(module, datamodule=data, ckpt_path=checkpoint, verbose=False)
    if step < config.trainer.max_steps and not saver.stop_cause:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint)
    saver.conclude(module.task.step)


def _lightning_settings(config: Config, run: RunFolder) -> dict[str, Any]:
    """The Trainer's arguments that `trainer.*` gives."""
    given = config.trainer
    names = "max_steps", "fast_dev_run", "log_every_n_steps", "detect_anomaly"
    settings = {name: getattr(given, name) for name in names}
    if given.profiler:
        kinds = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}
        settings["profiler"] = kinds[given.profiler](run.path / "profile", given.profiler)
    return settings | {
        "val_check_interval": given.validate_every_n_steps,
        "limit_val_batches": parse_batch_limit(given.limit_val_batches),
    }


def _resume_point(run: RunFolder) -> tuple[int, bool]:
    """The step to go on from, and whether its validation is still to be done."""

    def on_damage(step: int, cause: str) -> None:
        run.events.record("checkpoint", step, 0, cause)
        warn(cause)

    config = read_config(run.config_file)
    run.remove_partial_files()
    step = run.checkpoints.newest_whole_step(on_damage)
    run.metrics.forget_after(step)
    saved_step = 0
    with suppress(UserError):
        saved_step = read_description(run.model).step
    if step and saved_step != step:  # The run ended between the two writes.
        stored = read_checkpoint(run.checkpoints.path(step))
        try:
            symbols = describe_checkpoint(stored).symbols
            save_model(run.model, config, symbols, network_weights(stored), step)
        except OSError:
            if step >= config.trainer.max_steps:  # Otherwise the next checkpoint brings one.
                raise
    # A recogniser that is fine-tuned is scored first, to show what the run has gained.
    is_tuned = config.model.init_from and issubclass(task_class(config.recipe.task), Transcribes)
    is_due = is_validation_step(config, step) if step else bool(is_tuned)
    return step, is_due and not run.metrics.validations([step])
