"""Judges a model on utterances whose text is known. Validation and `evaluate` share this."""

from collections.abc import Callable, Sequence
from typing import Any

import jiwer
import torch

from lightning_tts.data.examples import Example, collate
from lightning_tts.inference.loading import device_of
from lightning_tts.models.ctc import CTCModel, collapse, greedy_path
from lightning_tts.models.tacotron2_losses import alignment_parts, alignment_score, tacotron2_losses
from lightning_tts.runs.saved_model import SavedModel

Record = dict[str, Any]  # one utterance's id, text and figures
PathFinder = Callable[[torch.Tensor], list[int]]  # a symbol for each step of log-probabilities


@torch.no_grad()
def assess(
    model: SavedModel,
    examples: Sequence[Example],
    recompute: bool,
    find_path: PathFinder = greedy_path,
) -> list[Record]:
    network, batch = model.network, collate(examples, device_of(model))
    columns: dict[str, list[Any]]
    if isinstance(network, CTCModel):
        encoding = network(batch, recompute)
        rows = zip(encoding.states, encoding.num_steps.tolist(), strict=True)
        paths = [find_path(network.log_probs(states[:steps])) for states, steps in rows]
        columns = {
            "loss": network.judge(encoding, batch, recompute)["loss"].tolist(),
            "heard": [model.symbols.decode(collapse(path)) for path in paths],
        }
    else:
        prediction = network(batch, recompute)
        figures = tacotron2_losses(prediction, batch, network.config)
        figures |= alignment_parts(network, prediction, batch, recompute)
        columns = {name: values.tolist() for name, values in figures.items()}
    return [
        {"id": example.id, "text": example.text} | {name: columns[name][row] for name in columns}
        for row, example in enumerate(examples)
    ]


def pool(records: Sequence[Record]) -> dict[str, float]:
    """Mean figures, and error rates in percent. `records` must not be empty."""
    first, texts = records[0], [record["text"] for record in records]
    figures: dict[str, float] = {"utterances": len(records)}
    for name in (name for name, value in first.items() if not isinstance(value, str)):
        figures[name] = sum(record[name] for record in records) / len(records)
    if "text_gain" in figures:
        figures["alignment"] = alignment_score(figures["attention"], figures["text_gain"])
    else:  # A recogniser's loss is per character, as in training.
        figures["loss"] *= len(records) / sum(map(len, texts))
    for prefix in (prefix for prefix in ("", "recording_") if f"{prefix}heard" in first):
        heard = [record[f"{prefix}heard"] for record in records]
        figures[f"{prefix}cer"] = 100 * jiwer.cer(texts, heard)
        figures[f"{prefix}wer"] = 100 * jiwer.wer(texts, heard)
    return figures
