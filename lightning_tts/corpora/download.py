"""Fetches a corpus's archive, resuming where an earlier try ended, and unpacks it safely."""

import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from pathlib import Path, PureWindowsPath

from filelock import FileLock
from tqdm import tqdm

from lightning_tts.errors import RunError, UserError
from lightning_tts.files import digest

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 2**16


def download_corpus(url: str, root: Path) -> None:
    """Make `root` hold the corpus, unless it already holds something. It appears whole or not."""
    root.parent.mkdir(parents=True, exist_ok=True)
    archive = root.with_name(f"{root.name}.{digest(url)[:8]}.download")
    with FileLock(root.with_name(f".{root.name}.lock")):
        if root.exists() and (root.is_file() or any(root.iterdir())):
            return
        _fetch(url, archive)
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


def _fetch(url: str, archive: Path) -> None:
    for _ in range(_ATTEMPTS):
        try:
            return _fetch_rest(url, archive)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(error)
    raise RunError(
        f"{url}: the download failed ({cause}). Run the command again to continue it, or unpack "
        "the archive yourself and set data.root."
    )


def _fetch_rest(url: str, archive: Path) -> None:
    have = archive.stat().st_size if archive.exists() else 0
    request = urllib.request.Request(url, headers={"User-Agent": "lightning-tts"})
    if have:
        request.add_header("Range", f"bytes={have}-")
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
            return
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        have = 0
    length = response.headers.get("Content-Length")
    total = have + int(length) if length else None
    bar = tqdm(
        desc="Downloading", total=total, initial=have, unit="B", unit_scale=True, disable=None
    )
    with response, bar, archive.open("ab" if have else "wb") as file:
        while block := response.read(_BLOCK_BYTES):
            bar.update(file.write(block))
        if total is not None and file.tell() < total:
            raise OSError(f"the connection closed after {file.tell():,} of {total:,} bytes")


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
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the archive's
            raise
        archive.unlink()
        raise RunError(
            f"{archive}: the archive is damaged ({error}), and was deleted. Run the command again."
        ) from None
