"""Faults on purpose, for `doctor --drill`, the tests and the soak.

LIGHTNING_TTS_FAULTS lists them as `kind@step:rank`, separated by commas. Each is injected once in a
run folder's life, however often the ranks are restarted.
"""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from lightning_tts.diagnostics.drill import FAULTS_VARIABLE
from lightning_tts.errors import UserError
from lightning_tts.training.module import SpeechModule


def _raises(message: str) -> Callable[[], None]:
    def inject() -> None:
        raise RuntimeError(f"{message} (injected)")

    return inject


_NO_MEMORY = _raises("CUDA out of memory")
# Each kind's moment and its effect.
_KINDS: dict[str, tuple[str, Callable[[], object]]] = {
    "oom-forward": ("forward", _NO_MEMORY),
    "oom-backward": ("backward", _NO_MEMORY),
    "oom-validation": ("validation", _NO_MEMORY),
    "bad-param": ("forward", _raises("cuDNN error: CUDNN_STATUS_BAD_PARAM")),
    "launch-failure": ("backward", _raises("CUDA error: unspecified launch failure")),
    "kill": ("backward", lambda: psutil.Process().kill()),
    "kill-validation": ("validation", lambda: psutil.Process().kill()),
    "hang": ("forward", lambda: time.sleep(86_400)),
}


class FaultInjector:
    def __init__(self, module: SpeechModule, folder: Path, rank: int) -> None:
        self.module = module
        self.folder = folder / ".faults"
        self.pending: list[tuple[str, int, str]] = []
        for number, fault in enumerate(filter(None, os.environ[FAULTS_VARIABLE].split(","))):
            match = re.fullmatch(r"([a-z-]+)@(\d+):(\d+)", fault)
            if not match or match[1] not in _KINDS:
                raise UserError(f"{FAULTS_VARIABLE}: {fault!r} is not kind@step:rank.")
            if int(match[3]) == rank:
                self.pending.append((match[1], int(match[2]), f"{number}-{match[1]}-{match[2]}"))
        first, *_ = module.model.children()
        first.register_forward_hook(
            lambda *args: self._after_first_layer(*args)
        )  # see `ProgressHooks`

    def _after_first_layer(self, layer: Any, inputs: Any, output: Any) -> None:
        self._inject("forward" if layer.training else "validation")
        if output.requires_grad:  # By then, the later layers have their gradients.
            output.register_hook(lambda _: self._inject("backward"))

    def _inject(self, moment: str) -> None:
        for kind, step, name in self.pending:
            is_due = step == self.module.task.step and _KINDS[kind][0] == moment
            if is_due and not (self.folder / name).exists():
                self.folder.mkdir(exist_ok=True)
                (self.folder / name).touch()
                _KINDS[kind][1]()
