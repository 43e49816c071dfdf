"""Writes a user's names and terms in place of words that sound like them."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from rapidfuzz import fuzz, process
from torch import Tensor
from torchaudio.functional import forced_align

from lightning_tts.errors import UserError
from lightning_tts.models.ctc.network import collapse, text_log_probs
from lightning_tts.tasks.base import Task
from lightning_tts.text.normalization.normalize import has_spaced_words

_MIN_LIKENESS = 50  # of the spellings, in percent. It only spares scoring every pair.


class FavoredWords:
    def __init__(self, task: Task, phrases: Sequence[str], bonus: float) -> None:
        self._symbols = task.symbols
        self._is_spaced = has_spaced_words(task.config.text)
        self._bonus = bonus
        self._phrases = list(map(task.normalize_text, phrases))
        for given, phrase in zip(phrases, self._phrases, strict=True):
            if not phrase or task.symbols.unknown(phrase):
                raise UserError(f"{given!r} cannot be favoured: this model cannot write it.")

    def apply(self, log_probs: Tensor, path: list[int]) -> list[int]:
        """`path`, with a phrase wherever its log-probability and bonus beat those of the path."""
        log_probs = log_probs.float().cpu()
        candidates = list(self._candidates(path))
        if not candidates:
            return path
        parts = [log_probs[span] for span, _ in candidates]
        before = text_log_probs(parts, [collapse(path[span]) for span, _ in candidates])
        after = text_log_probs(parts, [tokens for _, tokens in candidates])
        gains = after - before + self._bonus * torch.tensor([len(x) for _, x in candidates])
        path, is_taken = list(path), torch.zeros(len(path), dtype=torch.bool)
        for index in gains.argsort(descending=True)[: (gains > 0).sum()].tolist():
            span, tokens = candidates[index]
            if not is_taken[span].any():
                is_taken[span] = True
                path[span] = forced_align(parts[index][None], torch.tensor([tokens]))[0][0].tolist()
        return path

    def _candidates(self, path: list[int]) -> Iterator[tuple[slice, list[int]]]:
        """Runs of whole words, with the steps around them, that are spelt like a phrase."""
        starts, ends, step = [0], [], 0
        for token, run in groupby(path):
            name, length = self._symbols.names[token], len(list(run))
            if token and step and (name.startswith(" ") or not self._is_spaced):
                ends.append(step)
                starts.append(step + length if name == " " else step)
            step += length
        ends.append(len(path))
        longest = 2 * max(map(len, self._phrases))
        for first, start in enumerate(starts):
            for end in ends[first:]:
                text = self._symbols.decode(collapse(path[start:end]))
                if len(text) > longest:
                    break
                alike = process.extract(
                    text, self._phrases, scorer=fuzz.ratio, score_cutoff=_MIN_LIKENESS
                )
                for phrase, *_ in alike:
                    yield slice(start, end), self._symbols.encode(phrase)
