"""Our checkpoint files: in Lightning's format, holding plain data only."""

import errno
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import torch

from lightning_tts.errors import UserError, require_format
from lightning_tts.files import atomic_write
from lightning_tts.model_files.description import OWN_KEY, Description

# In 1, the whole run was one Lightning epoch, and Muon's groups followed from the weights' names.
CHECKPOINT_FORMAT_VERSION = 2
_WEIGHTS_PREFIX = "model."


def describe_checkpoint(checkpoint: dict[str, Any]) -> Description:
    """Its settings, symbols and step."""
    own = checkpoint[OWN_KEY]
    return Description(own["config"], own["symbols"], checkpoint["global_step"])


def network_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Under weight averaging, these are the average."""
    return {
        name.removeprefix(_WEIGHTS_PREFIX): x
        for name, x in checkpoint["state_dict"].items()
        if name.startswith(_WEIGHTS_PREFIX)
    }


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """A crash or a full disk leaves any earlier file of that name whole."""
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


def peek_checkpoint(path: Path) -> Description | None:
    """Without reading its weights. None if the file is not a checkpoint of ours."""
    try:
        return describe_checkpoint(torch.load(path, "meta", weights_only=True, mmap=True))
    except Exception:  # Another program's file may fail in any way.
        return None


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
