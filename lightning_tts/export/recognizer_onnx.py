"""A recogniser as one ONNX graph, from samples to log-probabilities."""

import io
import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from lightning_tts.audio.silence import with_silence, without_silence
from lightning_tts.audio.windows import is_background
from lightning_tts.errors import UserError, needs_extra
from lightning_tts.files import write_bytes
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.tasks import CTCTask

_OPSET = 17
_MAX_BYTES = 2**31  # of a protobuf file


class _Graph(nn.Module):
    """What `score_windows` does for one window."""

    def __init__(self, task: CTCTask, network: CTCNetwork) -> None:
        super().__init__()
        self.task = task
        self.network = network

    def forward(self, samples: Tensor) -> Tensor:
        task, wave = self.task, samples[0]
        is_kept = task.steps_to_keep(wave)
        states = task.encode_wave(self.network, without_silence(wave, task.step_samples, is_kept))
        log_probs = with_silence(self.network.log_probs(states)[0], is_kept)
        blank = with_silence(log_probs[:1], torch.tensor([False]))
        is_blank = is_background(wave, task.config.features.sample_rate_hz)
        return torch.where(is_blank, blank, log_probs)[None]


def write_recognizer_onnx(task: CTCTask, network: CTCNetwork, path: Path) -> None:
    with needs_extra("onnx", "an ONNX file"):
        import onnx
    if sum(weight.nbytes for weight in network.parameters()) >= _MAX_BYTES:
        raise UserError(f"{path}: one ONNX file holds at most 2 GB. Export to a folder instead.")
    rate_hz, buffer = task.config.features.sample_rate_hz, io.BytesIO()
    example = torch.randn(1, rate_hz, generator=torch.Generator().manual_seed(0))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about tracing, which tests check at other lengths
        # The tracing exporter, since the number of steps depends on the samples' values.
        torch.onnx.export(
            _Graph(task, network).eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["samples"],
            output_names=["log_probs"],
            dynamic_axes={"samples": {1: "samples"}, "log_probs": {1: "steps"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    metadata = {
        "sample_rate_hz": rate_hz,
        "symbols": task.symbols.names,
        "step_seconds": task.step_seconds,
        "window_seconds": task.model_config.window_seconds,
    }
    onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in metadata.items()})
    write_bytes(path, model.SerializeToString())
