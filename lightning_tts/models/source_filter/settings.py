"""The `model` settings of the source-filter vocoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from lightning_tts.config.schema import Config, ModelConfig, fixed, setting


@dataclass
class SourceFilterConfig(ModelConfig):
    display_name: ClassVar[str] = "vocoder"

    width: int = fixed(160, "The vocoder's width.", least=2)
    blocks: int = fixed(4, "Its blocks, each of which sees two more frames on each side.", least=1)
    sharpening: float = setting(
        0.2, "How much deeper it makes the envelope's peaks when it speaks.", least=0, most=1
    )

    def unused(self, config: Config) -> Iterator[str]:
        yield from super().unused(config)
        yield "model.dropout"
