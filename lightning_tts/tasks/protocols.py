"""What a task may do beyond training. One that has such a method gets the commands that need it."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2.network import Speech


@runtime_checkable
class Transcribes(Protocol):
    """For `transcribe`, `Recognizer`, and WER and CER in validation and `evaluate`."""

    def transcribe(self, network: nn.Module, batch: Batch) -> Sequence[str]:
        """Each row's text. The examples of a recording are made with an empty transcript."""


@runtime_checkable
class Speaks(Protocol):
    """For `synthesize`, `Voice`, the report's samples, and a voice's scores in `evaluate`."""

    def speak(self, network: nn.Module, batch: Batch) -> Sequence[Tensor | Speech]:
        """Each row's log-mels, (frames, n_mels).

        The batch has `tokens`, and of shape (batch,) `speaker` and `max_frames`, a cap on length.
        """
