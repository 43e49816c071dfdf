"""Judges a model on utterances whose text is known. Validation and `evaluate` share this."""

from collections.abc import Sequence
from typing import Any

import jiwer
import torch

from lightning_tts.data.examples import Example, collate
from lightning_tts.inference.loading import device_of
from lightning_tts.models.conformer import ConformerCTC, collapse
from lightning_tts.models.tacotron2_losses import alignment_score, tacotron2_losses
from lightning_tts.runs.saved_model import SavedModel

Record = dict[str, Any]  # one utterance's id, text and figures


@torch.no_grad()
def assess(model: SavedModel, examples: Sequence[Example], recompute: bool) -> list[Record]:
    network, batch = model.network, collate(examples, device_of(model))
    columns: dict[str, list[Any]]
    if isinstance(network, ConformerCTC):
        states, num_steps = network(batch.mels, batch.num_frames, recompute)
        paths = network.best_paths(states, num_steps)
        columns = {
            "loss": network.ctc_loss(states, num_steps, batch, recompute).tolist(),
            "heard": [model.symbols.decode(collapse(path)) for path in paths],
        }
    else:
        prediction = network(batch, recompute)
        figures = tacotron2_losses(prediction, batch, network.config)
        figures["alignment"] = alignment_score(network, prediction, batch, recompute)
        columns = {name: values.tolist() for name, values in figures.items()}
    return [
        {"id": example.id, "text": example.text} | {name: columns[name][row] for name in columns}
        for row, example in enumerate(examples)
    ]


def pool(records: Sequence[Record]) -> dict[str, float]:
    """Error rates in percent, or a voice's mean figures. `records` must not be empty."""
    figures: dict[str, float] = {"utterances": len(records)}
    if "heard" not in records[0]:
        names = [name for name in records[0] if name not in ("id", "text")]
        return figures | {name: sum(r[name] for r in records) / len(records) for name in names}
    texts, heard = [r["text"] for r in records], [r["heard"] for r in records]
    return figures | {
        "loss": sum(record["loss"] for record in records) / sum(map(len, texts)),
        "cer": 100 * jiwer.cer(texts, heard),
        "wer": 100 * jiwer.wer(texts, heard),
    }
