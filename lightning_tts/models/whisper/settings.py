"""The `model` settings of Whisper."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from lightning_tts.config.schema import Config, ModelConfig, Rule, fixed, setting

ANY_LANGUAGE = "other"  # The model then detects it.
_CODES = {"fil": "tl", "jv": "jw", "nb": "no"}  # where Whisper's differ from today's standard
_RATE_TIMES_WIDTH = 0.024


def language_token(language: str) -> str:
    """Whisper's name for a `text.language`."""
    code = language.lower().replace("-", "_").partition("_")[0]
    return f"<|{_CODES.get(code, code)}|>"


@dataclass
class WhisperConfig(ModelConfig):
    display_name: ClassVar[str] = "recogniser"
    refused: ClassVar[tuple[str, ...]] = ("text.phonemes", "text.spaced_units", "text.subwords")
    has_own_languages: ClassVar[bool] = True

    window_seconds: float = setting(
        30.0, "The most that `transcribe` reads at once: about the longest training audio.", least=2
    )
    architecture: str = fixed("", "The published `config.json`. It is filled in.")
    generation: str = fixed("", "The published `generation_config.json`. It is filled in.")
    padding_steps: int = setting(
        48, "In training, the steps of 20 ms that stand for a clip's padding to 30 s.", least=2
    )
    timestamp_probability: float = setting(
        0.5, "How often a training text has Whisper's timestamp tokens.", least=0, most=1
    )
    train_embedding: bool = setting(False, "Train the tokens' embedding, which is also the head.")
    lora_rank: int = setting(
        0, "Above 0, only LoRA adapters of this rank are trained, and any CTC head.", least=0
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        if not self.generation:
            return
        generation, language = json.loads(self.generation), config.text.language
        known = generation.get("lang_to_id") or {"<|en|>": None}
        codes = " ".join(sorted(name.strip("<|>") for name in known))
        why = f"this model knows only {codes}" if len(known) > 1 else "this model is English-only"
        is_detected = language == ANY_LANGUAGE and not self.init_from
        yield "text.language", is_detected or language_token(language) in known, why

    def unused(self, config: Config) -> Iterator[str]:
        yield from super().unused(config)
        yield "model.dropout"

    def memory_remedies(self) -> list[str]:
        return [] if self.lora_rank else ["--config lora"]

    def tuning_settings(self, step: int) -> dict[str, Any]:
        """Under Adam, a wider layer changes more at the same rate."""
        width = json.loads(self.architecture)["d_model"]
        return {"optim.learning_rate": min(round(_RATE_TIMES_WIDTH / width, 6), 1e-4)}
