"""Knows the files that a run's settings name by their content, wherever they have moved to."""

import json
from contextlib import suppress
from pathlib import Path

from lightning_tts.audio.files import find_audio_files
from lightning_tts.config.resuming import INPUT_PATHS
from lightning_tts.config.rules import settings_of
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.fingerprints import fingerprint
from lightning_tts.errors import require_format
from lightning_tts.files import digest, write_text
from lightning_tts.model_files.description import model_folder

_FORMAT_VERSION = 1


def store_inputs(path: Path, config: Config) -> None:
    """Those that are stored already stay: `model.init_from` may have trained on since."""
    known = _contents(config) | _stored(path)
    write_text(path, json.dumps({"format_version": _FORMAT_VERSION, "inputs": known}) + "\n")


def compare_inputs(path: Path, earlier: Config, config: Config) -> dict[str, bool]:
    """For each setting that names files then and now, whether they are the run's own.

    `model.init_from` is not read again, so it may be gone, or have changed where it lies.
    """
    then, now = _contents(earlier) | _stored(path), _contents(config)
    same = {key: now.get(key) == then[key] for key in then}
    old, new = earlier.model.init_from, config.model.init_from
    if old and new and (old == new or ("model.init_from" not in then and not Path(old).exists())):
        same["model.init_from"] = old == new or Path(old).name == Path(new).name
    return same


def _stored(path: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads(path.read_bytes())
        require_format(stored["format_version"], _FORMAT_VERSION, path)
        return stored["inputs"]
    return {}


def _contents(config: Config) -> dict[str, str]:
    paths = {key: Path(x) for key, x, _ in settings_of(config) if key in INPUT_PATHS and x}
    return {key: _digest_of(key, path) for key, path in paths.items() if path.exists()}


def _digest_of(key: str, path: Path) -> str:
    files = [path]
    if path.is_dir():
        is_model = key == "model.init_from"
        files = (
            sorted((model_folder(path) or path).glob("*")) if is_model else find_audio_files(path)
        )
    return digest([fingerprint(str(file), is_audio=True) for file in files])
