"""The `synthesize` command."""

import sys
from pathlib import Path
from typing import Any

import click

from lightning_tts.cli import options, outputs
from lightning_tts.cli.options import Command
from lightning_tts.errors import RunError, UserError
from lightning_tts.log import counted, logger

_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


@click.command(cls=Command)
@options.model
@click.argument("text", required=False)
@click.option("-f", "--file", type=options.FILE, help="A text file to speak, in place of TEXT.")
@click.option(
    "-o",
    "--output",
    type=outputs.Output(outputs.AUDIO, allow_dash=True),
    default="out.wav",
    show_default=True,
    help="A WAV, FLAC, Ogg or MP3 file, or - for WAV on standard output.",
)
@click.option("--speaker", metavar="NAME", help="For a voice with several speakers.")
@click.option(
    "--speed", type=float, default=1.0, metavar="X", help="From 0.25 to 4, at the same pitch."
)
@click.option(
    "--pause",
    "pause_seconds",
    type=float,
    metavar="SECONDS",
    help="Between sentences.  [default: 0.25, divided by the speed]",
)
@click.option(
    "--lexicon",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Lines such as `Siobhan = shiv awn`.",
)
@options.vocoder
@click.option(
    "--plot",
    type=outputs.Output(outputs.PNG),
    help="A PNG file for the first sentences' alignment.",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, help="Another seed gives another take."
)
@click.option("--int8", is_flag=True, help="Decode with 8-bit weights, on the CPU.")
@options.attention_window
@options.memory_limit
def synthesize(
    model: Path,
    text: str | None,
    file: Path | None,
    output: Path,
    vocoder: str | None,
    plot: Path | None,
    int8: bool,
    memory_limit: str | None,
    **delivery: Any,
) -> None:
    """Speak TEXT with the voice in MODEL: english, english-small, a run or a saved model's folder.

    Without TEXT or --file, or with a TEXT of -, standard input is spoken.
    """
    is_piped = output == outputs.STANDARD_OUTPUT
    if is_piped and sys.stdout.isatty():
        raise UserError("-o -: would write audio to the terminal. Pipe it into a player.")
    if not is_piped and output.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{output}: must end in one of {' '.join(_SUFFIXES)}, for its format.")
    if plot and plot.suffix.lower() != ".png":
        raise UserError(f"{plot}: will be a PNG file, so it must end in .png.")
    if (file and text) or (not file and text is None and sys.stdin.isatty()):
        raise UserError("give the text in one way: as TEXT, with --file, or on standard input.")

    from lightning_tts.audio.writing import pipe_wav, write_audio
    from lightning_tts.inference import Voice
    from lightning_tts.reading import read_text

    if text is None or text == "-":
        text = read_text(file)
    device = "cpu" if int8 else options.working_devices()[0]
    voice = Voice.load(model, device=device, memory_limit=memory_limit, vocoder=vocoder, int8=int8)
    chunks = voice.stream(text, plot=plot, live=is_piped, **delivery)
    if is_piped:
        pipe_wav(sys.stdout.buffer, chunks, voice.sample_rate_hz)
    else:
        with outputs.keeping_finished(chunks) as finished:
            seconds = write_audio(output, finished, voice.sample_rate_hz)
            logger.info(f"Wrote {output} ({seconds:.1f} s).")
    if voice.faults:
        raise RunError(f"the speech of {counted(len(voice.faults), 'sentence')} is faulty.")
