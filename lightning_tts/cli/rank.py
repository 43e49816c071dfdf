"""The process of one rank, whether our supervisor started it or torchrun or SLURM did."""

import faulthandler
import gc
import importlib
import json
import os
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import click
import psutil

from lightning_tts.cli.options import Command
from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.errors import RunError, first_line
from lightning_tts.gc_pause import paused_gc
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.launch.placement import (
    ORDER_FILE,
    RANK_VARIABLE,
    Placement,
    RankOrder,
    given_placement,
)
from lightning_tts.log import ignore_output_errors, logger

_POLL_SECONDS = 0.05


@click.command(cls=Command, hidden=True)
@click.pass_obj
def rank(entrypoint: Entrypoint | None) -> None:
    """Started by the supervisor."""
    ignore_output_errors()
    faulthandler.enable(2)  # A crash in a library then says where it was.
    (folder, supervisor_pid), placement = (
        json.loads(os.environ.pop(RANK_VARIABLE)),
        given_placement(),
    )
    assert placement is not None
    heartbeat = Heartbeat(Path(folder), placement.rank)
    heartbeat.catch_stop_signals()
    heartbeat.start(supervisor_pid)
    with paused_gc():
        importlib.import_module("lightning_tts.training.fit")
        gc.freeze()
    while not Path(folder, ORDER_FILE).exists():
        time.sleep(_POLL_SECONDS)
    order = RankOrder(*json.loads(Path(folder, ORDER_FILE).read_bytes()))
    logger.setLevel(order.log_level)
    heartbeat.trained_seconds = order.trained_seconds
    config, device = read_config(Path(order.run_dir, "config.yaml")), order.devices[placement.rank]
    run_rank(config, entrypoint or Entrypoint(config.recipe.name), placement, device, heartbeat)


def run_rank(
    config: Config,
    entrypoint: Entrypoint,
    placement: Placement,
    device: str,
    heartbeat: Heartbeat | None = None,
) -> NoReturn:
    """Without a `heartbeat` there is no supervisor, and the first rank opens the run itself."""
    with paused_gc():
        import torch

        from lightning_tts.corpora.preparation.prepare import prepare
        from lightning_tts.launch.start import opened_run
        from lightning_tts.runs.folder import RunFolder
        from lightning_tts.tasks import make_task
        from lightning_tts.training.fit import connect, fit

        gc.freeze()

    run, status = RunFolder(config.run.dir or ""), 0
    try:
        with ExitStack() as stack:
            if heartbeat is None:
                # Each rank waits for the corpus here, and not at a collective that may time out.
                if not run.checkpoints.steps():
                    prepare(make_task(config))
                if placement.rank == 0:
                    stack.enter_context(opened_run(config, entrypoint))
            connect(config, placement, torch.device(device))
            fit(run, placement, torch.device(device), heartbeat or Heartbeat(), entrypoint)
    except Exception as error:
        status = error.exit_status if isinstance(error, RunError) else 1
        message, restart = _diagnose(error, run.path / f"rank-{placement.rank}-error.txt")
        if heartbeat:
            heartbeat.finish(status, message, restart)
        else:
            logger.error(f"rank {placement.rank}: {message}")
    # An orderly exit would wait for other ranks, or for a dead device.
    with suppress(Exception):
        sys.stdout.flush()
        for loader_worker in psutil.Process().children():
            loader_worker.kill()
    os._exit(status)


def _diagnose(error: Exception, traceback_file: Path) -> tuple[str, bool]:
    """What to tell the user, and whether a new process might do better."""
    from lightning_tts.memory.failures import is_out_of_memory
    from lightning_tts.memory.micro_batches import DoesNotFit

    if isinstance(error, RunError):
        return str(error), isinstance(error, DoesNotFit)
    with suppress(Exception):
        traceback_file.write_text(traceback.format_exc(), encoding="utf-8", errors="replace")
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}.", True
    verdict = "This was not lack of memory"
    if is_out_of_memory(error):
        verdict = "Memory ran out where the update cannot be retried"
    return f"{first_line(error)}. {verdict}; the traceback is in {traceback_file}.", True
