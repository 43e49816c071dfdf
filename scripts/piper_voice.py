"""The synthetic English voice behind the samples and the benchmark corpus."""

from __future__ import annotations

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

RATE_HZ = 22_050


@cache
def _voice() -> Any:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from piper import PiperConfig, PiperVoice

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    weights, config = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    return PiperVoice(
        session=onnxruntime.InferenceSession(weights, options),
        config=PiperConfig.from_dict(json.loads(Path(config).read_text(encoding="utf-8"))),
    )


def speak(text: str, **settings: float) -> np.ndarray:
    """The wave at RATE_HZ. `settings` are those of piper's SynthesisConfig."""
    from piper import SynthesisConfig

    chunks = _voice().synthesize(text, SynthesisConfig(**settings))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])
