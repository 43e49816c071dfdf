"""The `lightning-tts` command and the recipes' entry point.

Commands import torch only once their input has been checked, so help and mistakes answer at once.
"""

import sys

from lightning_tts.cli.options import Commands
from lightning_tts.cli.rank import rank
from lightning_tts.cli.recipes import check, doctor, plan, train, train_command
from lightning_tts.cli.using import evaluate, export, synthesize, transcribe

__all__ = ["main", "train_recipe"]

main = Commands(
    "lightning-tts",
    [train, plan, check, synthesize, transcribe, evaluate, export, doctor, rank],
    help="Train and use Tacotron2 voices and CTC recognisers.",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def train_recipe(recipe: str) -> None:
    """Run `lightning-tts train RECIPE` with this process's arguments, and exit."""
    train_command(recipe).main(sys.argv[1:], help_option_names=["-h", "--help"])
