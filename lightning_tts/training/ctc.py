"""The LightningModule for CTC recognisers."""

import textwrap
from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_tts.data.shares import UpdateFacts
from lightning_tts.files import write_text
from lightning_tts.inference.scoring import Record
from lightning_tts.models.batch import Batch
from lightning_tts.models.ctc import CTCModel
from lightning_tts.training.module import SpeechModule

_NUM_SAMPLES = 10


class CTCModule(SpeechModule):
    model: CTCModel
    efficient_rows = 1  # splitting an update costs less than recomputing it

    @property
    def loss_names(self) -> tuple[str, ...]:
        return self.model.loss_names

    def losses(self, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        return self.model.losses(batch, recompute)

    def loss_divisor(self, update: UpdateFacts) -> int:
        return update.num_characters

    def write_samples(self, folder: Path, texts: list[str], tensorboard: Any) -> Record:
        if records := self.last_validation[:_NUM_SAMPLES]:
            text = "\n".join(
                "{id}\n  said:  {text}\n  heard: {heard}\n".format(**r) for r in records
            )
            write_text(folder / f"step-{self.step:08d}.txt", text)
            # Indented, so that TensorBoard shows it as it is and not as Markdown.
            tensorboard.add_text("transcripts", textwrap.indent(text, "    "), self.step)
        return {}
