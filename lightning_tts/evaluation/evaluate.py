"""Scores a trained model on a corpus's test sets."""

import multiprocessing
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.language import other_language
from lightning_tts.corpora.checks.summary import scoring_conditions
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.sampler import Sharding
from lightning_tts.errors import UserError
from lightning_tts.evaluation.held_out import (
    choose,
    read_for_scoring,
    require_csj,
    speaker_notes,
    with_csj_rules,
)
from lightning_tts.evaluation.scorers import (
    require_usable_options,
    score_utterances,
    summarize,
    text_for_scoring,
)
from lightning_tts.inference.loading import load_model, load_task
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.runs.folder import RunFolder
from lightning_tts.saved_models.folder import save_model
from lightning_tts.tasks import Transcribes, WhisperTask
from lightning_tts.tasks.base import Metrics, Record, Task


class Job(NamedTuple):
    model: Path
    checkpoint: str
    devices: list[str]
    memory_limit: str | None
    options: Mapping[str, Any] = {}  # see `scorers.Options`
    language: str | None = None
    overrides: Sequence[str] = ()  # such as data.csj.merging=icefall


def evaluate(job: Job, data: Path | None = None, split: str | None = None) -> Metrics:
    """data: a corpus in place of the run's own. split: one set in place of the test sets."""
    run, task = RunFolder(job.model), load_task(job.model, job.language)
    require_usable_options(task, job.model, job.options)
    if not run.config_file.is_file() and data is None:
        raise UserError(f"{job.model}: a saved model does not know its corpus. Give --data PATH.")
    own = read_config(run.config_file) if run.config_file.is_file() else task.config
    config = with_csj_rules(own, job.overrides, split)
    stored = PreparedCorpus.load(run.corpus_file) if run.config_file.is_file() else None
    corpus = read_for_scoring(data, config, task, stored, split, config.data.csj != own.data.csj)
    require_csj(corpus, job.overrides)
    utterances = choose(corpus, split, job.model)
    if not utterances:
        raise UserError(f"{data or job.model}: has no utterances to score. Give --data PATH.")

    notes = []
    if isinstance(task, WhisperTask) and task.config.text.language == "other" and not job.language:
        # The texts show the language better than one short clip does.
        job = job._replace(language=other_language([u.text for u in utterances], "en") or "en")
        task = load_task(job.model, job.language)
        notes.append(f"Language: {job.language}, judged by the texts. --language sets another.")
    other = _other_recognizer(job, task) if "against" in job.options else None
    if other:
        notes.append(f"The other is {other[0].model.as_posix()}, decoded greedily.")

    scored, steps = _score(job, config, utterances)
    records = {record["id"]: record for record in scored}
    if other:
        records = _with_hypotheses_of(*other, task, utterances, records)
    if not records:
        raise UserError("no audio could be read. If the corpus has moved, give --data PATH.")
    by_set, partial_sets = defaultdict(list), set(corpus.partial_sets)
    for utterance in sorted(utterances, key=lambda utterance: utterance.split):
        if utterance.id in records:
            by_set[utterance.split].append(records[utterance.id] | {"speaker": utterance.speaker})
        else:
            partial_sets.add(utterance.split)
    result = summarize(task, by_set, job.options)
    for name, metrics in result["sets"].items():
        metrics["partial"] = name in partial_sets
    conditions = scoring_conditions(corpus, config)
    conditions["notes"] += speaker_notes(task, utterances, stored) + notes + result["notes"]
    if any(steps):
        which = "the mean of steps" if len(steps) > 1 else "step"
        conditions["notes"].append(f"Weights: {which} {', '.join(map(str, steps))}.")
    return result | conditions | {"steps": steps}


def _other_recognizer(job: Job, task: Task) -> tuple[Job, Task]:
    """That of `--against`. One that states no language is told that of the first."""
    path, language = job.options["against"], task.config.text.language
    if not isinstance(other := load_task(path), Transcribes):
        raise UserError(
            f"--against {path}: holds a {other.settings.display_name}, not a recogniser."
        )
    is_told = other.config.text.language == "other"
    job = Job(path, "last", job.devices, job.memory_limit, {}, language if is_told else None)
    return job, load_task(path, job.language)


def _with_hypotheses_of(
    job: Job, other: Task, task: Task, utterances: list[Utterance], records: dict[str, Record]
) -> dict[str, Record]:
    """The records that `other` could score too. Its texts are normalised as those of `task` are."""
    own = [u._replace(text=other.normalize_text(u.text)) for u in utterances if u.id in records]
    return {
        x["id"]: records[x["id"]] | {"other_hypothesis": text_for_scoring(task, x["hypothesis"])}
        for x in _score(job, other.config, own)[0]
    }


def _score(job: Job, config: Config, utterances: list[Utterance]) -> tuple[list[Record], list[int]]:
    """Also returns the steps of the weights."""
    if len(job.devices) == 1:
        return _score_on_device(job, job.model, config, utterances, 0)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as copy,
        ProcessPoolExecutor(len(job.devices), context) as workers,
    ):
        # One copy for all, since a run that is still training replaces its weights.
        task, network, _, steps = load_model(
            job.model, "cpu", Task, job.checkpoint, None, job.language
        )
        save_model(Path(copy), task.config, task.symbols.names, network.state_dict(), task.step)
        last = job._replace(checkpoint="last")
        score = partial(_score_on_device, last, Path(copy), config, utterances)
        return [x for part, _ in workers.map(score, range(len(job.devices))) for x in part], steps


def _score_on_device(
    job: Job, weights: Path, config: Config, utterances: list[Utterance], rank: int
) -> tuple[list[Record], list[int]]:
    device, num_ranks = torch.device(job.devices[rank]), len(job.devices)
    if num_ranks > 1:
        torch.set_num_threads(max(torch.get_num_threads() // num_ranks, 1))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    model = load_model(weights, device, Task, job.checkpoint, job.memory_limit, job.language)
    sharding = Sharding(rank, num_ranks, model.task.part_size)
    with seeded(device_of(model.network), config.seed):
        records = list(
            score_utterances(model, job.model, config, utterances, sharding, job.options)
        )
    return records, model.steps
