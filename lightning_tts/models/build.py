"""The model that a config describes."""

from lightning_tts.config.schema import Config, ConformerConfig, Tacotron2Config
from lightning_tts.models.conformer import ConformerCTC
from lightning_tts.models.tacotron2 import Tacotron2


def build_model(config: Config, num_symbols: int) -> Tacotron2 | ConformerCTC:
    if isinstance(config.model, Tacotron2Config):
        return Tacotron2(config.model, config.features.n_mels, num_symbols)
    assert isinstance(config.model, ConformerConfig)
    return ConformerCTC(config.model, config.features.n_mels, num_symbols)
