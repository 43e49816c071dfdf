"""Tells the user when a voice's attention has not begun to follow its text."""

import pytorch_lightning as pl

from lightning_tts.config.schema import Config
from lightning_tts.models.tacotron2.settings import Tacotron2Config
from lightning_tts.training.module import SpeechModule

_MIN_ALIGNMENT = 0.3
_TRIAL_RUN_STEPS = 100  # nobody expects speech of a shorter run
_HIGH_REDUCTION_FACTOR = 5
_SHORT_RUN_RATE, _SHORT_RUN_DROPOUT = 3e-3, 0.1  # see recipes/ljspeech/README.md


class AlignmentWarning(pl.Callback):
    """At each validation from `trainer.align_by_step` on."""

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        assert isinstance(module, SpeechModule)
        settings, score = module.config.trainer, module.last_metrics.get("alignment", 1.0)
        due_step = min(settings.align_by_step, max(settings.max_steps, _TRIAL_RUN_STEPS))
        if trainer.is_global_zero and module.task.step >= due_step and score < _MIN_ALIGNMENT:
            verdict = f"the voice is not aligning: its score is {score:.2f}, and 0.5 is aligned"
            module.report("alignment", f"{verdict}. {_advice(module.config)}")


def _advice(config: Config) -> str:
    """Only what the run is not doing already."""
    model, remedies = config.model, []
    assert isinstance(model, Tacotron2Config)
    if not model.init_from and config.optim.learning_rate < _SHORT_RUN_RATE:
        remedies.append(f"set optim.learning_rate={_SHORT_RUN_RATE}")
    if model.dropout > _SHORT_RUN_DROPOUT:
        remedies.append(f"set model.dropout={_SHORT_RUN_DROPOUT}")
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
