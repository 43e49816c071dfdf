"""The LightningModule for Tacotron2."""

from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_tts.audio.features import LogMel
from lightning_tts.audio.files import write_wav
from lightning_tts.data.shares import UpdateFacts
from lightning_tts.files import write_text
from lightning_tts.inference.voice import seeded, speak
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2 import Tacotron2
from lightning_tts.models.tacotron2_losses import tacotron2_losses
from lightning_tts.training.module import SpeechModule

_NUM_SAMPLES = 2


class Tacotron2Module(SpeechModule):
    model: Tacotron2
    loss_names = ("loss", "decoder_loss", "postnet_loss", "stop_loss", "guide_loss")
    efficient_rows = 16  # each further micro-batch repeats every decoder step

    def losses(self, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        return tacotron2_losses(self.model(batch, recompute), batch, self.model.config)

    def loss_divisor(self, update: UpdateFacts) -> int:
        return len(update.ids)

    def write_samples(self, folder: Path, texts: list[str], tensorboard: Any) -> None:
        from lightning_tts.inference.plots import plot_speech  # only one rank needs matplotlib

        features, texts = self.config.features, texts[:_NUM_SAMPLES]
        write_text(folder / "sentences.txt", "".join(f"{text}\n" for text in texts))
        with seeded(self.device, self.config.seed):
            for number, (_, speech) in enumerate(
                speak(self.as_saved_model(), self.governor, texts), 1
            ):
                name, wave = f"step-{self.step:08d}-{number}", LogMel(features).invert(speech.mel)
                write_wav(folder / f"{name}.wav", wave.numpy(), features.sample_rate_hz)
                picture = folder / f"{name}-alignment.png"
                figure = plot_speech(
                    speech, features.frames_per_second, f"Step {self.step}", picture
                )
                tensorboard.add_figure(f"alignment/{number}", figure, self.step)
                tensorboard.add_audio(f"speech/{number}", wave, self.step, features.sample_rate_hz)
