"""Weights from a transformers folder, and a folder that transformers and CTranslate2 load."""

import json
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
from lightning_tts.models.whisper.network import WhisperNetwork
from lightning_tts.models.whisper.settings import ANY_LANGUAGE, WhisperConfig, language_token

_FEATURES = {"sample_rate_hz": 16_000, "n_fft": 400, "hop_samples": 160, "max_frequency_hz": 8000}
_STEPS_PER_SECOND = 50
_ENGLISH_ONLY_TOKENS = 51_864
_SIZES = ("d_model", "num_mel_bins", "vocab_size", "max_source_positions", "max_target_positions")
_NOT_INHERITED = (
    "forced_decoder_ids",
    "lang_to_id",
    "task_to_id",
    "task",
    "transformers_version",
    "trust_remote_code",
)
_PART_SIZES = ("layers", "attention_heads", "ffn_dim")


def describe(source: Path) -> Description | None:
    """None unless it is a Hugging Face Whisper model. Its symbols are all its tokens."""
    if not (is_hub_model(source) and (config := hub_config(source)).model_type == "whisper"):
        return None
    if config.activation_function != "gelu" or not getattr(config, "tie_word_embeddings", True):
        raise UserError(f"{source.as_posix()}: has another activation or head than Whisper's own.")
    sizes = *_SIZES, *(f"{part}_{x}" for part in ("encoder", "decoder") for x in _PART_SIZES)
    architecture = architecture_of(source) | {name: getattr(config, name) for name in sizes}
    names = _token_names(source, config.vocab_size)
    generation = _generation(source, config, names)
    settings = {f"features.{name}": value for name, value in _FEATURES.items()} | {
        "recipe.name": "whisper",
        "features.n_mels": config.num_mel_bins,
        "model.architecture": json.dumps(architecture),
        "model.generation": json.dumps(generation),
    }
    language = generation.get("language", ANY_LANGUAGE) if generation["is_multilingual"] else "en"
    return Description(settings | exported_settings(source), names, guessed_language=language)


def _token_names(source: Path, count: int) -> list[str]:
    rows = {row: name for name, row in from_pretrained("AutoTokenizer", source).get_vocab().items()}
    if not {"<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"} <= {*rows.values()}:
        raise UserError(f"{source.as_posix()}: lacks Whisper's tokenizer. Save the processor too.")
    first = 1 + next(row for row, name in rows.items() if name == "<|notimestamps|>")
    # Older tokenizers do not list the timestamps.
    return [rows.get(n, f"<|{(n - first) / _STEPS_PER_SECOND:.2f}|>") for n in range(count)]


def _generation(source: Path, config: Any, names: list[str]) -> dict[str, Any]:
    """Its generation config, with what an older one lacks, and no prompt of its own."""
    with quiet_transformers() as transformers:
        try:
            found = from_pretrained("GenerationConfig", source).to_diff_dict()
        except UserError:
            found = transformers.GenerationConfig.from_model_config(config).to_diff_dict()
        codes = transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
    rows = {name: row for row, name in enumerate(names)}
    upper_layers = range(config.decoder_layers // 2, config.decoder_layers)
    generation = {
        "is_multilingual": config.vocab_size != _ENGLISH_ONLY_TOKENS,
        "no_timestamps_token_id": rows["<|notimestamps|>"],
        "alignment_heads": [
            [layer, head]
            for layer in upper_layers
            for head in range(config.decoder_attention_heads)
        ],
    } | {key: x for key, x in found.items() if x is not None and not key.startswith("_")}
    for key in _NOT_INHERITED:
        generation.pop(key, None)
    language = str(generation.pop("language", "")).lower().strip("<|>")
    if generation["is_multilingual"]:
        languages = [f"<|{code}|>" for code in sorted(set(codes.values()))]
        generation["lang_to_id"] = {name: rows[name] for name in languages if name in rows}
        tasks = {name: rows.get(f"<|{name}|>") for name in ("transcribe", "translate")}
        generation["task_to_id"] = {name: row for name, row in tasks.items() if row}
        generation |= {"language": codes.get(language, language)} if language else {}
    return generation


def import_weights(source: Path) -> dict[str, Tensor]:
    """Under our names."""
    return pretrained_model("WhisperForConditionalGeneration", source).model.state_dict()


def save_for_transformers(
    network: WhisperNetwork,
    config: WhisperConfig,
    language: str,
    text_tokenizer: Any,
    names: list[str],
    more_config: dict[str, Any],
    folder: Path,
) -> None:
    """The model, with any adapters merged, and its processor. It is set to write `language`."""
    architecture, generation = json.loads(config.architecture), json.loads(config.generation)
    if generation["is_multilingual"]:
        generation["task"] = "transcribe"
        if language != ANY_LANGUAGE:
            generation["language"] = language_token(language).strip("<|>")
    for key in ("forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "max_length"):
        architecture.pop(key, None)  # Only the generation config may hold them.
    with quiet_transformers() as transformers, written_whole(folder) as scratch:
        with torch.device("meta"):
            sizes = transformers.AutoConfig.for_model(**architecture | more_config)
            model = transformers.WhisperForConditionalGeneration(sizes)
        model.model.load_state_dict(merge_adapters(network.state_dict()), assign=True)
        model.proj_out.weight = model.model.decoder.embed_tokens.weight
        model.generation_config = transformers.GenerationConfig(**generation)
        model.save_pretrained(scratch)
        _save_tokenizer(text_tokenizer, names, scratch)
        transformers.WhisperFeatureExtractor(
            sizes.num_mel_bins, chunk_length=sizes.max_source_positions // _STEPS_PER_SECOND
        ).save_pretrained(scratch)


def _save_tokenizer(text_tokenizer: Any, names: list[str], folder: Path) -> None:
    """In the files of OpenAI's own models, which every version of transformers reads."""
    tokenizer = text_tokenizer.from_str(text_tokenizer.to_str())
    tokenizer.model.save(str(folder))
    first_timestamp = names.index("<|notimestamps|>") + 1
    end, *markers = names[names.index("<|endoftext|>") : first_timestamp]
    tokenizer.add_special_tokens([end, *markers])
    tokenizer.add_tokens(names[first_timestamp:])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), end) | {
        "tokenizer_class": "WhisperTokenizer",
        "additional_special_tokens": [end, *markers],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
