"""Scores utterances on one device, and sums up their records, by what the model's task can do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from lightning_tts.audio.files import AudioError
from lightning_tts.audio.windows import read_windows
from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.sampler import Sharding
from lightning_tts.decoding.long_audio import transcribe_windows, windows_for
from lightning_tts.decoding.search import use_search
from lightning_tts.decoding.words import join_words
from lightning_tts.errors import UserError, warn
from lightning_tts.evaluation.error_rates import (
    commonest_confusions,
    compare_errors,
    count_errors,
    worst_utterances,
    write_trn,
)
from lightning_tts.evaluation.free_running import FreeRunningScorer
from lightning_tts.inference.loading import LoadedModel
from lightning_tts.scoring.edit_distance import error_rates
from lightning_tts.tasks import Speaks, Tacotron2Task, Task, Transcribes, WhisperTask
from lightning_tts.tasks.base import Metrics, Record
from lightning_tts.tasks.records import score_examples
from lightning_tts.text.normalization.normalize import has_spaced_words

Options = Mapping[str, Any]  # the flags of `evaluate` that were given

_WHOLE_SECONDS = 30  # a longer utterance is not read at once, unless training did so
_SHOWN = ("id", "speaker", "text", "hypothesis", "other_hypothesis")
_OPTIONS = {
    Transcribes: {"against", "search", "trn"},
    Speaks: {"attention_window", "likeness", "naturalness", "vocoder", "whisper"},
}


def require_usable_options(task: Task, path: Path, options: Options) -> None:
    """Refuse a flag that would have no effect on this kind of model."""
    usable = {name for kind, names in _OPTIONS.items() if isinstance(task, kind) for name in names}
    if unknown := " and ".join(sorted(options.keys() - usable)).replace("_", " "):
        raise UserError(
            f"{path}: holds a {task.settings.display_name}, which has no use for {unknown}."
        )


def score_utterances(
    model: LoadedModel,
    path: Path,
    config: Config,
    utterances: list[Utterance],
    sharding: Sharding,
    options: Options,
) -> Iterator[Record]:
    """The records of this rank's share. Those that cannot be read are named."""
    task, network, batcher, _ = model
    use_search(task, path, options.get("search"))
    if isinstance(task, Tacotron2Task):
        task.attention_window = options.get("attention_window", True)
    speak = isinstance(task, Speaks) and FreeRunningScorer(model, path, utterances, options)
    max_seconds = max(config.data.max_utterance_seconds, _WHOLE_SECONDS)
    if isinstance(task, WhisperTask):
        max_seconds = task.max_seconds
    dataset = ShardDataset(config, task.make_example)
    unscored: dict[str, str] = {}
    short = [u for u in utterances if u.duration <= max_seconds]
    for spec in sharding.scoring_shards(short, config):
        _, examples, unusable, outage = dataset[spec]
        if outage:
            raise UserError(f"{outage.folder}: is gone. If the corpus has moved, give --data PATH.")
        unscored |= unusable
        records = batcher.map(examples, partial(score_examples, task, network))
        for record in (record for record in records if record.get("fault")):
            warn(f"{record['id']}: {record['fault']}.")
        yield from map(dict.__or__, records, speak(examples)) if speak else records
    for u in [u for u in utterances if u.duration > max_seconds][
        sharding.rank :: sharding.num_ranks
    ]:
        try:
            if not isinstance(task, Transcribes):
                raise AudioError(u.audio.path, f"is over {max_seconds:g} s; split it")
            yield _transcribe_long(model, u)
        except AudioError as error:
            unscored[u.id] = str(error)
    for name, cause in unscored.items():
        warn(f"{name} is not scored: {cause}")


def _transcribe_long(model: LoadedModel, u: Utterance) -> Record:
    task, network, batcher, _ = model
    span = {"start_seconds": u.start, "seconds": u.file_seconds, "channel": u.channel}
    windows = windows_for(task, partial(read_windows, u.audio.path, **span))  # type: ignore[arg-type]
    words = transcribe_windows(task, network, batcher, windows)
    text = task.text_for_scoring(u.text) if isinstance(task, WhisperTask) else u.text
    hypothesis = text_for_scoring(task, join_words(chain.from_iterable(words)))
    return {"id": u.id, "text": text, "hypothesis": hypothesis}


def text_for_scoring(task: Task, text: str) -> str:
    """The form in which this recogniser's texts are compared."""
    return (
        task.text_for_scoring(text) if isinstance(task, WhisperTask) else task.normalize_text(text)
    )


def summarize(task: Task, records_by_set: Mapping[str, list[Record]], options: Options) -> Metrics:
    """Metrics over all sets, and each set's under `sets`."""
    pooled = sorted((r for part in records_by_set.values() for r in part), key=lambda r: r["id"])
    sets = {name: _metrics(task, records) for name, records in records_by_set.items()}
    result = _metrics(task, pooled) | {"sets": sets, "notes": []}
    if isinstance(task, Transcribes):
        by_words = has_spaced_words(task.config.text)
        for name, records in records_by_set.items() if "trn" in options else ():
            write_trn(options["trn"] / name, records, by_words=by_words)
        decoding = options["search"].describe() if "search" in options else "greedy"
        result |= {"decoding": decoding, "notes": [f"Decoding: {decoding}."]}
        result["worst"] = worst_utterances(pooled, by_words=by_words)
        result["confusions"] = commonest_confusions(pooled, by_words=by_words)
        result["records"] = [
            {key: r[key] for key in _SHOWN if key in r} | _rates([r]) for r in pooled
        ]
        by_speaker = defaultdict(list)
        for record in pooled:
            by_speaker[record["speaker"]].append(record)
        result["speakers"] = {
            name: {"utterances": len(own)} | _rates(own) for name, own in by_speaker.items()
        }
    return result


def _rates(records: Sequence[Record], key: str = "hypothesis") -> dict[str, float]:
    return error_rates([record["text"] for record in records], [record[key] for record in records])


def _metrics(task: Task, records: Sequence[Record]) -> Metrics:
    metrics = task.aggregate(records)
    for prefix in ("", "recording_"):
        if f"{prefix}hypothesis" in records[0]:
            rates = _rates(records, f"{prefix}hypothesis")
            metrics |= {prefix + name: rate for name, rate in rates.items()}
    if isinstance(task, Transcribes):
        metrics["words"] = count_errors(records, by_words=True)
        metrics["characters"] = count_errors(records, by_words=False)
    if "other_hypothesis" in records[0]:
        metrics["against"] = {
            name: compare_errors(records, by_words=name == "wer") for name in ("cer", "wer")
        }
    return metrics
