"""What can happen to a card in the middle of a run.

SIMULATED_GPU_MISHAP names a file that `plan` has written. The first process to reach that update
deletes the file, so a restarted run does not meet the mishap again.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from simulated_gpu import MISHAP_VARIABLE

_LOST_VARIABLE, _TAKEN_VARIABLE = "SIMULATED_GPU_LOST", "SIMULATED_GPU_TAKEN_MB"  # for runtime.c
_KERNELS_INTO_UPDATE = 100
_updates_done = 0
_kernels_until_failure = -1


def plan(file: Path, after_updates: int, taken_mb: int | None = None) -> dict[str, str]:
    """Another program takes `taken_mb`, or without that a launch fails. Returns the variables.

    The other program gets what is free or cached, and the rest as soon as this one lets go of it.
    """
    file.write_text(json.dumps([after_updates, taken_mb]), encoding="utf-8")
    return {MISHAP_VARIABLE: str(file)}


def install() -> None:
    register_optimizer_step_post_hook(_after_step)


def before_kernel() -> None:
    global _kernels_until_failure
    if _kernels_until_failure > 0:
        _kernels_until_failure -= 1
    elif _kernels_until_failure == 0:
        os.environ[_LOST_VARIABLE] = "1"
        torch.cuda.synchronize()  # It raises torch's own error, now and ever after.


def _after_step(optimizer: torch.optim.Optimizer, *_) -> None:
    global _updates_done, _kernels_until_failure
    _updates_done += any(x.is_cuda for group in optimizer.param_groups for x in group["params"])
    with suppress(KeyError, FileNotFoundError):
        file = Path(os.environ[MISHAP_VARIABLE])
        after_updates, taken_mb = json.loads(file.read_bytes())
        if _updates_done == after_updates:
            file.unlink()
            if taken_mb:
                torch.cuda.empty_cache()
                os.environ[_TAKEN_VARIABLE] = str(taken_mb)
            else:
                _kernels_until_failure = _KERNELS_INTO_UPDATE
