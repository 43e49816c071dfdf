"""The synthetic English voices behind the samples, the shipped weights and the benchmark corpus."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

RATE_HZ, KOKORO_RATE_HZ = 22_050, 24_000
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


@cache
def _session(repository: str, file: str) -> Any:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    return onnxruntime.InferenceSession(hf_hub_download(repository, file), options)


@cache
def _json(repository: str, file: str) -> Any:
    from huggingface_hub import hf_hub_download

    return json.loads(Path(hf_hub_download(repository, file)).read_text(encoding="utf-8"))


@cache
def _piper(name: str) -> Any:
    from piper import PiperConfig, PiperVoice

    repository, file = "rhasspy/piper-voices", f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    config = PiperConfig.from_dict(_json(repository, f"{file}.json"))
    return PiperVoice(session=_session(repository, file), config=config)


def speak(text: str, voice: str = "ljspeech", **settings: float) -> np.ndarray:
    """One of Piper's voices, at RATE_HZ. `settings` are those of piper's SynthesisConfig."""
    from piper import SynthesisConfig

    chunks = _piper(voice).synthesize(text, SynthesisConfig(**settings))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def speak_kokoro(text: str, voice: Path) -> np.ndarray:
    """At KOKORO_RATE_HZ. `voice` is a file in the `voices` folder of the npm package kokoro-js."""
    from piper.phonemize_espeak import EspeakPhonemizer

    ids = _json(KOKORO, "tokenizer.json")["model"]["vocab"]
    phonemes = (x for sentence in EspeakPhonemizer().phonemize("en-us", text) for x in sentence)
    tokens = [ids[x] for x in phonemes if x in ids]
    style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(tokens)]
    inputs = {"input_ids": [[0, *tokens, 0]], "style": style, "speed": np.ones(1, np.float32)}
    return _session(KOKORO, "onnx/model.onnx").run(None, inputs)[0][0]
