"""The `model` settings that the built-in recognisers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from lightning_tts.config.schema import Config, ModelConfig, Rule, setting


@dataclass
class RecognizerConfig(ModelConfig):
    display_name: ClassVar[str] = "recogniser"

    window_seconds: float = setting(
        15.0, "The most that `transcribe` reads at once: about the longest training audio.", least=2
    )
    keep_silence_seconds: float = setting(
        0.4, "Outside training, silence that is further than this from speech is skipped.", above=0
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        text = config.text
        yield "text.phonemes", not text.phonemes, "is for voices only"
        yield "text.subwords", not (text.subwords and text.spaced_units), "excludes spaced_units"
