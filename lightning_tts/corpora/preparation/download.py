"""Downloads a corpus's archive, verifies it, and unpacks it safely."""

import lzma
import shutil
import sys
import tarfile
import zlib
from pathlib import Path, PureWindowsPath

import pooch
from filelock import FileLock

from lightning_tts.errors import RunError, UserError, first_line
from lightning_tts.files import digest


def download_corpus(url: str, root: Path, sha256: str | None = None) -> None:
    """Download and unpack into `root`, atomically. Does nothing if `root` is not empty."""
    root.parent.mkdir(parents=True, exist_ok=True)
    archive = root.with_name(f"{root.name}.{digest(url)[:8]}.download")
    with FileLock(root.with_name(f".{root.name}.lock")):
        if root.exists() and (root.is_file() or any(root.iterdir())):
            return
        _fetch(url, archive, sha256)
        staging = root.with_name(f"{root.name}.unpacking")
        try:
            shutil.rmtree(staging, ignore_errors=True)
            _unpack(archive, staging)
            if root.exists():
                root.rmdir()
            inside = list(staging.iterdir())
            (inside[0] if len(inside) == 1 and inside[0].is_dir() else staging).rename(root)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        archive.unlink()


def _fetch(url: str, archive: Path, sha256: str | None) -> None:
    name = archive.name
    store = pooch.Pooch(archive.parent, "", {name: sha256}, {name: url}, retry_if_failed=2)
    try:
        store.fetch(name, progressbar=sys.stderr.isatty())
    except (OSError, ValueError) as error:
        raise RunError(
            f"{url}: the download failed ({first_line(error)}). Run the command again, check "
            "recipe.download_url and recipe.download_sha256, or unpack the archive yourself and "
            "set data.root."
        ) from None


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        with tarfile.open(archive) as members:
            for member in members:
                # Read as a Windows path, a name splits at both kinds of slash and shows its drive.
                path = PureWindowsPath(member.name)
                is_plain = member.isfile() or member.isdir()
                if not is_plain or path.anchor or ".." in path.parts or ":" in member.name:
                    raise UserError(
                        f"{archive}: {member.name!r} is a link or leads outside the folder, so the "
                        "archive was not unpacked. Check recipe.download_url."
                    )
                if source := members.extractfile(member):
                    target = folder.joinpath(*path.parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(source, file)
            # The decompressor checks its CRC at the end of the stream, which tarfile never reads.
            while members.fileobj.read(2**20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # a disk error, such as no space left
            raise
        archive.unlink()
        raise RunError(
            f"{archive}: the archive is damaged ({first_line(error)}), and was deleted. "
            "Run the command again."
        ) from None
