"""One rank's part in a run: resume, find the limits, and hand over to Lightning."""

import gc
import os
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lightning_tts.collector import without_gc
from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.data.report import printable
from lightning_tts.errors import Stopped, warn
from lightning_tts.launch.devices import choose_precision
from lightning_tts.launch.drill import FAULTS_VARIABLE
from lightning_tts.launch.group import join_group
from lightning_tts.launch.placement import STORE_VARIABLE, Placement
from lightning_tts.launch.pulse import Pulse, follow_parent
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.governor import Governor
from lightning_tts.runs.folder import RunFolder
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.faults import FaultInjector
from lightning_tts.training.finder import Finder
from lightning_tts.training.progress import Heartbeat, ProgressBar
from lightning_tts.training.reporting import Reporter, SturdyTensorBoard
from lightning_tts.training.saving import Saver
from lightning_tts.training.setup import configure_process, make_module


def connect(config: Config, placement: Placement, device: torch.device) -> None:
    configure_process(config, placement.local_size)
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


def fit(run: RunFolder, placement: Placement, device: torch.device, pulse: Pulse) -> None:
    """Call after `connect`, once the first rank has begun the run folder."""
    is_first = placement.rank == 0
    step = _from_first_rank(_resume_step(run) if is_first else None, placement)
    config = read_config(run.config_file)
    if step >= config.trainer.max_steps:
        if is_first:
            print(f"The run is complete at step {step}. Raise trainer.max_steps to continue it.")
        return
    if step and is_first:
        run.events.record("resume", step, 0, f"from {run.checkpoints.path(step).name}")
        print(f"Resuming after step {step}.", flush=True)

    with without_gc():
        data = SpeechDataModule(config, corpus=PreparedCorpus.load(run.corpus_file))
        gc.freeze()  # or each full collection would walk the corpus again
    data.worker_init, data.cut_validation_short = follow_parent, lambda: pulse.stop_requested
    budget = claim_memory(config.memory.limit, device, placement.local_rank, placement.local_size)
    module = make_module(config, data.symbols, device, resuming=step > 0)
    module.events, module.step, pulse.step = run.events, step, step
    saver = Saver(run, module, pulse)
    callbacks = [
        Heartbeat(module, pulse),
        *([ProgressBar(module), Reporter(run, module, data.corpus, pulse)] if is_first else []),
        saver,
    ]
    if os.environ.get(FAULTS_VARIABLE):
        callbacks.append(FaultInjector(module, run.path, placement.rank))

    limits = Finder(module, data.corpus, placement.world_size).find(budget)
    module.governor = Governor(limits, module.report)
    module.report(
        "limit", f"within {format_bytes(budget)}, a micro-batch may cost {limits.plain:.0f} padded "
        f"frames, or {limits.recomputed:.0f} with activations recomputed", limit_bytes=budget,
    )  # fmt: skip
    precision = choose_precision(config.trainer.precision, device)
    if is_first:
        if module.origin:
            print(printable(module.origin))
        size = sum(weight.numel() for weight in module.parameters()) / 1e6
        print(
            f"Training {size:.1f}M weights on {placement.world_size} x {device.type} in "
            f"{precision}, within {format_bytes(budget)} each.", flush=True,
        )  # fmt: skip

    trainer = pl.Trainer(
        **_hardware(placement, device, precision, saver),
        callbacks=callbacks,
        logger=SturdyTensorBoard(
            run.path, name="", version="tensorboard", default_hp_metric=False, purge_step=step
        ),
        max_steps=config.trainer.max_steps,
        val_check_interval=config.trainer.validate_every_n_steps,
        check_val_every_n_epoch=None,
        log_every_n_steps=10,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        inference_mode=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, datamodule=data, ckpt_path=run.checkpoints.path(step) if step else None)
    if trainer.global_step < config.trainer.max_steps:
        message = f"at step {trainer.global_step}, with a checkpoint. The same command resumes."
        if saver.is_stopping:
            raise Stopped(f"stopped {message}")
        if is_first:
            print(f"trainer.max_time is up {message}", flush=True)


def _hardware(
    placement: Placement, device: torch.device, precision: str, saver: Saver
) -> dict[str, Any]:
    # The ranks exist already. Told so, Lightning starts none, and leaves SLURM's signals alone.
    plugins: list[Any] = [saver.io, TorchElasticEnvironment()]
    settings: dict[str, Any] = {"accelerator": device.type, "plugins": plugins}
    if precision == "16-mixed":  # Built here, or on a CPU Lightning would switch to bf16.
        plugins.append(MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type)))
    else:
        settings["precision"] = precision
    if placement.world_size == 1:
        return settings | {"strategy": SingleDeviceStrategy(device), "devices": 1}
    strategy = DDPStrategy(
        parallel_devices=[device] * placement.local_size, gradient_as_bucket_view=True
    )
    return settings | {
        "strategy": strategy,
        "num_nodes": placement.world_size // placement.local_size,
    }


def _resume_step(run: RunFolder) -> int:
    def on_damage(step: int, cause: str) -> None:
        run.events.record("checkpoint", step, 0, cause)
        warn(cause)

    run.remove_partial_files()
    step = run.checkpoints.newest_whole_step(on_damage)
    run.metrics.forget_after(step)
    return step


def _from_first_rank(value: Any, placement: Placement) -> Any:
    box = [value]
    if placement.world_size > 1:
        dist.broadcast_object_list(box)
    return box[0]
