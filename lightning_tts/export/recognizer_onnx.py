"""A recogniser as one ONNX graph, from samples to log-probabilities."""

import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tts.audio.silence import with_silence, without_silence
from lightning_tts.audio.windows import is_background
from lightning_tts.errors import UserError, needs_extra
from lightning_tts.files import write_bytes
from lightning_tts.models.ctc.network import CTCNetwork

_OPSET = 17
_MAX_BYTES = 2**31  # of a protobuf file


class _Graph(nn.Module):
    """The exporter needs a module that owns the weights."""

    def __init__(self, network: CTCNetwork, forward: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network = network
        self.forward = forward


def write_recognizer_onnx(
    path: Path,
    network: CTCNetwork,
    encode_wave: Callable[[CTCNetwork, Tensor], Tensor],
    steps_to_keep: Callable[[Tensor], Tensor],
    metadata: dict[str, Any],
) -> None:
    """The two functions are the task's. The network must be on the CPU."""
    with needs_extra("onnx", "an ONNX file"):
        import onnx
    if sum(weight.nbytes for weight in network.parameters()) >= _MAX_BYTES:
        raise UserError(f"{path}: one ONNX file holds at most 2 GB. Export to a folder instead.")
    rate_hz, buffer = metadata["sample_rate_hz"], io.BytesIO()
    step_samples = round(metadata["step_seconds"] * rate_hz)

    def score_window(samples: Tensor) -> Tensor:
        is_kept = steps_to_keep(wave := samples[0])
        states = encode_wave(network, without_silence(wave, step_samples, is_kept))
        log_probs = with_silence(network.log_probs(states)[0], is_kept)
        blank = with_silence(log_probs[:1], torch.tensor([False]))
        return torch.where(is_background(wave, rate_hz), blank, log_probs)[None]

    example = torch.randn(1, rate_hz, generator=torch.Generator().manual_seed(0))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about tracing, which tests check at other lengths
        # The tracing exporter, since the number of steps depends on the samples' values.
        torch.onnx.export(
            _Graph(network, score_window).eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["samples"],
            output_names=["log_probs"],
            dynamic_axes={"samples": {1: "samples"}, "log_probs": {1: "steps"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in metadata.items()})
    write_bytes(path, model.SerializeToString())
