"""The rules for every file and folder that a command writes. `Command` applies them."""

import errno
import gzip
import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from lightning_tts.errors import Stopped, UserError
from lightning_tts.files import is_stream, partial_path, unfinished_folder
from lightning_tts.log import ignore_output_errors

T = TypeVar("T")

STANDARD_OUTPUT = Path("-")
_HEAD_BYTES = 2**20

# How each kind of file that we write begins.
AUDIO = rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|\xff[\xe0-\xfd]"
PNG = rb"\x89PNG"
ONNX = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]"  # its version, and then another field
TRN = rb"[^\n\0]*\(\S+-\S+\)\n"
CUTS = rb'[^\n]*"recording": \{"id": ("[^"]*"), "sources": [^\n]*"source": \1'  # named by its path
TRANSCRIPTS = (
    rb'\{"audio": |1\r?\n\d+:\d\d:\d\d,'  # json and srt
    rb"|[^\x00-\x1f]*\.\w+\t[^\x00-\x09\x0b-\x1f]*\n|(?![{\[])[^\x00-\x1f|]*\n?\Z"  # txt
)


class Output(click.Path):
    """The type of a parameter that names a file to write.

    Args:
        kind: A pattern for the start of the files that may be replaced.
    """

    def __init__(self, kind: bytes = b"", *, allow_dash: bool = False) -> None:
        super().__init__(readable=False, allow_dash=allow_dash, path_type=Path)
        self.name, self.kind = "file", kind

    def files(self, path: Path) -> list[Path]:
        """Those that would be replaced."""
        return [path]

    def is_new_folder(self, path: Path) -> bool:
        return False


class OutputFolder(Output):
    """A folder in which the files that match `pattern` are written. With none, it must be new."""

    def __init__(self, pattern: str = "", kind: bytes = b"") -> None:
        super().__init__(kind)
        self.name, self.pattern = "directory", pattern

    def files(self, path: Path) -> list[Path]:
        return sorted(path.glob(self.pattern)) if self.pattern else []

    def is_new_folder(self, path: Path) -> bool:
        return not self.pattern


class ExportTarget(Output):
    """An ONNX file by its suffix, or else a new folder."""

    def files(self, path: Path) -> list[Path]:
        return [] if self.is_new_folder(path) else [path]

    def is_new_folder(self, path: Path) -> bool:
        return path.suffix.lower() != ".onnx"


@contextmanager
def guarded_outputs(ctx: click.Context) -> Iterator[None]:
    """Check a command's outputs, and then let it work. SIGTERM then stops it as Ctrl-C does."""
    check_outputs()
    with ExitStack() as stack:
        if outputs := _outputs(ctx):
            ignore_output_errors(but=(errno.ENOSPC, errno.EFBIG))
            if threading.current_thread() is threading.main_thread():
                before = signal.signal(signal.SIGTERM, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGTERM, before)
        for path, output in outputs:
            if output.is_new_folder(path):
                stack.enter_context(unfinished_folder(path))
        yield


@contextmanager
def keeping_finished(parts: Iterable[T]) -> Iterator[Iterator[T]]:
    """Yield `parts`, cut short by Ctrl-C if any is finished. The stop then follows the block."""
    is_stopped = False

    def finished() -> Iterator[T]:
        nonlocal is_stopped
        has_any = False
        try:
            for part in parts:
                has_any = True
                yield part
        except KeyboardInterrupt:
            if not has_any:
                raise
            is_stopped = True

    yield finished()
    if is_stopped:
        raise Stopped("stopped early. The output holds only what was finished.")


def check_outputs(more_inputs: Iterable[str | Path] = ()) -> None:
    """Refuse an output that is an input, would replace another kind of file, or cannot be written.

    Any other parameter that names a file is an input, and so are the paths in `more_inputs`.
    """
    if not (outputs := _outputs(ctx := click.get_current_context())):
        return
    others = (x for x in ctx.command.params if not isinstance(x.type, Output))
    given = (ctx.params.get(parameter.name or "") for parameter in others)
    names = [x for value in given for x in (value if isinstance(value, tuple) else [value])]
    paths = [x for x in names if isinstance(x, (str, Path)) and os.path.isfile(x)]
    inputs = {_identity(path): path for path in (*paths, *more_inputs)}
    for path, output in outputs:
        is_folder = isinstance(output, OutputFolder) or output.is_new_folder(path)
        for file in (path, *output.files(path)):
            if (identity := _identity(file)) and identity in inputs:
                raise UserError(
                    f"{file}: this command reads it, as {inputs[identity]}. Name another output."
                )
        for file in filter(Path.is_file, output.files(path)):
            if (head := _head(file)) and not re.match(output.kind, head, re.DOTALL):
                raise UserError(
                    f"{file}: exists, and is not a file of the kind that this command writes. "
                    "Name another output, or delete it."
                )
        _require_writable(path, is_folder)


def _outputs(ctx: click.Context) -> list[tuple[Path, Output]]:
    return [
        (path, parameter.type)
        for parameter in ctx.command.params
        if isinstance(parameter.type, Output)
        and (path := ctx.params.get(parameter.name or ""))
        and not (parameter.type.allow_dash and path == STANDARD_OUTPUT)
        and not (is_stream(path) and not isinstance(parameter.type, OutputFolder))
    ]


def _identity(path: str | Path) -> tuple[int, int] | str | None:
    """The same for every link to a file, and every spelling of its name."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    return None


def _head(path: Path) -> bytes:
    opener: Callable[..., Any] = gzip.open if path.name.endswith(".jsonl.gz") else open
    with suppress(gzip.BadGzipFile, EOFError), opener(path, "rb") as file:
        return file.read(_HEAD_BYTES)
    return b"\0"


def _require_writable(path: Path, is_folder: bool) -> None:
    """By a trial in the nearest folder that exists, which leaves nothing behind."""
    target = Path(os.path.realpath(path), "trial" if is_folder else "")
    nearest = next(folder for folder in target.parents if folder.exists())
    if not nearest.is_dir():
        raise UserError(f"{nearest}: is a file, where the output needs a folder. Name another.")
    if target.is_dir():
        raise UserError(f"{path}: is a folder. Name a file.")
    try:
        if target.exists():
            target.open("ab").close()
        (trial := partial_path(nearest / target.name)).touch()
        trial.unlink()
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}). Name another.") from None
