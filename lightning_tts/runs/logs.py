"""Logs with one JSON object a line."""

import json
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_tts.errors import warn
from lightning_tts.files import write_text


class JsonLog:
    def __init__(self, path: Path) -> None:
        self.path, self._has_failed = path, False

    def append(self, record: dict[str, Any]) -> None:
        """A full disk costs the line, not the run. JSON has no NaN, so that becomes null."""
        record = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in record.items()
        }
        try:
            with self.path.open("a+b") as file:
                if file.tell():  # A killed writer may have left half a line.
                    file.seek(-1, 2)
                    file.write(b"" if file.read(1) == b"\n" else b"\n")
                file.write(json.dumps(record).encode() + b"\n")
        except OSError as error:
            if not self._has_failed:
                warn(f"{self.path}: lines are being lost ({error.strerror}). Training goes on.")
            self._has_failed = True

    def read(self) -> list[dict[str, Any]]:
        records = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValueError):
                records.append(json.loads(line))
        return records

    def forget_after(self, step: int) -> None:
        """Drop the lines of updates that are about to be done again."""
        kept = [record for record in self.read() if record["step"] <= step]
        write_text(self.path, "".join(json.dumps(record) + "\n" for record in kept))


class EventLog(JsonLog):
    """Written by every rank and by the supervisor."""

    def record(self, event: str, step: int, rank: int | None, cause: str, **more: Any) -> None:
        record = {"event": event, "step": step, "rank": rank, "cause": cause, **more}
        lock = FileLock(self.path.with_name(".events.lock"))
        with suppress(OSError):  # A frozen rank may hold the lock; the line matters more.
            lock.acquire(timeout=2)
        self.append(record | {"time": round(time.time(), 3)})
        lock.release()
