"""Scores a micro-batch, as one record for each utterance."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_tts.data.examples import Example, collate
from lightning_tts.models.layers import device_of
from lightning_tts.tasks.base import Record, Task
from lightning_tts.tasks.protocols import Transcribes


@torch.no_grad()
def score_examples(
    task: Task, network: nn.Module, examples: Sequence[Example], recompute: bool
) -> list[Record]:
    """`Task.score`, with the loss and a recogniser's hypothesis added if it lacks them."""
    batch = collate(examples, device_of(network))
    scores = dict(task.score(network, batch, recompute))
    if "loss" not in scores:
        scores = task.compute_losses(network, batch, recompute) | scores
    if isinstance(task, Transcribes) and "hypothesis" not in scores:
        scores["hypothesis"] = list(map(task.normalize_text, task.transcribe(network, batch)))
    columns = {k: x.tolist() if isinstance(x, Tensor) else x for k, x in scores.items()}
    return [
        {"id": example.id, "text": example.text} | {k: x[row] for k, x in columns.items()}
        for row, example in enumerate(examples)
    ]
