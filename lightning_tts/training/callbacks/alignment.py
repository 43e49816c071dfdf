"""Tells the user when a voice's attention has not begun to follow its text."""

import pytorch_lightning as pl

from lightning_tts.models.tacotron2.settings import Tacotron2Config
from lightning_tts.training.module import SpeechModule

_MIN_ALIGNMENT = 0.3
_TRIAL_RUN_STEPS = 100  # nobody expects speech of a shorter run
_HIGH_REDUCTION_FACTOR = 5


class AlignmentWarning(pl.Callback):
    """At each validation from `trainer.align_by_step` on."""

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        assert isinstance(module, SpeechModule) and isinstance(module.config.model, Tacotron2Config)
        settings, score = module.config.trainer, module.last_metrics.get("alignment", 1.0)
        due_step = min(settings.align_by_step, max(settings.max_steps, _TRIAL_RUN_STEPS))
        if trainer.is_global_zero and module.task.step >= due_step and score < _MIN_ALIGNMENT:
            verdict = f"the voice is not aligning: its score is {score:.2f}, and 0.5 is aligned"
            module.report("alignment", f"{verdict}. {_advice(module.config.model)}")


def _advice(model: Tacotron2Config) -> str:
    """Only what the run is not doing already."""
    remedies = []
    if not model.aligner_weight:
        guide = " model.guide_weight=0" if model.guide_weight else ""
        remedies.append(f"set model.aligner_weight=0.05{guide}")
    if model.reduction_factor < _HIGH_REDUCTION_FACTOR:
        remedies.append("raise model.reduction_factor")
    if not model.init_from:
        remedies.append("with under an hour of speech, set model.init_from=english")
    return (
        "Listen to a few clips and read their texts (`lightning-tts check` lists odd ones, and "
        f"text.language must fit). If they match, {'; or '.join([*remedies, 'add speech'])}."
    )
