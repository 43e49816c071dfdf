"""A run's checkpoints: `step-00001000.ckpt`, in Lightning's format, holding plain data only."""

import errno
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import torch

from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError, require_format
from lightning_tts.files import atomic_write
from lightning_tts.model_files.weights import OWN_KEY
from lightning_tts.runs.logs import MetricsLog

CHECKPOINT_FORMAT_VERSION = 1
WEIGHTS_PREFIX = "model."
_LATE_FRACTION = 0.75


def is_validation_step(config: Config, step: int) -> bool:
    return step % config.trainer.validate_every_n_steps == 0 or step >= config.trainer.max_steps


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch's writer hides a full disk behind its own error
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path, file: IO[bytes] | None = None) -> dict[str, Any]:
    """file: `path`, if it is open already."""
    try:
        checkpoint = torch.load(file or path, map_location="cpu", weights_only=True)
        version = checkpoint[OWN_KEY]["format_version"]
    except (pickle.UnpicklingError, LookupError, TypeError, EOFError, RuntimeError) as error:
        if "alloc" in str(error).lower():
            raise
        raise UserError(f"{path}: is damaged, or is not a lightning-tts checkpoint.") from None
    require_format(version, CHECKPOINT_FORMAT_VERSION, path)
    return checkpoint


def is_our_checkpoint(path: Path) -> bool:
    try:
        return OWN_KEY in torch.load(path, map_location="meta", weights_only=True, mmap=True)
    except Exception:  # Another program's file may fail in any way.
        return False


def is_whole(file: IO[bytes]) -> bool:
    """torch does not check its archives' checksums, so a flipped bit would load unnoticed."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        # A disk that fails to answer says nothing about the file. EINVAL is a seek to a bad offset.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        return False
    finally:
        file.seek(0)


class Checkpoints:
    def __init__(self, folder: Path, metrics: MetricsLog) -> None:
        self.folder = folder
        self.metrics = metrics

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.ckpt"

    def steps(self) -> list[int]:
        """Oldest first."""
        names = (re.fullmatch(r"step-(\d{8,})\.ckpt", path.name) for path in self.folder.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def best_step(self, config: Config, monitor: str, mode: str) -> int | None:
        """The kept checkpoint with the best validation metric; of equals, the lowest loss."""
        lines = self.metrics.validations(self.steps())
        lines = [line for line in lines if None not in (line["loss"], line.get(monitor))]
        # A validation at a stop is there by the clock, so it counts only if there is no other.
        lines = [line for line in lines if is_validation_step(config, line["step"])] or lines
        sign = -1 if mode == "max" else 1
        return min(((sign * x[monitor], x["loss"], x["step"]) for x in lines), default=[None])[-1]

    def averaged_steps(self, config: Config) -> list[int]:
        """The newest, and the validation steps before it within the run's last quarter."""
        steps = self.steps()
        late = [step for step in steps[:-1] if step >= _LATE_FRACTION * steps[-1]]
        scheduled = [step for step in late if step % config.trainer.validate_every_n_steps == 0]
        return [*scheduled, *steps[-1:]][-config.checkpoint.keep :]

    def prune(self, config: Config, monitor: str, mode: str) -> None:
        kept = {self.best_step(config, monitor, mode), *self.averaged_steps(config)}
        for step in set(self.steps()[: -config.checkpoint.keep]) - kept:
            with suppress(OSError):  # Windows refuses while it is being read. The next try will do.
                self.path(step).unlink()

    def newest_whole_step(self, on_damage: Callable[[int, str], None]) -> int:
        """0 if there is no checkpoint. Damaged ones are set aside, never deleted."""
        steps, whole = self.steps(), 0
        for step in reversed(steps):
            with self.path(step).open("rb") as file:
                if is_whole(file):
                    whole = step
                    break
        if steps and not whole:
            raise UserError(
                f"{self.folder}: every checkpoint is damaged. Restore one from a backup, or "
                "set another run.dir to start again."
            )
        for step in steps[steps.index(whole) + 1 :] if steps else []:
            path = self.path(step)
            path.replace(path.with_suffix(".damaged"))
            on_damage(step, f"{path} is damaged; falling back to {self.path(whole).name}")
        return whole
