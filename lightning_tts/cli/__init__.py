"""The `lightning-tts` command and the recipes' entry point.

Commands import torch only once their input has been checked, so help and mistakes answer at once.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any

from lightning_tts.cli.evaluate import evaluate
from lightning_tts.cli.export import export
from lightning_tts.cli.options import Commands
from lightning_tts.cli.rank import rank
from lightning_tts.cli.recipes import check, doctor, plan, train, without_recipe
from lightning_tts.cli.recognize import align, segment, transcribe
from lightning_tts.cli.synthesize import synthesize
from lightning_tts.config.loading import OwnTask
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.placement import RANK_VARIABLE

main = Commands(
    "lightning-tts",
    [train, plan, check, segment, synthesize, transcribe, align, evaluate, export, doctor, rank],
    help="Train and use Tacotron2 voices and CTC recognisers.",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def train_recipe(
    recipe: str | OwnTask, *, callbacks: Sequence[Any] = (), logger: Any = None
) -> None:
    """Run `lightning-tts train` with this process's arguments, and exit.

    A first argument of `evaluate`, `transcribe`, `synthesize`, `export`, `plan` or `check` runs
    that command instead.
    Given a task, callbacks or a logger, each rank runs the calling script again up to this call.

    Args:
        recipe: "ljspeech", "csj", "an4", or your own `Task` subclass.
        callbacks: Lightning callbacks, which run on every rank beside ours.
        logger: A Lightning logger, or a list of them, beside our TensorBoard.
    """
    loggers = logger if isinstance(logger, (list, tuple)) else [logger] if logger else []
    commands = {command.name: without_recipe(command) for command in (train, plan, check)}
    commands |= {command.name: command for command in (evaluate, export, transcribe, synthesize)}
    name, arguments = "train", sys.argv[1:]
    if arguments and arguments[0] in commands:
        name, *arguments = arguments
    command, arguments = (rank, []) if RANK_VARIABLE in os.environ else (commands[name], arguments)
    command.main(
        arguments, help_option_names=["-h", "--help"], obj=Entrypoint(recipe, callbacks, loggers)
    )
