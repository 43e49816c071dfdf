"""The `model` settings of the wav2vec2 family."""

from collections.abc import Iterator
from dataclasses import dataclass

from lightning_tts.config.schema import Config, Rule, fixed, setting
from lightning_tts.models.recognizer_settings import RecognizerConfig

FAMILY = ("wav2vec2", "hubert", "wavlm")  # XLS-R and MMS are of the first type


@dataclass
class Wav2Vec2Config(RecognizerConfig):
    keep_silence_seconds: float = setting(
        1.0, "Outside training, silence that is further than this from speech is skipped.", above=0
    )
    architecture: str = fixed("", "The published `config.json`. It is filled in.")
    standardize: bool = fixed(True, "Scale each waveform to unit variance. It is filled in.")
    frozen_layers: int | None = setting(
        None, "The lowest transformer layers that are not trained; by default a third.", least=0
    )
    front_end_rate: float = setting(
        0.0, "The convolutions' part of the learning rate; 0 freezes them.", least=0
    )
    head_rate: float | None = setting(
        None, "The head's multiple of the learning rate; by default 10, or 1 with LoRA.", above=0
    )
    lora_rank: int = setting(
        0, "Above 0, only LoRA adapters of this rank are trained, and any CTC head.", least=0
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        is_below_frozen = self.front_end_rate and (self.frozen_layers != 0 or self.lora_rank)
        remedy = "needs model.frozen_layers=0 and no adapters"
        yield "model.front_end_rate", not is_below_frozen, remedy

    def unused(self, config: Config) -> Iterator[str]:
        yield from super().unused(config)
        yield from ("augment.frequency_masks", "augment.frequency_mask_bands")
        yield from ("features.n_fft", "features.n_mels", "features.max_frequency_hz")

    def memory_remedies(self) -> list[str]:
        return [] if self.lora_rank else ["--config lora", "more model.frozen_layers"]
