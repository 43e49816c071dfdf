"""Ranks a corpus's clips by how badly their audio fits their text."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from tqdm import tqdm

from lightning_tts.audio.files import AudioError
from lightning_tts.audio.windows import read_windows
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.decoding.long_audio import score_windows
from lightning_tts.errors import warn
from lightning_tts.inference.loading import load_model
from lightning_tts.models.ctc.network import CTCNetwork, collapse, greedy_path, text_log_probs
from lightning_tts.tasks import CTCTask

# So that one wrong letter in a very short text does not outrank a wrong sentence.
_PRIOR_SYMBOLS = 8
_MAX_COST = 20.0  # nats a symbol, for a text that is too long for its audio
_WHOLE_STEPS = 1500  # CTC's memory grows as the square, so more are scored window by window.


class Mismatch(NamedTuple):
    id: str
    misfit: float  # nats a symbol by which the text is less likely than the greedy transcript
    text: str
    hypothesis: str


def rank_by_mismatch(utterances: Sequence[Utterance], model: Path, device: str) -> list[Mismatch]:
    """The worst comes first."""
    return sorted(_mismatches(utterances, model, device), key=lambda mismatch: -mismatch.misfit)


def _mismatches(utterances: Sequence[Utterance], model: Path, device: str) -> Iterator[Mismatch]:
    task, network, batcher, _ = load_model(model, device, CTCTask)
    assert isinstance(task, CTCTask) and isinstance(network, CTCNetwork)
    for u in tqdm(utterances, "Listening", unit=" clips", disable=None):
        windows = read_windows(
            u.audio.path, task.model_config.window_seconds, u.start, u.file_seconds, u.channel
        )
        try:
            parts = [x for _, x in score_windows(task, network, batcher, windows)]
        except AudioError as error:
            warn(f"{u.id} is not ranked: {error}")
            continue
        if sum(map(len, parts)) <= _WHOLE_STEPS:
            parts = [torch.cat(parts) if parts else torch.zeros(1, len(task.symbols))]
        heard = [collapse(greedy_path(part)) for part in parts]
        text = u.written or u.text
        greedy, tokens = list(chain(*heard)), task.symbols.encode(task.normalize_text(text))
        cost = sum(map(_cost, parts, heard, _share_out(tokens, heard)))
        misfit = cost / (max(len(tokens), len(greedy)) + _PRIOR_SYMBOLS)
        yield Mismatch(u.id, round(misfit, 3), text, task.symbols.decode(greedy))


def _share_out(tokens: list[int], heard: list[list[int]]) -> list[list[int]]:
    """The part of the text that goes with each window, by its alignment with what was heard."""
    edits = Levenshtein.opcodes(list(chain(*heard)), tokens)
    places = [(0, 0), *((edit.src_end, edit.dest_end) for edit in edits)]
    cuts = np.interp(np.cumsum(list(map(len, heard)))[:-1], *np.transpose(places))
    return [tokens[start:end] for start, end in pairwise([0, *map(round, cuts), len(tokens)])]


def _cost(log_probs: Tensor, greedy: list[int], tokens: list[int]) -> float:
    limit = _MAX_COST * max(len(tokens), len(greedy))
    if len(tokens) > len(log_probs):
        return limit
    best, given = text_log_probs([log_probs] * 2, [greedy, tokens]).tolist()
    return min(best - given, limit)
