"""The LightningModules and their DataModule. No other package imports Lightning."""

from lightning_tts.training.ctc import CTCModule
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.tacotron2 import Tacotron2Module

__all__ = ["CTCModule", "SpeechDataModule", "Tacotron2Module"]
