"""A run's checkpoints, such as `step-00001000.ckpt`: which are kept, and which is best."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError
from lightning_tts.model_files.checkpoint import is_whole
from lightning_tts.runs.logs import Line, MetricsLog

_LATE_FRACTION = 0.75


def is_validation_step(config: Config, step: int) -> bool:
    return step % config.trainer.validate_every_n_steps == 0 or step >= config.trainer.max_steps


def _is_scheduled(line: Line) -> bool:
    return line.get("scheduled", True)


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

    def best_step(self, monitor: str, mode: str) -> int | None:
        """The kept checkpoint that scored best on the newest validation set."""
        return next(reversed(self._best_by_set(monitor, mode)), None)

    def averaged_steps(self, count: int) -> list[int]:
        """The newest, and the scheduled validations before it within the run's last quarter."""
        steps = self.steps()
        late = self.metrics.validations(x for x in steps[:-1] if x >= _LATE_FRACTION * steps[-1])
        return [*(line["step"] for line in late if _is_scheduled(line)), *steps[-1:]][-count:]

    def prune(self, keep: int, monitor: str, mode: str) -> None:
        """Delete all but the newest `keep`, those to average, and each validation set's best."""
        kept = {*self._best_by_set(monitor, mode), *self.averaged_steps(keep)}
        for step in set(self.steps()[:-keep]) - kept:
            with suppress(OSError):  # Windows refuses while it is being read. The next try will do.
                self.path(step).unlink()

    def _best_by_set(self, monitor: str, mode: str) -> list[int]:
        """Scores on different validation sets say nothing of each other. The newest set is last."""
        by_set: dict[int | None, list[Line]] = {}
        validations = self.metrics.validations(self.steps())
        # Earlier releases did not name the set, so there it is known by its size.
        by_size = {line.get("utterances"): line.get("dev_set") for line in validations}
        for line in (x for x in validations if None not in (x["loss"], x.get(monitor))):
            name = line.get("dev_set", by_size[line.get("utterances")])
            by_set[name] = [*by_set.pop(name, []), line]
        sign = -1 if mode == "max" else 1
        # A validation at a stop is there by the clock, so it counts only if there is no other.
        return [
            min(lines, key=lambda x: (not _is_scheduled(x), sign * x[monitor], x["loss"]))["step"]
            for lines in by_set.values()
        ]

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
