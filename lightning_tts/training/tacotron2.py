"""The LightningModule for Tacotron2."""

from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_tts.audio.features import LogMel
from lightning_tts.audio.files import write_wav
from lightning_tts.data.shares import Share, UpdateFacts
from lightning_tts.files import write_text
from lightning_tts.inference.scoring import Record, pool
from lightning_tts.inference.speaking import seeded, speak
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2 import Tacotron2
from lightning_tts.models.tacotron2_losses import loss_weights, tacotron2_losses
from lightning_tts.training.module import SpeechModule

_NUM_SAMPLES = 2
_NOT_ALIGNING = 0.3
_TRIAL_RUN_STEPS = 100  # nobody expects speech of a shorter run
_NEXT_STEPS = (
    "Listen to a few clips and read their texts (`lightning-tts check` lists odd ones, and "
    "text.language must fit). If they match, set model.aligner_weight=0.05 model.guide_weight=0, "
    "raise model.reduction_factor, or with under an hour of speech, start from a voice "
    "with model.init_from"
)


class Tacotron2Module(SpeechModule):
    model: Tacotron2
    efficient_rows = 16  # each further micro-batch repeats every decoder step

    @property
    def loss_names(self) -> tuple[str, ...]:
        return "loss", *loss_weights(self.model.config)

    def losses(self, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        return tacotron2_losses(self.model(batch, recompute), batch, self.model.config)

    def loss_divisor(self, update: UpdateFacts) -> int:
        return len(update.ids)

    def training_step(self, share: Share, batch_idx: int) -> Tensor:
        assert share.update is not None
        self.model.follow_schedule(share.update.step)
        zero = super().training_step(share, batch_idx)
        self.last_update["reduction_factor"] = self.model.decoder.reduction_factor
        return zero

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.model.follow_schedule(self.step)

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        settings = self.config.trainer
        due = min(settings.align_by_step, max(settings.max_steps, _TRIAL_RUN_STEPS))
        if self.global_rank == 0 and self.last_validation and self.step >= due:
            score = pool(self.last_validation)["alignment"]
            if score < _NOT_ALIGNING:
                verdict = f"the voice is not aligning: its score is {score:.2f}, and 0.5 is aligned"
                self.report("alignment", f"{verdict}. {_NEXT_STEPS}.")

    def write_samples(self, folder: Path, texts: list[str], tensorboard: Any) -> Record:
        from lightning_tts.inference.plots import plot_speech  # only one rank needs matplotlib

        features, rate_hz = self.config.features, self.config.features.sample_rate_hz
        write_text(folder / "sentences.txt", "".join(f"{text}\n" for text in texts[:_NUM_SAMPLES]))
        with seeded(self.device, self.config.seed):
            # Unaided, since the window would hide poor attention.
            spoken = speak(self.as_saved_model(), self.governor, texts, attention_window=False)
            for number, speech in enumerate(spoken[:_NUM_SAMPLES], 1):
                name, wave = f"step-{self.step:08d}-{number}", LogMel(features).invert(speech.mel)
                write_wav(folder / f"{name}.wav", [wave.numpy()], rate_hz)
                title, picture = f"Step {self.step}", folder / f"{name}-alignment.png"
                figure = plot_speech([speech], features.frames_per_second, title, picture)
                tensorboard.add_figure(f"alignment/{number}", figure, self.step)
                tensorboard.add_audio(f"speech/{number}", wave, self.step, rate_hz)
        stop_rate = sum(speech.stopped for speech in spoken) / len(spoken)
        tensorboard.add_scalar("dev/stop_rate", stop_rate, self.step)
        return {"stop_rate": stop_rate}
