"""The commands that take a trained model."""

import sys
from pathlib import Path

import click

from lightning_tts.cli import options
from lightning_tts.cli.options import Command
from lightning_tts.errors import UserError

_model = click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))


def _devices(count: int | None = None) -> list[str]:
    from lightning_tts.launch.devices import choose_devices

    return choose_devices(count or 1)


@click.command(cls=Command)
@_model
@click.argument("text")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="out.wav",
    show_default=True, help="The WAV file to write.",
)  # fmt: skip
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, help="Another seed gives another take."
)
@options.memory_limit
def synthesize(model: Path, text: str, output: Path, seed: int, memory_limit: str | None) -> None:
    """Speak TEXT with the voice in MODEL, a run or saved model folder."""
    if output.suffix.lower() != ".wav":
        raise UserError(f"{output}: the output is a WAV file, so its name must end in .wav.")

    from lightning_tts.audio.files import write_wav
    from lightning_tts.inference import Voice

    voice = Voice.load(model, device=_devices()[0], memory_limit=memory_limit)
    samples = voice.synthesize(text, seed=seed)
    write_wav(output, samples, voice.sample_rate_hz)
    print(f"Wrote {output} ({len(samples) / voice.sample_rate_hz:.1f} s).")


@click.command(cls=Command)
@_model
@click.argument("audio", nargs=-1, required=True, type=Path)
@click.option(
    "--format", "form", type=click.Choice(["txt", "json", "srt"]), default="txt", show_default=True
)
@options.memory_limit
def transcribe(model: Path, audio: tuple[Path, ...], form: str, memory_limit: str | None) -> None:
    """Print what is said in each AUDIO file or folder.

    With several files, txt puts each path and a tab before its text, and json prints one object
    a line. A file that cannot be read is named, and the rest go on.
    """
    from lightning_tts.audio.files import AUDIO_SUFFIXES, AudioError
    from lightning_tts.inference import Recognizer
    from lightning_tts.inference.subtitles import to_srt

    paths = []
    for path in audio:
        inside = sorted(p for p in path.rglob("*") if p.suffix.lower() in AUDIO_SUFFIXES)
        if path.is_dir() and not inside:
            raise UserError(f"{path}: holds no {', '.join(AUDIO_SUFFIXES)} files.")
        paths += inside or [path]
    if form == "srt" and len(paths) > 1:
        raise UserError("--format srt takes one file at a time.")
    recognizer = Recognizer.load(model, device=_devices()[0], memory_limit=memory_limit)
    num_failed = 0
    for path in paths:
        try:
            transcript = recognizer.transcribe(path)
        except AudioError as error:
            print(f"error: {error}", file=sys.stderr)
            num_failed += 1
            continue
        if form == "json":
            words = [word._asdict() for word in transcript.words]
            options.print_json({"audio": str(path), "text": transcript.text, "words": words})
        elif form == "srt":
            print(to_srt(transcript))
        else:
            print(f"{path}\t" * (len(paths) > 1) + transcript.text, flush=True)
    if num_failed:
        raise UserError(f"{num_failed} of {len(paths)} files could not be read.")


@click.command(cls=Command)
@_model
@click.option("--data", type=Path, metavar="PATH", help="A corpus, in place of the run's own.")
@options.devices
@click.option(
    "--checkpoint", type=click.Choice(["last", "best", "average"]), default="last",
    show_default=True, help="`average` is the mean of the kept checkpoints' weights.",
)  # fmt: skip
@options.memory_limit
@options.as_json
def evaluate(
    model: Path, data: Path | None, devices: int | None, checkpoint: str, memory_limit: str | None,
    as_json: bool,
) -> None:  # fmt: skip
    """Score MODEL on a corpus's test sets, or its validation set if it has none."""
    from lightning_tts.inference import evaluate as scores

    result = scores.evaluate(scores.Job(model, checkpoint, _devices(devices), memory_limit), data)
    if as_json:
        options.print_json(result)
    else:
        print(*scores.format_scores(result), sep="\n")
