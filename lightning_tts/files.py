"""Writing files so that a crash or a full disk leaves the old version whole."""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from lightning_tts.errors import UserError

UNFINISHED_FILE = "UNFINISHED"  # lies in a new folder until its command has ended well
_PARTIAL_NAME = re.compile(r"(.+)\.\d+\.partial")
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))
_REPLACE_WAITS_SECONDS = (0.05, 0.15, 0.3, 0.5, 1, 2)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` only once it is complete and on the disk.

    A link is followed. A pipe or a device is given the complete file.
    """
    if is_stream(path):
        with tempfile.TemporaryFile() as spool, path.open("ab") as stream:
            yield spool
            spool.seek(0)
            shutil.copyfileobj(spool, stream)
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(target)
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # A private file stays private.
            shutil.copymode(target, partial)
        _replace(partial, target)
    except OSError as error:
        if error.filename in (None, str(partial)):  # A failed write names no file.
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while either file is open, as it is for a moment in a virus scanner."""
    for seconds in _REPLACE_WAITS_SECONDS:
        with suppress(PermissionError):
            return os.replace(partial, target)
        time.sleep(seconds)
    cause = "it is read-only, or another program such as a virus scanner holds it open"
    raise PermissionError(errno.EACCES, cause)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device. /dev/stdout is, wherever it leads."""
    is_special = os.path.exists(path) and not (path.is_file() or path.is_dir())
    return is_special or (path.parent in _STREAM_FOLDERS and path.is_symlink())


def partial_path(path: Path) -> Path:
    """Beside `path`, since a rename is atomic only within one filesystem."""
    return path.with_name(f"{path.name}.{os.getpid()}.partial")


def partial_files(folder: Path) -> dict[Path, str]:
    """What killed writers have left in `folder`, each with the name that it was to get."""
    matches = {path: _PARTIAL_NAME.fullmatch(path.name) for path in folder.glob("*.partial")}
    return {path: match[1] for path, match in matches.items() if match}


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def require_new_folder(folder: Path) -> None:
    """It may exist if it is empty, or if a command that was making it has been stopped."""
    is_used = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if is_used and not (folder / UNFINISHED_FILE).is_file():
        raise UserError(f"{folder}: is not empty. Name a new folder.")


@contextmanager
def unfinished_folder(folder: Path) -> Iterator[None]:
    """Mark a new folder while it is written, so that a stopped command can be run again."""
    require_new_folder(folder)
    is_made, mark = not folder.exists(), folder / UNFINISHED_FILE
    Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)
    mark.touch()
    for path in partial_files(folder):
        path.unlink()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if list(folder.iterdir()) == [mark]:
                mark.unlink()
                if is_made:
                    folder.rmdir()
        raise
    mark.unlink()


def cache_dir(kind: str) -> Path:
    """The folder for results that can be made again. Corpora may be read-only, so it is ours."""
    default = platformdirs.user_cache_dir("lightning-tts", appauthor=False)
    folder = Path(os.environ.get("LIGHTNING_TTS_CACHE") or default).absolute() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"{folder}: cannot make the cache folder ({error.strerror}). "
            "Set LIGHTNING_TTS_CACHE to a folder that you can write to."
        ) from None
    return folder


def digest(value: object) -> str:
    """A short hash of plain data, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
