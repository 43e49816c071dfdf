"""The model that a config describes."""

from lightning_tts.config.schema import Config, CTCConfig, Tacotron2Config
from lightning_tts.models.ctc import CTCModel
from lightning_tts.models.tacotron2 import Tacotron2


def build_model(config: Config, num_symbols: int) -> Tacotron2 | CTCModel:
    if isinstance(config.model, Tacotron2Config):
        return Tacotron2(config.model, config.features.n_mels, num_symbols)
    assert isinstance(config.model, CTCConfig)
    return CTCModel(config.model, config.features.n_mels, num_symbols)
