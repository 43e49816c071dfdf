"""The LightningModules and their DataModule. No other package imports Lightning."""

from lightning_tts.training.built_in_modules import CTCModule as CTCModule
from lightning_tts.training.built_in_modules import Tacotron2Module as Tacotron2Module
from lightning_tts.training.datamodule import SpeechDataModule as SpeechDataModule
from lightning_tts.training.module import SpeechModule as SpeechModule
