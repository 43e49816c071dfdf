"""HiFi-GAN's published format: reads a generator that suits a voice's features, and writes one."""

import json
import math
import re
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lightning_tts.config.schema import FeatureConfig
from lightning_tts.errors import UserError, first_line
from lightning_tts.files import write_bytes, write_text
from lightning_tts.model_files.weights import read_weight_file
from lightning_tts.models.hifigan.generator import Generator, GeneratorSizes

# What the published generators were trained with, in the words of their config.json.
_PUBLISHED = {"sampling_rate": 22_050, "n_fft": 1024, "win_size": 1024, "fmin": 0, "fmax": 8000}
_PAIRED_DILATIONS, _SINGLE_DILATIONS = [[1, 3, 5]] * 3, [[1, 2], [2, 6], [3, 12]]
_NEWER_NAME = "parametrizations.weight.original"


def import_hifigan(path: Path, features: FeatureConfig) -> Generator:
    stored = read_weight_file(path, "generator")
    settings = _PUBLISHED | _settings_beside(path)
    try:
        weights = _fold_weight_norm(stored)
        sizes = _sizes(weights, settings)
        generator = Generator(sizes).eval()
        generator.load_state_dict(weights)
        _require_same_mel(path, features, settings, sizes)
    except (LookupError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise UserError(
            f"{path}: is not a HiFi-GAN generator, or not the one that a config.json beside it "
            f"describes ({first_line(error)}). Give a file such as `generator_v1` or `g_02500000`."
        ) from None
    return generator


def save_hifigan(path: Path, generator: Generator, features: FeatureConfig) -> None:
    """As safetensors, with the config.json that `import_hifigan` looks for."""
    settings = {
        "sampling_rate": features.sample_rate_hz,
        "n_fft": features.n_fft,
        "win_size": features.n_fft,
        "fmin": 0,
        "fmax": features.max_frequency_hz,
        "upsample_rates": generator.sizes.strides,
        "resblock_dilation_sizes": generator.sizes.block_dilations,
    }
    weights = {name: x.cpu() for name, x in generator.state_dict().items()}
    write_bytes(path, safetensors.torch.save(weights))
    write_text(path.with_name("config.json"), json.dumps(settings) + "\n")


def _settings_beside(path: Path) -> dict[str, Any]:
    beside = path.with_name("config.json")
    try:
        return dict(json.loads(beside.read_bytes())) if beside.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{beside}: is not a JSON object ({error}). Fetch it again.") from None


def _fold_weight_norm(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    # torch has had two ways of naming a weight's length and direction.
    weights = {
        name.replace(f"{_NEWER_NAME}0", "weight_g").replace(f"{_NEWER_NAME}1", "weight_v"): x
        for name, x in stored.items()
    }
    stems = [name.removesuffix("_v") for name in weights if name.endswith("_v")]
    for stem in (stem for stem in stems if f"{stem}_g" in weights):
        length, direction = weights.pop(f"{stem}_g"), weights.pop(f"{stem}_v")
        weights[stem] = length * direction / direction.flatten(1).norm(dim=1).view_as(length)
    return weights


def _sizes(weights: dict[str, Tensor], settings: dict[str, Any]) -> GeneratorSizes:
    def kernels(pattern: str) -> list[int]:
        found = ((re.fullmatch(pattern, name), x) for name, x in weights.items())
        return [kernel for _, kernel in sorted((int(m[1]), x.shape[2]) for m, x in found if m)]

    channels, n_mels, _ = weights["conv_pre.weight"].shape
    stages = kernels(r"ups\.(\d+)\.weight")
    blocks = kernels(r"resblocks\.(\d+)\.convs1?\.0\.weight")
    is_paired = "resblocks.0.convs1.0.weight" in weights
    return GeneratorSizes(
        n_mels,
        channels,
        settings.get("upsample_rates", [kernel // 2 for kernel in stages]),
        stages,
        blocks[: len(blocks) // len(stages)],
        settings.get(
            "resblock_dilation_sizes", _PAIRED_DILATIONS if is_paired else _SINGLE_DILATIONS
        ),
        is_paired,
    )


def _require_same_mel(
    path: Path, features: FeatureConfig, settings: dict[str, Any], sizes: GeneratorSizes
) -> None:
    top_hz = settings["fmax"] or settings["sampling_rate"] / 2
    pairs = {
        "features.sample_rate_hz": (settings["sampling_rate"], features.sample_rate_hz),
        "features.n_fft": (settings["n_fft"], features.n_fft),
        "the window, which is features.n_fft": (settings["win_size"], features.n_fft),
        "features.hop_samples": (math.prod(sizes.strides), features.hop_samples),
        "features.n_mels": (sizes.n_mels, features.n_mels),
        "features.max_frequency_hz": (top_hz, features.max_frequency_hz),
        "the lowest frequency, fmin": (settings["fmin"], 0),
    }
    differences = [
        f"\n  {name}: {theirs} for the vocoder, and {ours} for the voice"
        for name, (theirs, ours) in pairs.items()
        if theirs != ours
    ]
    if differences:
        raise UserError(
            f"{path}: was trained on another spectrogram than this voice:{''.join(differences)}\n"
            "Use a vocoder that matches, with its config.json beside it, or leave --vocoder out."
        )
