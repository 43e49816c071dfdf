"""What the commands share: options, and how errors and results reach the user."""

import errno
import io
import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lightning_tts.cli.outputs import guarded_outputs
from lightning_tts.config.units import AUTO, parse_memory
from lightning_tts.errors import RunError, Stopped
from lightning_tts.log import log_to_console, logger
from lightning_tts.model_files.description import is_shipped
from lightning_tts.model_files.hub import is_hub_model
from lightning_tts.version import __version__


class Command(click.Command):
    """Guards its outputs, and turns the errors that we expect into a message and a status."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # A file gets UTF-8 whatever the code page. A console may not know Japanese.
                encoding = stream.encoding if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        log_to_console()
        try:
            with guarded_outputs(ctx):
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(Stopped.exit_status)
        except RunError as error:
            logger.log(logging.WARNING if isinstance(error, Stopped) else logging.ERROR, error)
            ctx.exit(error.exit_status)
        except OSError as error:
            if isinstance(error, BrokenPipeError) or not error.strerror:
                raise
            logger.error(f"{error.filename or 'standard output'}: {error.strerror}.")
            ctx.exit(1 if error.errno == errno.ENOSPC else 2)


class Commands(click.Group):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        click.version_option(__version__)(self)


def memory_size(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    try:
        if text is not None:
            parse_memory(text, 1)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return text


def settings(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")(command)
    return click.option(
        "--config",
        "presets",
        multiple=True,
        metavar="PRESET_OR_FILE",
        help="A preset (small, exact) or a YAML file. May be repeated; later ones win.",
    )(command)


devices = click.option(
    "--devices",
    type=click.IntRange(min=1),
    metavar="N",
    help="GPUs on this machine, or CPU processes if it has none.  [default: 1]",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
memory_limit = click.option(
    "--memory-limit",
    callback=lambda *given: memory_size(*given) or AUTO,
    metavar="SIZE",
    help="As memory.limit, such as 600MB.",
)
FILE = click.Path(dir_okay=False, path_type=Path)


def model_path(ctx: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and not (path.exists() or is_hub_model(path) or is_shipped(path)):
        raise click.BadParameter(f"Path '{path}' does not exist.")
    return path


model = click.argument("model", type=Path, callback=model_path)
checkpoint = click.option(
    "--checkpoint",
    metavar="last|best|average[:N]",
    default="last",
    show_default=True,
    help="`average` is the mean of the weights of the late checkpoints, or of the newest N.",
)
language = click.option(
    "--language", metavar="CODE", help="Of the speech, such as de.  [default: the model's]"
)
vocoder = click.option(
    "--vocoder",
    metavar="FILE|NAME",
    help="A HiFi-GAN generator, hifigan-ljspeech, hifigan-universal or griffin-lim.  "
    "[default: the voice's bundled one, or griffin-lim]",
)
attention_window = click.option(
    "--attention-window/--no-attention-window",
    default=True,
    show_default=True,
    help="Keep a voice's attention moving forward, against skips and repeats.",
)


def working_devices(count: int | None = None) -> list[str]:
    from lightning_tts.devices import choose_devices

    return choose_devices(count or 1)


def print_json(result: Any) -> None:
    click.echo(json.dumps(result))
