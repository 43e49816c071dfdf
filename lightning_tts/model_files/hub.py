"""Hugging Face models, by name or in a folder. `transformers` does the fetching and loading.

No model's own code is ever run.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from lightning_tts.errors import UserError, first_line, needs_extra, require_format
from lightning_tts.model_files.description import DESCRIPTION_FILE, OWN_KEY

EXPORT_FORMAT_VERSION = 1  # of what we keep under `OWN_KEY` in an exported config.json
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_model(source: Path) -> bool:
    """Whether it is a `transformers` folder, or can only be a name on the Hub."""
    if source.exists():
        return (source / "config.json").is_file() and not (source / DESCRIPTION_FILE).is_file()
    return bool(_HUB_NAME.fullmatch(source.as_posix())) and not source.parent.exists()


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without its progress bars or its tables of unused weights."""
    with needs_extra("pretrained", "a Hugging Face model"):
        import transformers
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def from_pretrained(class_name: str, source: Path, **options: Any) -> Any:
    """`transformers.CLASS.from_pretrained`, with any failure as one line that keeps its cause."""
    with quiet_transformers() as transformers:
        try:
            load = getattr(transformers, class_name).from_pretrained
            return load(source.as_posix(), trust_remote_code=False, **options)
        except Exception as error:  # Damage shows as almost any error.
            what = (
                "cannot be loaded" if source.exists() else "is no folder here, and was not fetched"
            )
            raise UserError(f"{source.as_posix()}: {what}: {first_line(error)}") from None


def pretrained_model(class_name: str, source: Path, **options: Any) -> Any:
    """As `from_pretrained`, for a model, which must have all its weights."""
    model, report = from_pretrained(class_name, source, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{source.as_posix()}: its weights lack {missing[0]}. Save it again.")
    return model


@contextmanager
def written_whole(folder: Path) -> Iterator[Path]:
    """A place to save in. Its files then move to `folder`, so that a full disk leaves no half."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield Path(scratch)
        for path in Path(scratch).iterdir():
            path.chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private.
            path.replace(folder / path.name)


def hub_config(source: Path) -> Any:
    """Its `config.json`. Do not change the result, which may be shared."""
    return from_pretrained("AutoConfig", source) if source.exists() else _fetched_config(source)


@cache
def _fetched_config(name: Path) -> Any:
    return from_pretrained("AutoConfig", name)


def architecture_of(source: Path) -> dict[str, Any]:
    """What is needed of its config to build the network again."""
    dropped = ("auto_map", "gradient_checkpointing", "dtype", "torch_dtype", OWN_KEY)
    config = hub_config(source).to_diff_dict()
    return {key: x for key, x in config.items() if key not in dropped and not key.startswith("_")}


def exported_settings(source: Path) -> dict[str, Any]:
    """By dotted key: what `export` has kept of our own settings. Empty for another's model."""
    own = getattr(hub_config(source), OWN_KEY, {"format_version": 1})
    require_format(own.get("format_version"), EXPORT_FORMAT_VERSION, source / "config.json")
    return dict(own.get("settings", {}))


def kept_in_export(config: Any, *model_settings: str) -> dict[str, Any]:
    """What to add to an exported config.json, of a run's `Config`, for `exported_settings`."""
    kept = {f"text.{name}": value for name, value in vars(config.text).items()}
    kept |= {f"model.{name}": getattr(config.model, name) for name in model_settings}
    return {OWN_KEY: {"format_version": EXPORT_FORMAT_VERSION, "settings": kept}}
