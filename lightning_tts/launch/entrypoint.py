"""What the user has run: `lightning-tts`, a recipe's script, or a script with a task of its own."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning_tts.config.loading import OwnTask
from lightning_tts.errors import UserError


class Entrypoint(NamedTuple):
    recipe: str | OwnTask = ""
    callbacks: Sequence[Any] = ()
    loggers: Sequence[Any] = ()

    @property
    def command(self) -> list[str]:
        """How the user reaches the commands for this program's models."""
        return ["lightning-tts"] if isinstance(self.recipe, str) else ["python", sys.argv[0]]

    @property
    def train_command(self) -> list[str]:
        return (
            [*self.command, "train", self.recipe] if isinstance(self.recipe, str) else self.command
        )

    def rank_command(self) -> list[str]:
        """A user's objects cannot be passed to a rank, so it runs the user's script again."""
        if isinstance(self.recipe, str) and not (self.callbacks or self.loggers):
            return [sys.executable, "-m", "lightning_tts", "rank"]
        if not hasattr(sys.modules["__main__"], "__file__"):
            raise UserError(
                "train_recipe must be called from a script, which each rank runs again. In a "
                "notebook, use SpeechModule under a Trainer of your own."
            )
        return [sys.executable, *sys.orig_argv[1:]]
