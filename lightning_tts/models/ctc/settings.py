"""The `model` settings of the Conformer and DeepSpeech2."""

from collections.abc import Iterator
from dataclasses import dataclass

from lightning_tts.config.schema import Config, Rule, fixed, setting
from lightning_tts.models.recognizer_settings import RecognizerConfig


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
