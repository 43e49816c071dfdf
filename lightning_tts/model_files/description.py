"""What is known of a model without its weights, and where our own saved models lie."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from lightning_tts.errors import UserError, first_line, require_format

MODEL_FORMAT_VERSION = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
OWN_KEY = "lightning_tts"  # holds our part of a checkpoint, or of another program's config.json
SHIPPED_DIR = Path(__file__).parents[1] / "voices"


class Description(NamedTuple):
    config: dict[str, Any]  # nested, or by dotted key; it may lack sections
    symbols: list[str]
    step: int = 0  # the updates behind the weights
    is_foreign: bool = False  # in another program's format
    guessed_language: str = "en"  # for a foreign model that states none


def is_shipped(path: Path) -> bool:
    """Whether it names a model in the package. A user's own file of that name comes first."""
    return not path.exists() and path in (Path(x.name) for x in SHIPPED_DIR.iterdir())


def model_folder(path: Path) -> Path | None:
    """The saved model that `path` is, or that the run in `path` holds."""
    folders = [SHIPPED_DIR / path] if is_shipped(path) else [path, path / "model"]
    return next((folder for folder in folders if (folder / DESCRIPTION_FILE).is_file()), None)


def read_description(folder: Path) -> Description:
    """Of a saved model."""
    try:
        stored = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        require_format(stored["format_version"], MODEL_FORMAT_VERSION, folder / DESCRIPTION_FILE)
        return Description(dict(stored["config"]), list(stored["symbols"]), int(stored["step"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(folder, error) from None


def damaged(source: object, error: Exception) -> UserError:
    """The error for a stored model that cannot be read."""
    return UserError(f"{source}: the model is damaged ({first_line(error)}). Copy it again.")
