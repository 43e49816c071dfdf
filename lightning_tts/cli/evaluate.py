"""The `evaluate` command."""

from pathlib import Path
from typing import Any

import click

from lightning_tts.cli import options, outputs
from lightning_tts.cli.options import Command
from lightning_tts.cli.search import search_of, search_options


@click.command(cls=Command)
@options.model
@click.argument("overrides", nargs=-1, metavar="[data.csj.KEY=VALUE]...")
@click.option("--data", type=Path, metavar="PATH", help="A corpus, in place of the run's own.")
@click.option("--split", metavar="NAME", help="Score this set alone, such as dev.")
@click.option(
    "--against",
    type=Path,
    callback=options.model_path,
    metavar="OTHER",
    help="Score this recogniser too, and give the difference with a paired interval.",
)
@options.devices
@options.checkpoint
@options.language
@search_options
@click.option(
    "--trn",
    type=outputs.OutputFolder("*.trn", outputs.TRN),
    help="Write references and transcripts there, for sclite.",
)
@click.option(
    "--whisper",
    is_flag=False,
    flag_value="openai/whisper-base",
    metavar="[NAME]",
    help="Have Whisper listen to a voice.  [default NAME: openai/whisper-base]",
)
@click.option("--naturalness", is_flag=True, help="Have a model rate a voice from 1 to 5.")
@click.option(
    "--likeness",
    is_flag=False,
    flag_value="microsoft/wavlm-base-plus-sv",
    metavar="[NAME]",
    help="Compare a voice with its speaker.  [default NAME: microsoft/wavlm-base-plus-sv]",
)
@options.vocoder
@options.attention_window
@options.memory_limit
@options.as_json
def evaluate(
    model: Path,
    overrides: tuple[str, ...],
    data: Path | None,
    split: str | None,
    against: Path | None,
    devices: int | None,
    checkpoint: str,
    language: str | None,
    trn: Path | None,
    whisper: str | None,
    naturalness: bool,
    likeness: str | None,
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
        "against": against,
        "search": search_of(search),
        "trn": trn,
        "whisper": whisper,
        "naturalness": naturalness or None,
        "likeness": likeness,
        "vocoder": vocoder,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if not attention_window:
        given["attention_window"] = False
    job = Job(model, checkpoint, options.working_devices(devices), memory_limit, given, language)
    result = evaluate(job._replace(overrides=overrides), data, split)
    if as_json:
        options.print_json(result)
    else:
        click.echo(format_scores(result))
