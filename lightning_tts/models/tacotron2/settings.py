"""The `model` settings of Tacotron2."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from lightning_tts.config.schema import Config, ModelConfig, Rule, fixed, setting
from lightning_tts.config.units import parse_schedule

_TUNING_SETTINGS = ("dropout", "aligner_weight", "guide_weight", "sharpening")


@dataclass
class Tacotron2Config(ModelConfig):
    display_name: ClassVar[str] = "voice"
    refused: ClassVar[tuple[str, ...]] = ("augment.frequency_mask", "augment.time_mask")

    reduction_factor: int = setting(1, "Frames per decoder step.", least=1, most=7)
    reduction_schedule: str | None = setting(
        None, "Lower factors from later steps on: `2000:3,8000:2` is 3 from step 2000, then 2."
    )
    coarse_reduction_factor: int | None = setting(
        None,
        "Adds a second decoder with this factor, for double decoder consistency.",
        least=2,
        most=10,
    )
    multispeaker: bool | None = setting(
        None,
        "Learn an embedding for each speaker: by default if the corpus names several, and always "
        "if `model.init_from` has speakers. `false` blends them into one voice.",
    )
    default_speaker: str | None = setting(None, "The one who speaks when none is asked for.")
    encoder_dim: int = fixed(512, "Embedding and encoder width.", least=2, multiple_of=2)
    encoder_layers: int = fixed(3, "Convolutions before the encoder's LSTM.", least=0)
    prenet_dim: int = fixed(256, "Prenet width.", least=1)
    decoder_dim: int = fixed(1024, "Width of both decoder LSTMs.", least=1)
    attention_dim: int = fixed(128, "Width of the attention's energies.", least=1)
    location_filters: int = fixed(32, "Filters over earlier attention weights.", least=1)
    location_kernel: int = fixed(31, "Their length in symbols.", least=3, odd=True)
    postnet_dim: int = fixed(512, "Postnet width.", least=1)
    postnet_layers: int = fixed(5, "Postnet convolutions.", least=1)
    prenet_dropout: float = setting(0.5, "Stays on in synthesis.", least=0, most=0.9)
    decoder_dropout: float = setting(0.1, "On both LSTMs' outputs.", least=0, most=0.9)
    sharpening: float = setting(
        0.0,
        "In synthesis, deepens the formants that prediction blurs by this part.",
        least=0,
        most=1,
    )
    norm: str = fixed(
        "layer",
        "`frozen_batch` is for weights that were trained with BatchNorm.",
        choices=("layer", "frozen_batch"),
    )
    mel_mean: float = fixed(-5.5, "Subtracted from log-mels inside the model.")
    mel_std: float = fixed(2.5, "Divides log-mels inside the model.", above=0)
    stop_weight: float = setting(1.0, "Weight of the stop token's loss.", least=0)
    guide_weight: float = setting(1.0, "Weight of the guided attention loss.", least=0)
    guide_width: float = setting(0.2, "Its diagonal's width, as a part of the text.", above=0)
    aligner_weight: float = setting(
        0.0, "Adds an aligner, and weighs how closely attention follows it.", least=0
    )
    # At 1 it outweighs the other losses on attention, and the voice aligns later.
    consistency_weight: float = setting(0.05, "Weight of the two decoders' disagreement.", least=0)
    ssim_weight: float = setting(0.0, "Weight of the structural similarity loss.", least=0)
    differential_weight: float = setting(0.0, "Weight of the differential spectral loss.", least=0)

    def rules(self, config: Config) -> Iterator[Rule]:
        yield "text.subwords", not config.text.subwords, "is for recognisers only"
        yield "text.spaced_units", not config.text.spaced_units, "is for recognisers only"
        if self.reduction_schedule:
            try:
                falls = parse_schedule(self.reduction_schedule)[0][1] < self.reduction_factor
            except ValueError as error:
                yield "model.reduction_schedule", False, str(error)
            yield "model.reduction_schedule", falls, "must begin below model.reduction_factor"
        if self.coarse_reduction_factor:
            is_coarser = self.coarse_reduction_factor > self.reduction_factor
            yield (
                "model.coarse_reduction_factor",
                is_coarser,
                "must be above model.reduction_factor",
            )

    def unused(self, config: Config) -> Iterator[str]:
        if not self.coarse_reduction_factor:
            yield "model.consistency_weight"
        if not self.guide_weight:
            yield "model.guide_width"

    def memory_remedies(self) -> list[str]:
        return ["a higher model.reduction_factor"]

    def reduction_factor_at(self, step: float) -> int:
        """The frames per decoder step at this training step."""
        schedule = parse_schedule(self.reduction_schedule) if self.reduction_schedule else []
        return min([self.reduction_factor, *(r for start, r in schedule if start <= step)])

    def tuning_settings(self, step: int) -> dict[str, Any]:
        settings = {f"model.{name}": getattr(self, name) for name in _TUNING_SETTINGS}
        return settings | {"model.reduction_factor": self.reduction_factor_at(step)}
