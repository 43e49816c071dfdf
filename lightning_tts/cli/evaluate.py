"""The commands that take any kind of trained model: `evaluate` and `export`."""

from pathlib import Path
from typing import Any

import click

from lightning_tts.cli import options
from lightning_tts.cli.options import Command
from lightning_tts.cli.search import search_of, search_options
from lightning_tts.errors import UserError
from lightning_tts.files import require_new_folder
from lightning_tts.log import logger


@click.command(cls=Command)
@options.model
@click.option("--data", type=Path, metavar="PATH", help="A corpus, in place of the run's own.")
@click.option("--split", metavar="NAME", help="Score this set alone, such as dev.")
@options.devices
@options.checkpoint
@search_options
@click.option(
    "--trn", type=options.FOLDER, help="Write references and transcripts there, for sclite."
)
@click.option(
    "--whisper",
    is_flag=False,
    flag_value="openai/whisper-base",
    metavar="[NAME]",
    help="Have Whisper listen to a voice.  [default NAME: openai/whisper-base]",
)
@options.vocoder
@options.attention_window
@options.memory_limit
@options.as_json
def evaluate(
    model: Path,
    data: Path | None,
    split: str | None,
    devices: int | None,
    checkpoint: str,
    trn: Path | None,
    whisper: str | None,
    vocoder: str | None,
    attention_window: bool,
    memory_limit: str | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Score MODEL on a corpus's test sets, or its validation set if it has none."""
    from lightning_tts.evaluation.evaluate import Job, evaluate
    from lightning_tts.evaluation.tables import format_scores

    given: dict[str, Any] = {
        "search": search_of(search),
        "trn": trn,
        "whisper": whisper,
        "vocoder": vocoder,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if not attention_window:
        given["attention_window"] = False
    task, result = evaluate(
        Job(model, checkpoint, options.working_devices(devices), memory_limit, given), data, split
    )
    if as_json:
        options.print_json(result)
    else:
        click.echo(format_scores(task, result))


@click.command(cls=Command)
@options.model
@click.argument("target", type=Path, metavar="FOLDER|FILE.onnx")
@options.checkpoint
@options.vocoder
def export(model: Path, target: Path, checkpoint: str, vocoder: str | None) -> None:
    """Save MODEL in a new FOLDER, or as an ONNX file.

    A voice's ONNX file is for Piper, and needs a vocoder. A wav2vec2 model's folder is one that
    transformers loads. MODEL may also be a Tacotron2 file of NVIDIA's.
    """
    is_onnx = target.suffix.lower() == ".onnx"
    if not is_onnx:
        require_new_folder(target)

    from lightning_tts.inference import Recognizer, Voice
    from lightning_tts.runs.checkpoints import is_our_checkpoint
    from lightning_tts.saved_models.folder import load_model, load_task, save_model
    from lightning_tts.tasks import CTCTask, Tacotron2Task

    task = None if model.is_file() and not is_our_checkpoint(model) else load_task(model)
    if task is None or isinstance(task, Tacotron2Task):
        Voice.load(model, device="cpu", vocoder=vocoder, checkpoint=checkpoint).export(target)
    elif vocoder:
        raise UserError(
            f"{model}: holds a {task.settings.display_name}, which has no use for a vocoder."
        )
    elif isinstance(task, CTCTask):
        Recognizer.load(model, device="cpu", checkpoint=checkpoint).export(target)
    elif is_onnx:
        raise UserError(f"{target}: only voices and recognisers export to ONNX. Name a folder.")
    else:
        save_model(target, load_model(model, checkpoint))
    logger.info(f"Wrote {target}.")
