"""The `export` command."""

from pathlib import Path

import click

from lightning_tts.cli import options, outputs
from lightning_tts.cli.options import Command
from lightning_tts.errors import UserError
from lightning_tts.log import logger


@click.command(cls=Command)
@options.model
@click.argument("target", type=outputs.ExportTarget(outputs.ONNX), metavar="FOLDER|FILE.onnx")
@options.checkpoint
@options.vocoder
def export(model: Path, target: Path, checkpoint: str, vocoder: str | None) -> None:
    """Save MODEL in a new FOLDER, or as an ONNX file.

    A voice's ONNX file is for Piper, and needs a vocoder. A wav2vec2 model's folder is one that
    transformers loads. MODEL may also be a Tacotron2 file of NVIDIA's.
    """
    from lightning_tts.inference import Voice
    from lightning_tts.inference.loading import export_model, load_model, load_task
    from lightning_tts.tasks import Speaks

    if isinstance(task := load_task(model), Speaks):
        Voice.load(model, device="cpu", vocoder=vocoder, checkpoint=checkpoint).export(target)
    elif vocoder:
        kind = task.settings.display_name
        raise UserError(f"{model}: holds a {kind}, which has no use for a vocoder.")
    else:
        export_model(load_model(model, checkpoint=checkpoint), target)
    logger.info(f"Wrote {target}.")
