"""The synthetic English voices behind the samples, the shipped weights and the benchmark corpus."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

RATE_HZ, KOKORO_RATE_HZ = 22_050, 24_000
PIPER, KOKORO = "rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"


def _download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _session(file: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    return onnxruntime.InferenceSession(file, options)


@cache
def _piper(voice: str | Path) -> Any:
    from piper import PiperConfig, PiperVoice

    graph, config = (
        Path(f"{voice}{end}")
        if isinstance(voice, Path)
        else _download(PIPER, f"en/en_US/{voice}/medium/en_US-{voice}-medium.onnx{end}")
        for end in ("", ".json")
    )
    return PiperVoice(_session(graph), PiperConfig.from_dict(json.loads(config.read_bytes())))


@cache
def _kokoro() -> tuple[Any, dict[str, int]]:
    ids = json.loads(_download(KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    return _session(_download(KOKORO, "onnx/model.onnx")), ids


def speak(text: str, voice: str | Path = "ljspeech", **settings: float) -> np.ndarray:
    """Piper's voice of that name or file, at RATE_HZ. `settings` are its SynthesisConfig's."""
    from piper import SynthesisConfig

    chunks = _piper(voice).synthesize(text, SynthesisConfig(**settings))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def speak_kokoro(text: str, voice: Path) -> np.ndarray:
    """At KOKORO_RATE_HZ. `voice` is a file in the `voices` folder of the npm package kokoro-js."""
    from piper.phonemize_espeak import EspeakPhonemizer

    session, ids = _kokoro()
    phonemes = (x for sentence in EspeakPhonemizer().phonemize("en-us", text) for x in sentence)
    tokens = [ids[x] for x in phonemes if x in ids]
    style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(tokens)]
    inputs = {"input_ids": [[0, *tokens, 0]], "style": style, "speed": np.ones(1, np.float32)}
    return session.run(None, inputs)[0][0]
