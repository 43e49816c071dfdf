"""The process of one rank, whether our supervisor started it or torchrun or SLURM did."""

import gc
import os
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import click
import psutil

from lightning_tts.cli.options import Command
from lightning_tts.collector import without_gc
from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.errors import RunError, first_line
from lightning_tts.launch.placement import Placement, given_placement
from lightning_tts.launch.pulse import Pulse


@click.command(cls=Command, hidden=True)
@click.argument("run_dir", type=Path)
@click.argument("device")
@click.argument("pulse_dir", type=Path)
@click.argument("supervisor_pid", type=int)
@click.argument("trained_seconds", type=float)
def rank(
    run_dir: Path, device: str, pulse_dir: Path, supervisor_pid: int, trained_seconds: float
) -> None:
    """Started by the supervisor."""
    placement = given_placement()
    assert placement is not None
    pulse = Pulse(pulse_dir, placement.rank, trained_seconds)
    pulse.catch_stop_signals()
    pulse.start(supervisor_pid)
    run_rank(read_config(run_dir / "config.yaml"), placement, device, pulse)


def run_rank(
    config: Config, placement: Placement, device: str, pulse: Pulse | None = None
) -> NoReturn:
    """Without a `pulse` there is no supervisor, and the first rank opens the run itself."""
    with without_gc():
        import torch

        from lightning_tts.data.prepare import prepare
        from lightning_tts.launch.start import opened_run
        from lightning_tts.runs.folder import RunFolder
        from lightning_tts.training.fit import connect, fit

        gc.freeze()

    run, status = RunFolder(config.run.dir or ""), 0
    try:
        with ExitStack() as stack:
            if pulse is None:
                # Each rank waits for the corpus here, and not at a collective that may time out.
                prepare(config)
                if placement.rank == 0:
                    stack.enter_context(opened_run(config))
            connect(config, placement, torch.device(device))
            fit(run, placement, torch.device(device), pulse or Pulse())
    except Exception as error:
        status = error.exit_status if isinstance(error, RunError) else 1
        message, restart = _diagnose(error, run.path / f"rank-{placement.rank}-error.txt")
        if pulse:
            pulse.finish(status, message, restart)
        else:
            print(f"rank {placement.rank}: {message}", file=sys.stderr)
    # An orderly exit would wait for other ranks, or for a dead device.
    with suppress(Exception):
        sys.stdout.flush()
        for loader_worker in psutil.Process().children():
            loader_worker.kill()
    os._exit(status)


def _diagnose(error: Exception, traceback_file: Path) -> tuple[str, bool]:
    """What to tell the user, and whether a new process might do better."""
    from lightning_tts.memory.failures import is_out_of_memory
    from lightning_tts.memory.governor import DoesNotFit

    if isinstance(error, RunError):
        return str(error), isinstance(error, DoesNotFit)
    with suppress(Exception):
        traceback_file.write_text(traceback.format_exc(), encoding="utf-8", errors="replace")
    verdict = "This was not lack of memory"
    if is_out_of_memory(error):
        verdict = "Memory ran out where the update cannot be retried"
    return f"{first_line(error)}. {verdict}; the traceback is in {traceback_file}.", True
