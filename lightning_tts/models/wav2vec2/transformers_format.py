"""Weights from a transformers folder, and a folder that transformers loads."""

import json
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_tts.errors import UserError
from lightning_tts.model_files.description import Description
from lightning_tts.model_files.hub import (
    architecture_of,
    exported_settings,
    from_pretrained,
    hub_config,
    is_hub_model,
    pretrained_model,
    quiet_transformers,
    written_whole,
)
from lightning_tts.models.lora import merge_adapters
from lightning_tts.models.wav2vec2.network import Wav2Vec2Network, read_architecture
from lightning_tts.models.wav2vec2.settings import FAMILY, Wav2Vec2Config

_MIN_JAPANESE_SYMBOLS = 500


def describe(source: Path) -> Description | None:
    """None unless it is a Hugging Face model of the family. With no CTC head it has no symbols."""
    if not (is_hub_model(source) and hub_config(source).model_type in FAMILY):
        return None
    architecture = architecture_of(source)
    for key in ("add_adapter", "conv_pos_batch_norm"):  # Both depend on a batch's padding.
        if architecture.get(key):
            raise UserError(f"{source.as_posix()}: has {key}, which is not supported.")
    extractor = from_pretrained("AutoFeatureExtractor", source)
    hop_samples, names = prod(hub_config(source).conv_stride), list(_head_rows(source))
    settings = {
        "recipe.name": "wav2vec2",
        "model.architecture": json.dumps(architecture),
        "model.standardize": extractor.do_normalize,
        "features.sample_rate_hz": extractor.sampling_rate,
        "features.hop_samples": hop_samples,
        # It has no spectrum, so these are the same whatever the recipe.
        "features.n_fft": 2 * hop_samples,
        "features.max_frequency_hz": extractor.sampling_rate / 2,
    }
    language = "en" if "".join(names).isascii() else "other"
    if any("ぁ" <= name <= "ん" for name in names) and len(names) > _MIN_JAPANESE_SYMBOLS:
        language = "ja"
    return Description(settings | exported_settings(source), names, guessed_language=language)


def _head_rows(source: Path) -> dict[str, int]:
    """The head's row for each symbol as we write it, from the blank on."""
    config = hub_config(source)
    if not any(name.endswith("ForCTC") for name in config.architectures or []):
        return {}
    tokenizer = from_pretrained("AutoTokenizer", source)
    special = tokenizer.pad_token, tokenizer.unk_token, tokenizer.bos_token, tokenizer.eos_token
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda pair: pair[1])
    rows = {x: row for x, row in vocabulary if x not in special and row < config.vocab_size}
    names = {str(tokenizer.word_delimiter_token or "|"): " "}
    if "Phoneme" in type(tokenizer).__name__:
        names |= {name: f" {name}" for name in rows.keys() - names.keys()}
    elif "".join(rows).isupper() and not exported_settings(source):
        names |= {name: name.lower() for name in rows.keys() - names.keys()}
    return {"<blank>": tokenizer.pad_token_id} | {names.get(x, x): row for x, row in rows.items()}


@torch.no_grad()
def import_weights(source: Path, config: Wav2Vec2Config) -> dict[str, Tensor]:
    """Under our names. The head's rows are those of the symbols that `describe` gives."""
    rows = list(_head_rows(source).values())
    kind = "AutoModelForCTC" if rows else "AutoModel"
    model = pretrained_model(kind, source, config=read_architecture(config))
    weights = model.base_model.state_dict(prefix="body.")
    if rows and rows[0] and 0 not in rows:
        # fairseq's blank is `<s>` in row 0, and its models never write their `<pad>`. A model that
        # was fine-tuned by transformers on the same vocabulary does, and all through a silence.
        heard = model.float()(torch.zeros(1, 8000)).logits[0].argmax(dim=1)
        rows[0] *= bool((heard == rows[0]).float().mean() > 0.5)
    if rows:
        weights |= {name: x[rows] for name, x in model.lm_head.state_dict(prefix="head.").items()}
    return weights


def save_for_transformers(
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
    with quiet_transformers() as transformers, written_whole(folder) as scratch:
        with torch.device("meta"):
            model = transformers.AutoModelForCTC.from_config(architecture)
        model.base_model.load_state_dict(merge_adapters(network.body.state_dict()), assign=True)
        model.lm_head = network.head
        model.save_pretrained(scratch)
        vocabulary = scratch / "vocab.json"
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
