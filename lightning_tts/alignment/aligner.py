"""Aligns a script. The scores wait in a temporary file, so memory holds little for each step."""

import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np
from torch import Tensor

from lightning_tts.alignment.anchors import split_at_anchors
from lightning_tts.alignment.script import Break, ScriptWord
from lightning_tts.alignment.viterbi import EXTRA_SPEECH, Path, Text, best_path
from lightning_tts.tasks import CTCTask

# Readers skip, repeat and add whole lines more often than parts of them. In nats.
_GAP_COSTS = {Break.NONE: 16.0, Break.CLAUSE: 10.0, Break.LINE: 5.0, Break.SENTENCE: 4.0}
_WRONG_SYMBOL_COST = 6.0  # the usual one, after levelling off
_CUE_SLACK_SECONDS = 1.0


class Gaps(NamedTuple):
    """How readily a text is taken to differ from its audio."""

    extra_speech_cost: float  # of each step
    skipped_token_cost: float


# For cutting clips: a gap wins where about half of the symbols are wrong.
DOUBT_THE_TEXT = Gaps(3.0, 0.0)
# For timing words: even a poor recogniser's scores place them, unless there is no speech for them.
TRUST_THE_TEXT = Gaps(7.0, 7.0)


class Alignment(NamedTuple):
    """All but the last are by word. Times are in seconds."""

    starts: np.ndarray
    ends: np.ndarray
    confidences: np.ndarray  # about the part of the word's symbols that were heard
    is_heard: np.ndarray  # Otherwise it lasts no time, at the place where it would belong.
    extra_speech: np.ndarray  # the time of each step of speech that is in no word


def align_script(
    script: Sequence[ScriptWord], log_probs: Iterable[Tensor], task: CTCTask, gaps: Gaps
) -> Alignment:
    """log_probs: (steps, symbols) parts, which are joined end to end."""
    numbers = np.array([number for number, word in enumerate(script) if word.tokens])
    words = [script[number] for number in numbers]
    tokens = np.array([token for word in words for token in word.tokens])
    columns, tokens = np.unique(np.append(0, tokens), return_inverse=True)
    cues = np.array([word.cue_seconds for word in words]) + _CUE_SLACK_SECONDS * np.array([-1, 1])
    breaks = [Break.SENTENCE, *(word.break_after for word in words)]
    gap_costs = np.array([_GAP_COSTS[kind] for kind in breaks], np.float32)
    text = Text(
        tokens[1:],
        np.cumsum([0, *(len(word.tokens) for word in words)]),
        gap_costs,
        gap_costs,
        np.minimum(cues / task.step_seconds, 2**31).astype(np.int64),
        gaps.extra_speech_cost,
    )
    with tempfile.TemporaryFile() as file:
        greedy_path = _spool(log_probs, columns, task.symbols.names, file)
        path = _align_parts(file, len(columns) + 1, greedy_path, text, gaps)
    path.words[path.words >= 0] = numbers[path.words[path.words >= 0]]
    return _by_word(path, script, task.step_seconds)


def _spool(
    log_probs: Iterable[Tensor], columns: np.ndarray, names: list[str], file: IO[bytes]
) -> np.ndarray:
    """Write what `best_path` takes. Returns each step's best column: -1 for another, 0 for none."""
    blanks = [0, names.index(" ")] if " " in names else [0]
    paths = [np.zeros(0, np.int32)]
    for part in log_probs:
        relative = (part - part.amax(dim=1, keepdim=True)).numpy()
        scores = np.column_stack([relative[:, columns], relative[:, blanks].max(axis=1)])
        file.write(scores.tobytes())
        best = np.where(scores.max(axis=1) < 0, -1, scores.argmax(axis=1))
        paths.append(np.where(scores[:, -1] == 0, 0, best).astype(np.int32))
    file.seek(0)
    return np.concatenate(paths)


def _align_parts(
    file: IO[bytes], num_columns: int, greedy_path: np.ndarray, text: Text, gaps: Gaps
) -> Path:
    whole = Path(np.empty(len(greedy_path), np.int32), np.empty(len(greedy_path), np.float32))
    for steps, words in split_at_anchors(greedy_path, text.tokens, text.offsets):
        raw = file.read(4 * num_columns * (steps.stop - steps.start))
        lengths = text.offsets[words + 1] - text.offsets[words]
        offsets = np.append(0, lengths.cumsum())
        edges = np.append(words, words[-1] + 1)
        # What the tokens in a gap cost is the difference between these sums at its two ends.
        skipped = (gaps.skipped_token_cost * offsets).astype(np.float32)
        shifts = (text.offsets[words] - offsets[:-1]).repeat(lengths)
        part = Text(
            text.tokens[np.arange(offsets[-1]) + shifts],
            offsets,
            text.opening_costs[edges] - skipped,
            text.closing_costs[edges] + skipped,
            text.cue_steps[words] - steps.start,
            text.extra_speech_cost,
        )
        path = best_path(np.frombuffer(raw, np.float32).reshape(-1, num_columns), part)
        whole.words[steps] = np.where(path.words >= 0, words[path.words.clip(0)], path.words)
        whole.costs[steps] = path.costs
    return whole


def _by_word(path: Path, script: Sequence[ScriptWord], step_seconds: float) -> Alignment:
    steps = (path.words >= 0).nonzero()[0]
    heard, firsts, counts = np.unique(path.words[steps], return_index=True, return_counts=True)
    starts, ends, costs = np.zeros((3, len(script)))
    starts[heard], ends[heard] = steps[firsts], steps[firsts + counts - 1] + 1
    is_heard = np.isin(np.arange(len(script)), heard)
    ends = np.maximum.accumulate(ends)
    starts = np.where(is_heard, starts, ends)
    if len(heard):
        # A symbol that is heard between two words counts against the nearer one.
        costly = path.costs.nonzero()[0]
        nearest = np.searchsorted((ends[heard[:-1]] + starts[heard[1:]]) / 2, costly, "right")
        np.add.at(costs, heard[nearest], path.costs[costly])
    lengths = np.array([max(len(word.tokens), 1) for word in script])
    confidences = np.clip(1 - costs / (_WRONG_SYMBOL_COST * lengths), 0, 1) * is_heard
    extra_speech = (path.words == EXTRA_SPEECH).nonzero()[0] * step_seconds
    return Alignment(
        starts * step_seconds, ends * step_seconds, confidences, is_heard, extra_speech
    )
