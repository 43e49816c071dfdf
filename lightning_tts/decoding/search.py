"""Beam search over a recogniser's output, through flashlight-text."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_tts.decoding.favored import FavoredWords
from lightning_tts.decoding.ngrams import UNKNOWN
from lightning_tts.decoding.vocabulary import find_vocabulary
from lightning_tts.errors import UserError, first_line, needs_extra
from lightning_tts.models.ctc.network import greedy_path
from lightning_tts.tasks.base import Task
from lightning_tts.tasks.ctc import CTCDecoder, CTCTask
from lightning_tts.text.normalization.normalize import has_spaced_words

_BLANK = 0
_SYMBOLS_PER_STEP = 64  # only the likeliest are tried
_BEAM_THRESHOLD = 60.0  # how far below the best a hypothesis may fall, in nats


@dataclass(frozen=True, kw_only=True)
class Search:
    """How to search. `words` and `lm` are files, or "train" for the run's training text.

    words: the only words that may be written, one a line; by default those of `lm`, or any.
    lm: an ARPA language model over words, or a text with a sentence a line to make one of.
    favor: words or phrases to write wherever the audio is nearly as likely with them.
    """

    beam: int = 32
    words: str | Path | None = None
    lm: str | Path | None = None
    lm_weight: float = 0.5
    word_bonus: float = 0.0  # added to the log-probability for each word
    favor: Sequence[str] = ()
    favor_bonus: float = 3.0  # added to the log-probability for each symbol of a favoured word

    def __post_init__(self) -> None:
        if self.beam < 1 or not math.isfinite(self.lm_weight + self.word_bonus + self.favor_bonus):
            raise UserError("the beam must be at least 1, and the search's weights finite.")
        if isinstance(self.favor, str):
            raise UserError(f"favor is a list of words or phrases, as in [{self.favor!r}].")

    def describe(self) -> str:
        shown = {key: x for key, x in asdict(self).items() if self.favor or "favor" not in key}
        return ", ".join(f"{key} {x}" for key, x in shown.items() if x is not None)


def use_search(task: Task, run: Path, search: Search | None) -> None:
    """Have the task decode by this search from now on."""
    if search is None:
        return
    if not isinstance(task, CTCTask):
        raise UserError(
            f"{run.as_posix()}: is no CTC model. --beam, --words, --lm and --favor search CTC's "
            "scores for each step, which it does not give. Leave them out."
        )
    is_greedy = search.beam == 1 and not (search.words or search.lm)
    decode: CTCDecoder = greedy_path if is_greedy else _BeamSearch(task, run, search)
    favored = FavoredWords(task, search.favor, search.favor_bonus) if search.favor else None
    task.decode = (lambda x: favored.apply(x, decode(x))) if favored else decode


class _BeamSearch:
    def __init__(self, task: Task, run: Path, search: Search) -> None:
        with needs_extra("search", "beam search"):
            from flashlight.lib.text import decoder
        symbols = task.symbols
        options = {
            "beam_size": search.beam,
            "beam_size_token": _SYMBOLS_PER_STEP,
            "sil_score": 0.0,
            "beam_threshold": _BEAM_THRESHOLD,
            "log_add": True,
            "lm_weight": search.lm_weight * math.log(10),  # ARPA's logarithms are to base 10
            "criterion_type": decoder.CriterionType.CTC,
        }
        # Kept, since the decoder holds no reference of its own.
        self._lm: Any = decoder.ZeroLM()
        self._space: list[int] = []  # the token that ends each word, if one does
        self._merges_spikes = False
        if not (search.words or search.lm):
            free = decoder.LexiconFreeDecoderOptions(**options)
            self._decoder = decoder.LexiconFreeDecoder(free, self._lm, _BLANK, _BLANK, [])
            return

        vocabulary, arpa = find_vocabulary(task, run, search.words, search.lm)
        if arpa:
            self._lm = _load_kenlm(arpa, [*vocabulary.values(), UNKNOWN])
        if has_spaced_words(task.config.text) and not symbols.has_word_starts:
            self._space = symbols.encode(" ")
        # flashlight lets a word's last symbol last for one step only, unless it is the separator.
        self._merges_spikes, separator = not self._space, [*self._space, _BLANK][0]
        self._trie, start = decoder.Trie(len(symbols), separator), self._lm.start(False)
        for index, word in enumerate(vocabulary):
            spelling = symbols.encode(word) + self._space
            self._trie.insert(spelling, index, self._lm.score(start, index)[1])
        self._trie.smear(decoder.SmearingMode.MAX)
        bound = decoder.LexiconDecoderOptions(
            **options, word_score=search.word_bonus, unk_score=-math.inf
        )
        self._decoder = decoder.LexiconDecoder(
            bound, self._trie, self._lm, separator, _BLANK, len(vocabulary), [], False
        )

    def __call__(self, log_probs: Tensor) -> list[int]:
        log_probs, greedy = log_probs.float().cpu(), greedy_path(log_probs)
        spans = [1] * len(log_probs)
        if self._merges_spikes:
            runs = [(token, len(list(run))) for token, run in groupby(greedy)]
            spans = [span for token, n in runs for span in ([n] if token else [1] * n)]
        steps = [part.amax(dim=0) for part in log_probs.split(spans)]
        for token in self._space:  # The model writes none after its last word.
            steps.append(torch.full_like(steps[0], -_BEAM_THRESHOLD))
            steps[-1][token] = 0.0
        scores = torch.stack(steps)
        found = self._decoder.decode(scores.data_ptr(), *scores.shape)
        if not found:
            return greedy
        path = max(found, key=lambda result: result.score).tokens[1:]  # It adds one at each end.
        return [token for token, span in zip(path, spans, strict=False) for _ in range(span)]


def _load_kenlm(arpa: Path, words: list[str]) -> Any:
    try:
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary
    except ImportError as error:  # The extra itself is there: the decoder has been imported.
        raise UserError(
            f"--lm: this build of flashlight-text cannot load KenLM ({first_line(error)}). Its "
            "Windows wheels lack kenlm.dll. Search with --words alone, or use --lm under WSL."
        ) from None
    # KenLM draws a progress bar straight onto the process's standard error.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            return KenLM(os.fsencode(arpa), Dictionary(words))
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1][:300]
        raise UserError(
            f"{arpa}: is not a sound ARPA model of order 2 to 6 ({cause}). Make it again."
        ) from None
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
