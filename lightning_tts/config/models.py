"""The `model` settings of the built-in tasks. Checking them needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from lightning_tts.config.schema import Config, ModelConfig, Rule, setting
from lightning_tts.config.units import parse_schedule

fixed = partial(setting, is_inherited=True)  # the weights depend on it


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
    multispeaker: bool = setting(
        False, "Learn an embedding for each speaker. A voice that starts from such a one does too."
    )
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
            falls = parse_schedule(self.reduction_schedule)[0][1] < self.reduction_factor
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

    @classmethod
    def of_published_file(cls) -> "Tacotron2Config":
        """NVIDIA's sizes are the defaults, but its norms and mel units differ."""
        return cls(norm="frozen_batch", mel_mean=0.0, mel_std=1.0)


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


@dataclass
class CTCConfig(RecognizerConfig):
    encoder: str = fixed("conformer", "The network.", choices=("conformer", "deepspeech2"))
    dim: int = fixed(256, "Model width.", least=2)
    layers: int = fixed(12, "Conformer blocks, or recurrent layers.", least=1)
    rnn: str = fixed("lstm", "DeepSpeech2's recurrent layers.", choices=("lstm", "gru"))
    heads: int = fixed(4, "Attention heads.", least=1)
    feedforward_dim: int = fixed(1024, "Feed-forward width.", least=1)
    kernel: int = fixed(31, "Length of the depthwise convolution in steps.", least=1, odd=True)
    subsampling_channels: int = fixed(256, "Channels of the two subsampling layers.", least=1)
    intermediate_weight: float = setting(
        0.0, "The part of the loss that is CTC on the middle layer.", least=0, below=1
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        if self.encoder == "conformer":
            yield "model.dim", self.dim % (2 * self.heads) == 0, "must divide by twice model.heads"

    def unused(self, config: Config) -> Iterator[str]:
        yield from super().unused(config)
        if self.encoder == "conformer":
            yield "model.rnn"
        else:
            yield from ("model.heads", "model.feedforward_dim", "model.kernel")


@dataclass
class Wav2Vec2Config(RecognizerConfig):
    keep_silence_seconds: float = setting(
        1.0, "Outside training, silence that is further than this from speech is skipped.", above=0
    )
    architecture: str = fixed("", "The published `config.json`. It is filled in.")
    standardize: bool = fixed(True, "Scale each waveform to unit variance. It is filled in.")
    frozen_layers: int = setting(0, "The lowest transformer layers that are not trained.", least=0)
    front_end_rate: float = setting(
        0.0, "The convolutions' part of the learning rate; 0 freezes them.", least=0
    )
    head_rate: float = setting(1.0, "The head's multiple of the learning rate.", above=0)
    lora_rank: int = setting(
        0, "Above 0, only the head and LoRA adapters of this rank are trained.", least=0
    )

    def rules(self, config: Config) -> Iterator[Rule]:
        yield from super().rules(config)
        is_below_frozen = self.front_end_rate and (self.frozen_layers or self.lora_rank)
        remedy = "needs model.frozen_layers=0 and no adapters"
        yield "model.front_end_rate", not is_below_frozen, remedy

    def unused(self, config: Config) -> Iterator[str]:
        yield from super().unused(config)
        yield from ("augment.frequency_masks", "augment.frequency_mask_bands")
        yield from ("features.n_fft", "features.n_mels", "features.max_frequency_hz")


# By `recipe.task`. Defining a `Task` adds its settings.
MODEL_SCHEMAS: dict[str, type[ModelConfig]] = {
    "tts": Tacotron2Config,
    "asr": CTCConfig,
    "wav2vec2": Wav2Vec2Config,
}
BUILT_IN_TASKS = tuple(MODEL_SCHEMAS)
