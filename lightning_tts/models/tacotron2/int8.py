"""Int8 copies of the decoder's LSTM weights, for synthesis on a CPU.

A step for one sentence is bound by reading those weights, and these are a quarter of the size.
"""

import warnings

import torch
from torch import Tensor, nn

from lightning_tts.errors import UserError, first_line
from lightning_tts.models.tacotron2.decoder import Decoder


def use_int8(decoder: Decoder) -> None:
    """Synthesis then reads the copies. Training would not change them."""
    backend = torch.backends.quantized
    if backend.engine == "none":  # On ARM, torch has an engine and does not choose it.
        backend.engine = next((x for x in backend.supported_engines if x != "none"), "none")
    for lstm in (decoder.attention_lstm, decoder.decoder_lstm):
        lstm.int8 = _quantized(lstm.input), _quantized(lstm.state)


def _quantized(weight: Tensor) -> nn.Module:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight.detach())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch has deprecated it, for a separate package.
            from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

            return quantize_dynamic(nn.Sequential(layer), {"0": per_channel_dynamic_qconfig})[0]
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"--int8: this torch lacks it ({first_line(error)}). Leave it out."
        ) from None
