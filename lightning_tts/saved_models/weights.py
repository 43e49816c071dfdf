"""The weights that a MODEL and `--checkpoint` name: a saved model's, or checkpoints' mean."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import safetensors.torch
from torch import Tensor

from lightning_tts.config.loading import read_config
from lightning_tts.errors import UserError
from lightning_tts.model_files.checkpoint import is_whole, network_weights, read_checkpoint
from lightning_tts.model_files.description import (
    WEIGHTS_FILE,
    damaged,
    model_folder,
    read_description,
)
from lightning_tts.runs.folder import RunFolder


def check_checkpoint_choice(choice: str) -> str:
    """Returns it, if it is one."""
    if not re.fullmatch(r"last|best|average(:[1-9]\d*)?", choice):
        raise UserError(f"--checkpoint {choice}: must be last, best, average or as in average:5.")
    return choice


def read_weights(
    path: Path, choice: str = "last", monitor: str = "loss", mode: str = "min"
) -> tuple[dict[str, Tensor], list[int]]:
    """Also returns the steps that they are of. `monitor` and `mode` are the task's."""
    with ExitStack() as stack:
        if check_checkpoint_choice(choice) != "last":
            return _mean_weights(_open_chosen(RunFolder(path), choice, monitor, mode, stack))
        if not (folder := model_folder(path)):
            return _mean_weights({path: stack.enter_context(path.open("rb"))})
    try:
        return safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes()), [
            read_description(folder).step
        ]
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(folder, error) from None


def _open_chosen(
    run: RunFolder, choice: str, monitor: str, mode: str, stack: ExitStack
) -> dict[Path, IO[bytes]]:
    """All are opened before any is read, since training may be pruning them."""
    while kept := run.checkpoints.steps():
        if choice == "best":
            steps = list(filter(None, [run.checkpoints.best_step(monitor, mode)]))
        elif choice == "average":
            steps = run.checkpoints.averaged_steps(read_config(run.config_file).checkpoint.keep)
        elif len(steps := kept[-(count := int(choice.partition(":")[2])) :]) < count:
            raise UserError(
                f"--checkpoint {choice}: {run.path} has kept {len(kept)}. To keep more, train "
                "with a higher checkpoint.keep."
            )
        if not steps:
            break
        with suppress(FileNotFoundError):
            return {x: stack.enter_context(x.open("rb")) for x in map(run.checkpoints.path, steps)}
        if set(steps) <= set(run.checkpoints.steps()):
            break  # They are listed and cannot be opened, so pruning is not the cause.
    raise UserError(f"{run.path}: --checkpoint {choice} needs a run with validated checkpoints.")


def _mean_weights(files: dict[Path, IO[bytes]]) -> tuple[dict[str, Tensor], list[int]]:
    weights: dict[str, Tensor] = {}
    steps = []
    for path, file in files.items():
        if not is_whole(file):
            raise UserError(f"{path}: is damaged. Move it out of the folder.")
        checkpoint = read_checkpoint(path, file)
        steps.append(checkpoint["global_step"])
        for name, x in network_weights(checkpoint).items():
            weights[name] = x / len(files) + weights.get(name, 0) if x.is_floating_point() else x
    return weights, steps
