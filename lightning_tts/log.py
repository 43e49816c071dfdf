"""Messages for the user, on the `lightning_tts` logger, and text made safe to show."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any, TextIO

from tqdm import tqdm

logger = logging.getLogger("lightning_tts")


class _Console(logging.Handler):
    """Progress goes to standard output and warnings to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        stream, text = sys.stdout, record.getMessage()
        if record.levelno >= logging.WARNING:
            stream, text = sys.stderr, f"{record.levelname.lower()}: {text}"
        with suppress(OSError):
            tqdm.write(text, stream)
            stream.flush()


class _ForgivingStream:
    """Drops what cannot be written, to a closed terminal or pipe or a full disk."""

    def __init__(self, stream: TextIO, raised: Container[int | None]) -> None:
        self._stream, self._raised = stream, raised

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            if error.errno in self._raised:
                raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def ignore_output_errors(but: Container[int | None] = ()) -> None:
    """For a command whose result is its files. It covers libraries and users' callbacks too.

    Args:
        but: The error numbers that standard output still raises.
    """
    for name, raised in (("stdout", but), ("stderr", ())):
        if stream := getattr(sys, name):
            setattr(sys, name, _ForgivingStream(stream, raised))


def log_to_console() -> None:
    """For the commands. A level or a handler that the calling program has set is kept."""
    logger.setLevel(logger.level or logging.INFO)
    if not logger.handlers:
        logger.addHandler(_Console())
        logger.propagate = False


def printable(text: str) -> str:
    """Escape control characters, so that a corpus's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def command_line(words: Sequence[str]) -> str:
    """A command, quoted for this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return printable(join(words))


def counted(count: int, noun: str) -> str:
    """`1 speaker`, `1,200 speakers`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], limit: int = 5) -> str:
    """`a, b, c and 12 more`."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown
