"""The words of a CTC path, with their times and confidence."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tts.models.ctc.network import text_log_probs
from lightning_tts.tasks import CTCTask

_WORD_GAP_SECONDS = 0.6  # ends a word in a language that is written without spaces


class _TimedText(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Word(_TimedText):
    """It unpacks into three values.

    Attributes:
        confidence: From 0 to 1.
        space: What stands between it and the word before: a space, or nothing.
    """

    confidence: float
    space: str

    def __new__(
        cls, text: str, start: float, end: float, confidence: float = 1.0, *, space: str = " "
    ) -> "Word":
        word = super().__new__(cls, text, start, end)
        word.confidence, word.space = confidence, space
        return word

    def as_json(self) -> dict[str, str | float]:
        return self._asdict() | {"confidence": self.confidence}


def join_words(words: Iterable[Word]) -> str:
    """Their text."""
    return "".join(word.space + word.text for word in words).lstrip()


class _Span(NamedTuple):
    first_step: int
    end_step: int
    tokens: list[int]


def find_words(task: CTCTask, log_probs: Tensor, path: list[int], offset: float) -> list[Word]:
    """offset: the time of the first step, in seconds."""
    spans = _word_spans(task, path)
    return [
        Word(
            task.symbols.decode(span.tokens),
            round(offset + span.first_step * task.step_seconds, 3),
            round(offset + span.end_step * task.step_seconds, 3),
            round(confidence, 4),
            space=" " * task.is_spaced,
        )
        for span, confidence in zip(spans, _confidences(task, log_probs, spans), strict=True)
    ]


def _word_spans(task: CTCTask, path: list[int]) -> list[_Span]:
    spans: list[_Span] = []
    is_open, end = False, 0
    for token, run in groupby(path):
        start = end
        end += len(list(run))
        name = task.symbols.names[token] if token else ""
        if is_open and not task.is_spaced:
            is_open = (start - spans[-1].end_step) * task.step_seconds < _WORD_GAP_SECONDS
        elif name.startswith(" "):
            is_open, name = False, name[1:]
        if name and is_open:
            spans[-1] = _Span(spans[-1].first_step, end, [*spans[-1].tokens, token])
        elif name:
            spans.append(_Span(start, end, [token]))
            is_open = True
    return spans


def _confidences(task: CTCTask, log_probs: Tensor, spans: list[_Span]) -> list[float]:
    """The probability that the steps nearest to a word spell exactly that word."""
    if not spans:
        return []
    log_probs = log_probs.clone()
    if " " in task.symbols.names:  # Between words, a space is as good as a blank.
        is_between = torch.ones(len(log_probs), dtype=torch.bool)
        for span in spans:
            is_between[span.first_step : span.end_step] = False
        either = log_probs[:, 0].logaddexp(log_probs[:, task.symbols.names.index(" ")])
        log_probs[is_between, 0] = either[is_between]
    cuts = [(a.end_step + b.first_step) // 2 for a, b in pairwise(spans)]
    parts = log_probs.tensor_split(cuts)
    return text_log_probs(parts, [span.tokens for span in spans]).exp().clamp(max=1).tolist()
