"""The LightningModules of a voice and of a recogniser."""

import pytorch_lightning as pl
from torch import Tensor

from lightning_tts.config.schema import Config
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2.network import Prediction, Speech
from lightning_tts.registry import task_class
from lightning_tts.synthesis.generation import max_frames_for
from lightning_tts.tasks import CTCTask, Tacotron2Task
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.callbacks.alignment import AlignmentWarning
from lightning_tts.training.module import SpeechModule


class Tacotron2Module(SpeechModule):
    """Trains a voice."""

    task_type = Tacotron2Task
    task: Tacotron2Task

    def configure_callbacks(self) -> list[pl.Callback]:
        return [AlignmentWarning()]

    def forward(self, batch: Batch) -> Prediction:
        """With teacher forcing. Its `mels` are (batch, frames, n_mels)."""
        return self.model(batch)

    def predict(self, batch: Batch) -> list[Speech]:
        """Speaks each text. A result's `mel` is (frames, n_mels)."""
        caps = [max_frames_for(self.task, text) for text in batch.texts]
        return self.task.speak(self.model, batch.replace(max_frames=batch.tokens.new_tensor(caps)))


class CTCModule(SpeechModule):
    """Trains a recogniser."""

    task_type = CTCTask
    task: CTCTask

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Log-probabilities (batch, steps, symbols), with the blank first, and valid steps."""
        encoding = self.model(batch)
        return self.model.log_probs(encoding.states), encoding.num_steps

    def predict(self, batch: Batch) -> list[str]:
        """Each row's text."""
        return self.task.transcribe(self.model, batch)


def make_module(config: Config, symbols: Symbols, *, resuming: bool = False) -> SpeechModule:
    """The module that suits the config's task."""
    task, kinds = task_class(config.recipe.task), (Tacotron2Module, CTCModule, SpeechModule)
    kind = next(kind for kind in kinds if issubclass(task, kind.task_type))
    return kind(config, symbols, resuming=resuming)
