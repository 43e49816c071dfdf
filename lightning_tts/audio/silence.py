"""Finds the silence that a recogniser skips. It would otherwise shift the features' statistics.

Only tensor operations are used, so that an ONNX graph does the same.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Levels are natural logarithms of power, in which 1 is 4.3 dB.
_DIGITAL_SILENCE = -23.0  # below the rounding noise of 16-bit audio
_LOUD_FRACTION = 0.3  # of the way from the background to the peak
_MAX_ABOVE_BACKGROUND = 2.3  # so that a quiet speaker counts beside a loud one
_BACKGROUND_FRACTION = 10  # the background is the level under which a tenth of the steps lie


def split_steps(wave: Tensor, step_samples: int) -> Tensor:
    """(steps, step_samples). Zeros fill up the last step."""
    padded = F.pad(wave, (0, step_samples - 1))
    return padded[: padded.shape[0] // step_samples * step_samples].view(-1, step_samples)


def steps_near_speech(wave: Tensor, step_samples: int, margin_steps: int) -> Tensor:
    """For each of `split_steps`, whether to keep it. Of silence alone, all is kept."""
    steps = split_steps(wave, step_samples)
    # Differences, so that hum and offset count for little, and weak consonants for more.
    level = ((steps[:, 1:] - steps[:, :-1]).square().mean(dim=1) + 1e-14).log()
    peak = level.max()
    has_signal = level >= peak.clamp(max=_DIGITAL_SILENCE)
    levels = level[has_signal].sort().values
    background = levels[levels.shape[0] // _BACKGROUND_FRACTION]
    rise = (_LOUD_FRACTION * (peak - background)).clamp(max=_MAX_ABOVE_BACKGROUND)
    is_near = _widened(level >= background + rise, margin_steps)
    # One step of digital silence stays on each side, since it may be all that parts two words.
    return is_near & _widened(has_signal, 1)


def without_silence(wave: Tensor, step_samples: int, is_kept: Tensor) -> Tensor:
    is_kept = is_kept[:, None].expand(-1, step_samples).flatten()
    return wave[is_kept[: wave.shape[0]]]


def with_silence(log_probs: Tensor, is_kept: Tensor) -> Tensor:
    """(steps, symbols) for the kept audio, with certain blanks put in for what was skipped."""
    blank = torch.cat([torch.zeros(1), torch.full((log_probs.shape[1] - 1,), -30.0)])
    rows = is_kept.long().cumsum(dim=0) - 1
    is_scored = is_kept & (rows < log_probs.shape[0])  # A network may lack the last step or two.
    filled = torch.where(is_scored[:, None], log_probs[rows * is_scored], blank)
    return filled[: log_probs.shape[0] + (~is_kept).sum()]


def _widened(mask: Tensor, steps: int) -> Tensor:
    return F.max_pool1d(mask[None, None].float(), 2 * steps + 1, 1, steps)[0, 0] > 0
