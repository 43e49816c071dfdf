"""What the user is told about a corpus."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from lightning_tts.config.lists import parse_paths
from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.corpus import DEV, TRAIN, Problem, Utterance, source_prefix
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.corpora.readers.csj_manifests import CUTS_LAYOUT
from lightning_tts.corpora.readers.csj_talks import EVAL_TALKS, PUBLISHED_UTTERANCES
from lightning_tts.log import counted, printable

_HISTOGRAM_BARS, _HISTOGRAM_WIDTH = 10, 40
_EXAMPLES_IN_FULL, _EXAMPLES_OF_LOSS, _EXAMPLES_OF_OTHER = 20, 10, 3
_ROUTINE_KINDS = ("other rate", "several channels", "not 16-bit", "no words", "masked speech")


def problem_line(problem: Problem) -> str:
    return printable(f"{problem.place}: {problem.cause} [{problem.action}]")


def summary(corpus: PreparedCorpus, config: Config) -> list[str]:
    if not corpus.layout:
        return []
    lines = [f"Corpus: {config.data.root} ({corpus.layout}, {len(corpus.symbols)} symbols)"]
    if "CSJ" in corpus.layout:
        talks = f"{config.data.csj.talks} training talks, " * (corpus.layout == "CSJ")
        lines.append(f"  {talks}{_merging(corpus, config)} merging, {config.data.csj.text} text")
    for name, part in _by_split(corpus).items():
        length = format_seconds(sum(utterance.duration for utterance in part))
        speakers = {utterance.speaker for utterance in part} - {""}
        line = f"  {name:<7}{counted(len(part), 'utterance'):>19}, {length}"
        if "CSJ" in corpus.layout and name in EVAL_TALKS:
            rule = "icefall" if CUTS_LAYOUT in corpus.layout else config.data.csj.merging
            published = PUBLISHED_UTTERANCES[rule][name]
            line += f", {len(speakers)} of 10 talks (published: {published:,} utterances)"
        elif speakers:
            line += f", {counted(len(speakers), 'speaker')}"
        lines.append(f"{line}, partial" if name in corpus.partial_sets else line)
        lines += [printable(f"    {reason}") for reason in corpus.reasons.get(name, [])]
    lines += _mixture(corpus, config)
    if config.data.trim_silence_db:
        lines.append(
            f"  edge silence is trimmed ({config.data.trim_silence_db:g} dB below the peak)"
        )
    return lines


def _by_split(corpus: PreparedCorpus) -> dict[str, list[Utterance]]:
    splits = defaultdict(list)
    for utterance in corpus.utterances:
        splits[utterance.split].append(utterance)
    names = sorted(splits, key=lambda name: (name != TRAIN, name != DEV, name))
    return {name: splits[name] for name in names}


def _mixture(corpus: PreparedCorpus, config: Config) -> list[str]:
    """What each of several corpora adds to training."""
    roots = parse_paths(config.data.root)
    if len(roots) < 2 or not corpus.train:
        return []
    prefixes = map(source_prefix, range(1, len(roots) + 1))
    seconds = [sum(u.duration for u in corpus.train if u.id.startswith(p)) for p in prefixes]
    drawn = np.multiply(seconds, config.data.weights or 1)
    return [
        f"  corpus {index + 1}, {printable(root)}: {format_seconds(seconds[index])} in train, "
        f"{drawn[index] / drawn.sum():.0%} of the audio that is drawn"
        for index, root in enumerate(roots)
    ]


def problem_list(problems: list[Problem], *, in_full: bool = True) -> list[str]:
    """Each kind of problem with its count, and examples: more of them if `in_full`."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    lines = []
    for kind, found in kinds.items():
        shown = found[: _EXAMPLES_IN_FULL if in_full else _EXAMPLES_OF_LOSS]
        is_loss = found[0].action in ("skipped", "left out", "refused")
        if kind in _ROUTINE_KINDS or not (in_full or is_loss):
            shown = list(
                {p.cause if kind == "other rate" else i: p for i, p in enumerate(found)}.values()
            )
            shown = shown[: _EXAMPLES_OF_LOSS if in_full else _EXAMPLES_OF_OTHER]
        heading = f"  {kind}: {len(found):,}"
        lines.append(f"{heading}, among them" if len(shown) < len(found) else heading)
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
    shown = characters or " ".join(corpus.symbols)
    lines.append(printable(f"Symbols: {shown[:300]}..." if shown[300:] else f"Symbols: {shown}"))
    if examples := [printable(f"  {u.id}: {u.text}") for u in corpus.train[:3] if u.text]:
        lines += ["Text as the model sees it:", *examples]
    return lines


def scoring_conditions(corpus: PreparedCorpus, config: Config) -> dict[str, Any]:
    """What a score on this corpus means little without, as entries of `evaluate`'s result."""
    if "CSJ" not in corpus.layout:
        return {"notes": []}
    merging, text = _merging(corpus, config), config.data.csj.text
    note = f"CSJ with {merging} merging and {text} text."
    return {"csj": {"merging": merging, "text": text}, "notes": [note]}


def _merging(corpus: PreparedCorpus, config: Config) -> str:
    return "the cuts' own" if CUTS_LAYOUT in corpus.layout else config.data.csj.merging


def as_json(corpus: PreparedCorpus) -> dict[str, Any]:
    return {
        "layout": corpus.layout,
        "refusal": corpus.refusal,
        "partial_sets": corpus.partial_sets,
        "splits": {
            name: {
                "utterances": len(part),
                "hours": sum(u.duration for u in part) / 3600,
                "reasons": corpus.reasons.get(name, []),
            }
            for name, part in _by_split(corpus).items()
        },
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
