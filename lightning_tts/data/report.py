"""What the user is told about a corpus."""

import os
import shlex
import subprocess
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.corpus import DEV, TRAIN, Problem, Utterance
from lightning_tts.corpora.csj_talks import EVAL_TALKS, PUBLISHED_UTTERANCES
from lightning_tts.data.prepared import PreparedCorpus

_HISTOGRAM_BARS, _HISTOGRAM_WIDTH = 10, 40
_EXAMPLES_OF_LOSS, _EXAMPLES_OF_OTHER = 10, 3
_ROUTINE_KINDS = ("other rate", "several channels", "not 16-bit", "no words", "masked speech")


def printable(text: str) -> str:
    """A corpus's text must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def command_line(arguments: list[str]) -> str:
    """A `lightning-tts` command, quoted for this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return printable(join(["lightning-tts", *arguments]))


def problem_line(problem: Problem) -> str:
    return printable(f"{problem.place}: {problem.cause} [{problem.action}]")


def summary(corpus: PreparedCorpus, config: Config) -> list[str]:
    if not corpus.layout:
        return []
    splits: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in corpus.utterances:
        splits[utterance.split].append(utterance)
    lines = [f"Corpus: {config.data.root} ({corpus.layout}, {len(corpus.symbols)} symbols)"]
    if corpus.layout == "CSJ":
        csj = config.data.csj
        lines.append(f"  {csj.talks} training talks, {csj.merging} merging, {csj.text} text")
    for name in sorted(splits, key=lambda name: (name != TRAIN, name != DEV, name)):
        part = splits[name]
        length = format_seconds(sum(utterance.duration for utterance in part))
        speakers = {utterance.speaker for utterance in part} - {""}
        line = f"  {name:<7}{len(part):>8,} utterance{'s' * (len(part) > 1)}, {length}"
        if corpus.layout == "CSJ" and name in EVAL_TALKS:
            published = PUBLISHED_UTTERANCES[config.data.csj.merging][name]
            line += f", {len(speakers)} of 10 talks (published: {published:,} utterances)"
        elif speakers:
            line += f", {len(speakers):,} speaker{'s' * (len(speakers) > 1)}"
        lines.append(line + ", partial" * (name in corpus.partial_sets))
    if config.data.trim_silence_db:
        lines.append(
            f"  edge silence is trimmed ({config.data.trim_silence_db:g} dB below the peak)"
        )
    return lines


def problem_list(problems: list[Problem], *, in_full: bool = True) -> list[str]:
    """Problems by kind. Conversions, which may touch every file, are always cut short."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    lines = []
    for kind, found in kinds.items():
        shown = found if in_full else found[:_EXAMPLES_OF_LOSS]
        is_loss = found[0].action in ("skipped", "left out", "refused")
        if kind in _ROUTINE_KINDS or not (in_full or is_loss):
            shown = list(
                {p.cause if kind == "other rate" else i: p for i, p in enumerate(found)}.values()
            )
            shown = shown[: _EXAMPLES_OF_LOSS if in_full else _EXAMPLES_OF_OTHER]
        lines.append(f"  {kind}: {len(found):,}" + ", among them" * (len(shown) < len(found)))
        lines += [f"    {problem_line(problem)}" for problem in shown]
    return lines


def details(corpus: PreparedCorpus) -> list[str]:
    if not corpus.train:
        return []
    seconds = np.array([utterance.duration for utterance in corpus.train])
    counts, edges = np.histogram(seconds, _HISTOGRAM_BARS)
    lines = [
        f"Training lengths: {seconds.min():.2f} to {seconds.max():.2f} s, mean {seconds.mean():.2f}"
    ]
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        bar = "#" * int(np.ceil(_HISTOGRAM_WIDTH * count / counts.max()))
        lines.append(f"  {low:5.1f}-{high:5.1f} s {count:>8,} {bar}".rstrip())
    rates = Counter(audio.rate_hz for audio in {u.audio for u in corpus.utterances})
    lines.append(
        "Rates: " + ", ".join(f"{rate} Hz ({n:,} files)" for rate, n in rates.most_common())
    )
    characters = "".join(name for name in corpus.symbols if len(name) == 1)
    lines.append(f"Symbols: {printable(characters[:300])}" + "..." * (len(characters) > 300))
    lines.append("Text as the model sees it:")
    return lines + [printable(f"  {u.id}: {u.text}") for u in corpus.train[:3]]


def as_json(corpus: PreparedCorpus) -> dict[str, Any]:
    return {
        "layout": corpus.layout,
        "refusal": corpus.refusal,
        "partial_sets": corpus.partial_sets,
        "symbols": corpus.symbols,
        "utterances": [
            {
                "id": u.id,
                "split": u.split,
                "audio": u.audio.path,
                "start": u.start,
                "duration": u.duration,
                "channel": u.channel,
                "speaker": u.speaker,
                "text": u.text,
            }
            for u in corpus.utterances
        ],
        "problems": [
            {
                "file": p.place.file,
                "line": p.place.line,
                "cause": p.cause,
                "action": p.action,
                "kind": p.kind,
            }
            for p in corpus.problems
        ],
    }
