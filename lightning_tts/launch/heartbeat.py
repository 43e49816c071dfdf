"""A rank's heartbeat: a small file that it rewrites and the supervisor reads.

It holds the main thread's stack, so even a frozen rank can be shown where it stood. Files, unlike
signals, work on Windows too.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from lightning_tts.gc_pause import paused_gc

_STOP_FILE = "stop"
# Always this size, and written in place, so that a full disk cannot silence a rank.
_FILE_BYTES = 16_384
_PERIOD_SECONDS = 0.2
_STACK_DEPTH = 12


def stop_signals() -> list[int]:
    """SLURM warns by SIGUSR1. A hang-up counts, unless it is ignored, as under nohup."""
    optional = [
        getattr(signal, name) for name in ("SIGHUP", "SIGBREAK", "SIGUSR1") if hasattr(signal, name)
    ]
    return [
        signal.SIGINT,
        signal.SIGTERM,
        *(n for n in optional if signal.getsignal(n) != signal.SIG_IGN),
    ]


def request_stop(folder: Path) -> None:
    with (folder / _STOP_FILE).open("r+b") as file:
        file.write(b"1")


def heartbeat_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.json"


def read_heartbeat(folder: Path, rank: int) -> dict[str, Any] | None:
    try:
        return json.loads(heartbeat_path(folder, rank).read_bytes())
    except (OSError, ValueError):  # not yet written, or being written
        return None


class Heartbeat:
    """Without a folder, as under torchrun, it only carries the request to stop."""

    def __init__(self, folder: Path | None = None, rank: int = 0) -> None:
        self.folder, self.rank = folder, rank
        self.trained_seconds = 0.0  # by this launch's earlier ranks
        self.step, self.is_training, self.stop_requested = 0, False, False
        self._beats = 0
        self._outcome: dict[str, Any] | None = None
        self._writing = threading.Lock()

    def beat(self, *_: Any) -> None:
        """Note progress. It takes any arguments, so that it can be a torch hook."""
        self._beats += 1

    def begin_step(self, step: int) -> None:
        self.step = step
        self.beat()
        with suppress(OSError):
            self._write()  # now, so that a kill is reported at the right step

    def catch_stop_signals(self) -> None:
        """Only set a flag: a handler that talks to other ranks, as Lightning's does, can hang."""
        for number in stop_signals():
            signal.signal(number, lambda *_: setattr(self, "stop_requested", True))

    def start(self, supervisor_pid: int) -> None:
        if sys.platform == "linux":  # Reaches even a stopped process, which the thread cannot.
            with suppress(OSError, AttributeError):
                ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
        supervisor = psutil.Process(supervisor_pid)
        threading.Thread(target=self._keep_writing, args=[supervisor], daemon=True).start()

    def finish(self, status: int, message: str, restart: bool) -> None:
        """Tell the supervisor why this rank is about to end."""
        outcome = {"status": status, "message": message[:2000], "restart": restart}
        self._outcome = outcome | {"time": time.time()}
        with suppress(OSError):
            self._write()

    def _keep_writing(self, supervisor: psutil.Process) -> None:
        assert self.folder is not None
        while True:
            with suppress(Exception):  # Even short of memory, the next round may succeed.
                if not supervisor.is_running():
                    os._exit(1)
                self._write()
                self.stop_requested |= (self.folder / _STOP_FILE).read_bytes() == b"1"
            time.sleep(_PERIOD_SECONDS)

    def _write(self) -> None:
        if self.folder is None:
            return
        with self._writing, heartbeat_path(self.folder, self.rank).open("r+b") as file:
            stack = _main_stack()
            # Imports count as progress: at the start they are all that there is.
            state = {"progress": self._beats + len(sys.modules), "step": self.step, "stack": stack}
            state |= {
                "is_training": self.is_training,
                "outcome": self._outcome,
                "time": time.time(),
            }
            file.write(json.dumps(state).encode().ljust(_FILE_BYTES))


def _main_stack() -> list[str]:
    # In Python 3.11, a collection that starts here lets the main thread run on and free the frame
    # that is being read, which crashes the process.
    with paused_gc():
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        return [
            f"{each.f_code.co_filename[-120:]}:{line} in {each.f_code.co_name}"
            for each, line in islice(traceback.walk_stack(frame), _STACK_DEPTH)
        ]


def reserve_heartbeat(folder: Path, rank: int) -> None:
    heartbeat_path(folder, rank).write_bytes(b" " * _FILE_BYTES)
    (folder / _STOP_FILE).write_bytes(b"0")


def follow_parent(_: object = None) -> None:
    """For a helper process: leave stopping to the parent, and never outlive it."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
