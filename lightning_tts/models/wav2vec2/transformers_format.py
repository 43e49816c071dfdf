"""Weights from a transformers folder, and a folder that transformers loads."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from lightning_tts.errors import UserError, first_line
from lightning_tts.model_files.hub import published_folder, published_symbols
from lightning_tts.models.wav2vec2.lora import load_merged_weights, merged_weights
from lightning_tts.models.wav2vec2.network import (
    Wav2Vec2Network,
    import_transformers,
    read_architecture,
)


@torch.no_grad()
def load_published(network: Wav2Vec2Network, source: Path) -> None:
    """The network's symbols must be `published_symbols`, if there are any."""
    rows = list(published_symbols(source).values())
    with _quiet_transformers() as transformers:
        kind = transformers.AutoModelForCTC if rows else transformers.AutoModel
        try:
            model, report = kind.from_pretrained(
                published_folder(source),
                config=read_architecture(network.config),
                output_loading_info=True,
                weights_only=True,
                trust_remote_code=False,
            )
            if missing := sorted(report["missing_keys"]):
                raise ValueError(f"{missing[0]} is missing")
            if rows:
                network.head.weight.copy_(model.lm_head.weight[rows])
                network.head.bias.copy_(model.lm_head.bias[rows])
        except Exception as error:  # Damage shows as almost any error.
            raise UserError(
                f"{source.as_posix()}: its weights cannot be loaded ({first_line(error)}). "
                "Fetch or save the model again."
            ) from None
    load_merged_weights(network.body, model.base_model.state_dict())


def save_published(
    network: Wav2Vec2Network,
    symbols: Sequence[str],
    rate_hz: int,
    more_config: dict[str, Any],
    folder: Path,
) -> None:
    """The model, with any adapters merged, and its processor."""
    delimiter = "▁" if "|" in symbols else "|"
    names = ["<pad>", *(delimiter if name == " " else name for name in symbols[1:])]
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    architecture = read_architecture(network.config, vocab_size=len(names), **ids, **more_config)
    folder.mkdir(parents=True, exist_ok=True)
    with _quiet_transformers() as transformers, tempfile.TemporaryDirectory(dir=folder) as scratch:
        with torch.device("meta"):
            model = transformers.AutoModelForCTC.from_config(architecture)
        model.base_model.load_state_dict(merged_weights(network.body), assign=True)
        model.lm_head = network.head
        model.save_pretrained(scratch)
        vocabulary = Path(scratch, "vocab.json")
        rows = {name: row for row, name in enumerate([*names, "<unk>"])}
        vocabulary.write_text(json.dumps(rows), encoding="utf-8")
        transformers.Wav2Vec2CTCTokenizer(
            str(vocabulary), bos_token=None, eos_token=None, word_delimiter_token=delimiter
        ).save_pretrained(scratch)
        transformers.Wav2Vec2FeatureExtractor(
            sampling_rate=rate_hz,
            do_normalize=network.config.standardize,
            return_attention_mask=architecture.feat_extract_norm == "layer",
        ).save_pretrained(scratch)
        for path in Path(scratch).iterdir():  # only now, so that a full disk leaves no half
            path.replace(folder / path.name)


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Without its progress bars, or its table of the weights that a CTC model has no use for."""
    transformers = import_transformers()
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
