"""The words of Whisper's tokens, timed by the attention of its alignment heads."""

import math
import unicodedata

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.audio.silence import steps_near_speech
from lightning_tts.decoding.words import Word
from lightning_tts.models.whisper.greedy import Decoded
from lightning_tts.tasks import WhisperTask
from lightning_tts.text.normalization.normalize import is_spaced

_MAX_CHARACTER_TOKENS = 4  # one for each byte
_PAUSE_STEPS = 5  # on each side of the speech


def find_whisper_words(
    task: WhisperTask, decoded: Decoded, wave: Tensor, offset: float
) -> list[Word]:
    """offset: the time of the wave's start, in seconds."""
    groups = _word_tokens(task, decoded)
    if not groups:
        return []
    is_speech = steps_near_speech(wave, task.step_samples, _PAUSE_STEPS)
    weights = torch.stack([decoded.attention[rows, : len(is_speech)].sum(0) for rows in groups])
    edges = _monotonic_edges(F.normalize(weights, dim=1))
    phrases = (~is_speech).cumsum(dim=0)  # The steps between two pauses share a number.
    words: list[Word] = []
    for rows, weight, start, end in zip(groups, weights, edges, edges[1:], strict=False):
        # The edges leave no room for pauses, so the word keeps the phrase that it attends to most.
        if len(spoken := start + is_speech[start:end].nonzero()[:, 0]):
            spoken = spoken[phrases[spoken] == phrases[spoken].bincount(weight[spoken]).argmax()]
            start, end = int(spoken[0]), int(spoken[-1]) + 1
        text = task.symbols.decode(decoded.tokens[row] for row in rows)
        times = (min(x * task.step_samples, len(wave)) / task.step_samples for x in (start, end))
        seconds = [round(offset + x * task.step_seconds, 3) for x in times]
        confidence = round(math.exp(sum(decoded.log_probs[row] for row in rows)), 4)
        has_space = text[0].isspace() if words else is_spaced(task.language_of(decoded))
        words.append(Word(text.strip(), seconds[0], seconds[1], confidence, space=" " * has_space))
    return words


def _word_tokens(task: WhisperTask, decoded: Decoded) -> list[list[int]]:
    """Each word's places in the tokens. Without spaces, a word is a token's whole characters."""
    groups: list[list[int]] = []
    pending: list[int] = []
    has_spaces, is_open = is_spaced(task.language_of(decoded)), False
    for row in range(len(decoded.tokens)):
        pending.append(row)
        text = task.symbols.decode(decoded.tokens[x] for x in pending)
        is_partial = text.endswith("\ufffd") and len(pending) < _MAX_CHARACTER_TOKENS
        if (is_partial and row + 1 < len(decoded.tokens)) or not text.strip():
            continue
        is_mark = unicodedata.category(text[0]) in ("Po", "Pe", "Pf", "Mn", "Mc")
        if is_open and not text[0].isspace() and (has_spaces or is_mark):
            groups[-1] += pending
        else:
            groups.append(pending)
        pending, is_open = [], True
    return groups


def _monotonic_edges(weights: Tensor) -> list[int]:
    """Cut the steps of (words, steps) into a run for each word, so as to gain the most weight."""
    totals = F.pad(weights.cumsum(dim=1), (1, 0))
    best, starts = totals[0], []  # by the step at which the latest word ends
    for total in totals[1:]:
        gain, start = (best - total).cummax(dim=0)
        if weights.shape[1] >= len(weights):  # Each word then gets a step at least.
            gain, start = F.pad(gain[:-1], (1, 0), value=-math.inf), F.pad(start[:-1], (1, 0))
        best = gain + total
        starts.append(start)
    edges = [weights.shape[1]]
    for start in reversed(starts):
        edges.append(int(start[edges[-1]]))
    return [0, *reversed(edges)]
