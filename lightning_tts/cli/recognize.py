"""The commands that listen: `transcribe`, `align` and `segment`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from lightning_tts.cli import options, outputs
from lightning_tts.cli.options import Command
from lightning_tts.cli.search import search_of, search_options
from lightning_tts.errors import UserError, warn
from lightning_tts.files import write_text
from lightning_tts.log import logger

_LOW_CONFIDENCE = 0.3
_channel = click.option(
    "--channel", type=click.IntRange(min=0), metavar="N", help="From 0.  [default: all, mixed]"
)


@click.command(cls=Command)
@options.model
@click.argument("audio", nargs=-1, required=True, type=Path)
@click.option(
    "--format", "form", type=click.Choice(["txt", "json", "srt"]), default="txt", show_default=True
)
@click.option(
    "-o",
    "--output",
    type=outputs.Output(outputs.TRANSCRIPTS, allow_dash=True),
    default="-",
    help="A UTF-8 file, in place of standard output.",
)
@_channel
@options.language
@search_options
@options.memory_limit
def transcribe(
    model: Path,
    audio: tuple[Path, ...],
    form: str,
    output: Path,
    channel: int | None,
    language: str | None,
    memory_limit: str | None,
    **search: Any,
) -> None:
    """Print what is said in each AUDIO file or folder.

    With several files, txt puts each path and a tab before its text, and json prints one object
    a line. A file that cannot be read is named, and the rest go on.
    """
    from lightning_tts.audio.files import AudioError, find_audio_files
    from lightning_tts.inference import Recognizer
    from lightning_tts.inference.subtitles import to_srt

    paths = []
    for path in audio:
        inside = find_audio_files(path) if path.is_dir() else []
        if path.is_dir() and not inside:
            raise UserError(f"{path}: holds no audio files.")
        paths += inside or [path]
    outputs.check_outputs(paths)
    if form == "srt" and len(paths) > 1:
        raise UserError("--format srt takes one file at a time.")
    recognizer = Recognizer.load(
        model,
        device=options.working_devices()[0],
        memory_limit=memory_limit,
        search=search_of(search),
        language=language,
    )
    failed = []

    def transcripts() -> Iterator[str]:
        for path in paths:
            try:
                transcript = recognizer.transcribe(path, channel=channel)
            except AudioError as error:
                logger.error(error)
                failed.append(path)
                continue
            if form == "json":
                words = [word.as_json() for word in transcript.words]
                yield json.dumps({"audio": str(path), "text": transcript.text, "words": words})
            elif form == "srt":
                yield to_srt(transcript)
            else:
                yield f"{path}\t{transcript.text}" if len(paths) > 1 else transcript.text

    with outputs.keeping_finished(transcripts()) as finished:
        if output == outputs.STANDARD_OUTPUT:
            for line in finished:
                click.echo(line)
        elif text := "".join(f"{line}\n" for line in finished):
            write_text(output, text)
    if failed:
        raise UserError(f"{len(failed)} of {len(paths)} files could not be read.")


@click.command(cls=Command)
@options.model
@click.argument("audio", type=options.FILE)
@click.argument("text_file", type=options.FILE)
@_channel
@options.language
@options.memory_limit
@options.as_json
def align(
    model: Path,
    audio: Path,
    text_file: Path,
    channel: int | None,
    language: str | None,
    memory_limit: str | None,
    as_json: bool,
) -> None:
    """Print when each word of TEXT_FILE is said in AUDIO: start, end, confidence and the word."""
    from lightning_tts.inference import Recognizer
    from lightning_tts.reading import read_text

    if text_file.suffix.lower() in (".srt", ".vtt"):
        raise UserError(f"{text_file}: holds subtitles. Give plain text, or use `segment`.")
    text = read_text(text_file)
    device = options.working_devices()[0]
    recognizer = Recognizer.load(model, device=device, memory_limit=memory_limit, language=language)
    words = recognizer.align(audio, text, channel=channel)
    if as_json:
        options.print_json({"words": [word.as_json() for word in words]})
    else:
        click.echo("\n".join(f"{x.start}\t{x.end}\t{x.confidence}\t{x.text}" for x in words))
    if count := sum(word.confidence < _LOW_CONFIDENCE for word in words):
        warn(f"{count:,} of {len(words):,} words have a confidence under {_LOW_CONFIDENCE}.")


@click.command(cls=Command)
@click.argument("audio", nargs=-1, required=True, type=Path)
@click.option("-o", "--output", type=outputs.OutputFolder(), required=True, help="A new folder.")
@click.option(
    "--model",
    type=Path,
    callback=options.model_path,
    metavar="MODEL",
    default="facebook/wav2vec2-base-960h",
    show_default=True,
    help="A recogniser for the recordings' language.",
)
@click.option("--text", type=options.FILE, help="One text for every AUDIO, such as a whole book.")
@options.language
@options.memory_limit
def segment(
    audio: tuple[Path, ...],
    output: Path,
    model: Path,
    text: Path | None,
    language: str | None,
    memory_limit: str | None,
) -> None:
    """Cut each long AUDIO file into clips of 1 to 12 s, as a corpus for data.root.

    Its text is the .srt, .vtt or .txt file of the same name. Where the two differ, the stretch is
    left out and listed.
    """
    from lightning_tts.segmentation.segment import segment

    device = options.working_devices()[0]
    segment(list(dict.fromkeys(audio)), output, model, device, memory_limit, text, language)
