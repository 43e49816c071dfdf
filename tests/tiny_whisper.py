"""Whisper models with random weights, as transformers saves them."""

import json

import tokenizers
import torch
import transformers

LANGUAGES = ["en", "zh", "de", "es", "ru", "ko", "fr", "ja", "ur"]
_TASKS = "translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"
MARKERS = [f"<|{name}|>" for name in ("startoftranscript", *LANGUAGES, *_TASKS)]


def write_whisper(folder, n_mels=128, is_multilingual=True):
    """Returns the model, in eval mode, and its processor."""
    folder.mkdir(exist_ok=True)
    learnt = tokenizers.ByteLevelBPETokenizer()
    learnt.train_from_iterator(["a bad cab, a dead bee. 音声です"] * 2, 280, show_progress=False)
    learnt.save_model(str(folder))
    vocabulary = learnt.get_vocab() | {"<|endoftext|>": (end := learnt.get_vocab_size())}
    (folder / "vocab.json").write_text(json.dumps(vocabulary), encoding="utf-8")
    tokenizer = transformers.WhisperTokenizer.from_pretrained(folder, pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"additional_special_tokens": MARKERS})
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501)])
    rows = tokenizer.get_vocab()
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end)
    ids["decoder_start_token_id"] = end + 1
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(rows),
        num_mel_bins=n_mels,
        d_model=16,
        max_target_positions=24,
        init_std=0.5,
        begin_suppress_tokens=None,
        **{f"{part}_{name}": x for part in ("encoder", "decoder") for name, x in sizes.items()},
        **ids,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    steering = {
        "lang_to_id": {f"<|{code}|>": rows[f"<|{code}|>"] for code in LANGUAGES},
        "task_to_id": {name: rows[f"<|{name}|>"] for name in _TASKS[:2]},
    }
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=is_multilingual,
        max_length=24,
        no_timestamps_token_id=rows["<|notimestamps|>"],
        begin_suppress_tokens=[end],
        suppress_tokens=list(range(end + 1, len(rows))),
        **ids | (steering if is_multilingual else {}),
    )
    model.save_pretrained(folder)
    processor = transformers.WhisperProcessor(
        transformers.WhisperFeatureExtractor(n_mels), tokenizer
    )
    processor.save_pretrained(folder)
    return model, processor
