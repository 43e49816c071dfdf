"""Scores a trained model on a corpus's test sets."""

import multiprocessing
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lightning_tts.audio.files import AudioError
from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.summary import scoring_conditions
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.sampler import scoring_shards
from lightning_tts.errors import UserError, warn
from lightning_tts.evaluation.held_out import choose, read_for_scoring, speaker_notes
from lightning_tts.inference.loading import load_for_inference
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.runs.folder import RunFolder
from lightning_tts.saved_models.folder import load_model, load_task, save_model
from lightning_tts.tasks.base import Metrics, Record, Task

_WHOLE_SECONDS = 30  # a longer utterance is not read at once, unless training did so


class Job(NamedTuple):
    model: Path
    checkpoint: str
    devices: list[str]
    memory_limit: str | None
    options: Mapping[str, Any] = {}  # see `Task.evaluation_options`


def evaluate(job: Job, data: Path | None = None, split: str | None = None) -> tuple[Task, Metrics]:
    run, task = RunFolder(job.model), load_task(job.model)
    if unknown := sorted(job.options.keys() - set(task.evaluation_options)):
        names = " and ".join(unknown).replace("_", " ")
        raise UserError(
            f"{job.model}: holds a {task.settings.display_name}, which has no use for {names}."
        )
    if not run.config_file.is_file() and data is None:
        raise UserError(f"{job.model}: a saved model does not know its corpus. Give --data PATH.")
    config = read_config(run.config_file) if run.config_file.is_file() else task.config
    stored = PreparedCorpus.load(run.corpus_file) if run.config_file.is_file() else None
    corpus = read_for_scoring(data, config, task, stored, split)
    utterances = choose(corpus, split, job.model)
    if not utterances:
        raise UserError(f"{data or job.model}: has no utterances to score. Give --data PATH.")

    records = {record["id"]: record for record in _score(job, config, utterances)}
    if not records:
        raise UserError("no audio could be read. If the corpus has moved, give --data PATH.")
    by_set, partial_sets = defaultdict(list), set(corpus.partial_sets)
    for utterance in sorted(utterances, key=lambda utterance: utterance.split):
        if utterance.id in records:
            by_set[utterance.split].append(records[utterance.id] | {"speaker": utterance.speaker})
        else:
            partial_sets.add(utterance.split)
    result = task.summarize(by_set, **job.options)
    for name, metrics in result["sets"].items():
        metrics["partial"] = name in partial_sets
    conditions = scoring_conditions(corpus, config)
    conditions["notes"] += speaker_notes(task, utterances, stored)
    conditions["notes"] += result.get("notes", [])
    return task, result | conditions


def _score(job: Job, config: Config, utterances: list[Utterance]) -> list[Record]:
    if len(job.devices) == 1:
        return _score_on_device(job, job.model, config, utterances, 0)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as copy,
        ProcessPoolExecutor(len(job.devices), context) as workers,
    ):
        # One copy for all, since a run that is still training replaces its weights.
        save_model(Path(copy), load_model(job.model, job.checkpoint))
        score = partial(
            _score_on_device, job._replace(checkpoint="last"), Path(copy), config, utterances
        )
        return [record for part in workers.map(score, range(len(job.devices))) for record in part]


def _score_on_device(
    job: Job, weights: Path, config: Config, utterances: list[Utterance], rank: int
) -> list[Record]:
    device, num_ranks = torch.device(job.devices[rank]), len(job.devices)
    if num_ranks > 1:
        torch.set_num_threads(max(torch.get_num_threads() // num_ranks, 1))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    (task, network, _), batcher = load_for_inference(
        weights, device, checkpoint=job.checkpoint, memory_limit=job.memory_limit
    )
    max_seconds = max(config.data.max_utterance_seconds, _WHOLE_SECONDS)
    short = [u for u in utterances if u.duration <= max_seconds]
    long = [u for u in utterances if u.duration > max_seconds][rank::num_ranks]
    score = task.make_scorer(network, batcher, job.model, **job.options)
    score_long = task.make_long_scorer(network, batcher, job.model, **job.options) if long else None
    dataset, records = ShardDataset(config, task.make_example), []
    unscored: dict[str, str] = {}
    with seeded(device_of(network), config.seed):
        for spec in scoring_shards(short, config, rank, num_ranks):
            shard = dataset[spec]
            if shard.outage:
                raise UserError(
                    f"{shard.outage.folder}: is gone. If the corpus has moved, give --data PATH."
                )
            unscored |= shard.unusable
            records += score(shard.examples)
        for utterance in long:
            try:
                if not score_long:
                    raise AudioError(utterance.audio.path, f"is over {max_seconds:g} s; split it")
                records.append(score_long(utterance))
            except AudioError as error:
                unscored[utterance.id] = str(error)
    for name, cause in unscored.items():
        warn(f"{name} is not scored: {cause}")
    return records
