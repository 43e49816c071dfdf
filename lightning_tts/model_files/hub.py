"""Models of the wav2vec2 family as Hugging Face publishes them, by name or in a folder.

Only JSON is read here. No model's own code is ever fetched or run.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

from lightning_tts.errors import UserError, first_line, needs_extra, require_format

FAMILY = ("wav2vec2", "hubert", "wavlm")  # XLS-R and MMS are of the first type
OWN_KEY = "lightning_tts"  # in the config.json of a model that we exported
OWN_FORMAT_VERSION = 1
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def is_hub_model(source: Path) -> bool:
    if source.exists():
        return (source / "config.json").is_file() and not (source / "model.json").is_file()
    return bool(_HUB_NAME.fullmatch(source.as_posix())) and not source.parent.exists()


@cache
def published_folder(source: Path) -> Path:
    """The folder itself, or the Hub's copy in its cache, which is fetched on first use."""
    if source.is_dir():
        return source
    with needs_extra("pretrained", f"{source}, which is no folder here,"):
        from huggingface_hub import hf_hub_download

    def fetch(*names: str, revision: str | None = None) -> Path | None:
        """The first of these files that the cache has, or else that the Hub has."""
        for is_local in (True, False):
            for name in names:
                with suppress(Exception):  # Each version of the client has errors of its own.
                    found = hf_hub_download(
                        source.as_posix(), name, revision=revision, local_files_only=is_local
                    )
                    return Path(found)
        return None

    if not (config := fetch("config.json")):
        raise UserError(
            f"{source.as_posix()}: is no folder here, and could not be fetched from Hugging Face. "
            "Check the name and the network, or give the model's folder."
        )
    # Before the weights, which may be gigabytes.
    has_head = _has_ctc_head(_read_architecture(config.parent, source))
    text_files = [("vocab.json",), ("tokenizer_config.json",)] if has_head else []
    for names in (*text_files, _PROCESSOR_FILES, _WEIGHT_FILES):
        if not fetch(*names, revision=config.parent.name):
            raise UserError(
                f"{source.as_posix()}: {names[0]} could not be fetched. Check the network, or save "
                "the model and its processor in a folder with transformers, and give that."
            )
    return config.parent


def published_settings(source: Path) -> dict[str, Any]:
    """The settings that its weights depend on, by dotted key."""
    folder = published_folder(source)
    architecture = _read_architecture(folder, source)
    with _explained(source):
        name = next((x for x in _PROCESSOR_FILES if (folder / x).is_file()), _PROCESSOR_FILES[0])
        processor = _read_json(folder / name)
        processor = processor.get("feature_extractor", processor)
        hop_samples = prod(architecture["conv_stride"])
        return {
            "model.architecture": json.dumps(architecture),
            "model.standardize": processor["do_normalize"],
            "features.sample_rate_hz": processor["sampling_rate"],
            "features.hop_samples": hop_samples,
            # It has no spectrum, so these are the same whatever the recipe.
            "features.n_fft": 2 * hop_samples,
            "features.n_mels": 80,
            "features.max_frequency_hz": processor["sampling_rate"] / 2,
        }


def exported_settings(source: Path) -> dict[str, Any]:
    """By dotted key: what `export` has kept of our own settings. Empty for another's model."""
    with _explained(source):
        own = _read_json(published_folder(source) / "config.json").get(OWN_KEY)
        if own is None:
            return {}
        require_format(own["format_version"], OWN_FORMAT_VERSION, source / "config.json")
        return dict(own["settings"])


def published_symbols(source: Path) -> dict[str, int]:
    """The head's row for each symbol as we write it, from the blank on. Empty with no CTC head."""
    folder = published_folder(source)
    if not _has_ctc_head(_read_architecture(folder, source)):
        return {}
    with _explained(source):
        rows = _read_json(folder / "vocab.json")
        tokenizer = _read_json(folder / "tokenizer_config.json")
        if isinstance(next(iter(rows.values())), dict):  # MMS has one for each language.
            rows = rows[tokenizer["target_lang"]]

        def special(kind: str, default: str) -> str:
            token = tokenizer.get(f"{kind}_token") or default
            return token["content"] if isinstance(token, dict) else token

        blank_row = rows.pop(special("pad", "<pad>"))
        for kind, default in (("unk", "<unk>"), ("bos", "<s>"), ("eos", "</s>")):
            rows.pop(special(kind, default), None)
        names = {special("word_delimiter", "|"): " "}
        if "Phoneme" in tokenizer.get("tokenizer_class", ""):
            names |= {name: f" {name}" for name in rows.keys() - names.keys()}
        elif "".join(rows).isupper() and not exported_settings(source):
            names |= {name: name.lower() for name in rows.keys() - names.keys()}
        ordered = sorted(rows, key=rows.get)
        return {"<blank>": blank_row} | {names.get(name, name): rows[name] for name in ordered}


def _read_architecture(folder: Path, source: Path) -> dict[str, Any]:
    with _explained(source):
        config = _read_json(folder / "config.json")
        kind = config.get("model_type")
    if kind not in FAMILY:
        raise UserError(
            f"{source.as_posix()}: is a {kind} model. Give a CTC model of the wav2vec2 family: "
            "wav2vec2, XLS-R, MMS, HuBERT or WavLM."
        )
    for key in ("add_adapter", "conv_pos_batch_norm"):  # Both depend on a batch's padding.
        if config.get(key):
            raise UserError(f"{source.as_posix()}: has {key}, which is not supported.")
    dropped = ("auto_map", "gradient_checkpointing", "dtype", "torch_dtype", OWN_KEY)
    return {key: x for key, x in config.items() if key not in dropped and not key.startswith("_")}


def _has_ctc_head(architecture: dict[str, Any]) -> bool:
    return any(name.endswith("ForCTC") for name in architecture.get("architectures") or [])


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextmanager
def _explained(source: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration) as error:
        raise UserError(
            f"{source.as_posix()}: the model is incomplete or damaged ({first_line(error)}). Save "
            "it again with save_pretrained, and its processor too."
        ) from None
