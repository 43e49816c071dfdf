"""Scores a trained model on a corpus's test sets."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lightning_tts.config.loading import read_config
from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Utterance
from lightning_tts.corpora.layouts import read_corpus
from lightning_tts.data.judge import judge
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.data.report import problem_list
from lightning_tts.data.shares import ShareLoader, scoring_assignments
from lightning_tts.errors import UserError, warn
from lightning_tts.inference.loading import device_of, load_for_inference
from lightning_tts.inference.mistakes import count_errors, worst_utterances, write_trn
from lightning_tts.inference.scoring import Record, assess, pool
from lightning_tts.inference.search import Search, path_finder
from lightning_tts.inference.speaking import seeded
from lightning_tts.inference.voice_critic import Listening, VoiceCritic
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.saved_model import load_settings
from lightning_tts.text.normalize import is_spaced


class Job(NamedTuple):
    model: Path
    checkpoint: str
    devices: list[str]
    memory_limit: str | None
    search: Search | None = None
    listening: Listening = Listening()


def evaluate(
    job: Job, data: Path | None = None, split: str | None = None, trn_folder: Path | None = None
) -> dict[str, Any]:
    run = RunFolder(job.model)
    config = load_settings(job.model)
    if config.is_tts and (job.search or trn_folder):
        raise UserError(f"{job.model}: holds a voice. Search and --trn are for recognisers.")
    if not config.is_tts and job.listening != Listening():
        raise UserError(f"{job.model}: holds a recogniser. Those options are for voices.")
    if run.config_file.is_file():
        config = read_config(run.config_file)
    elif data is None:
        raise UserError(f"{job.model}: a saved model does not know its corpus. Give --data PATH.")
    corpus = PreparedCorpus.load(run.corpus_file) if data is None else _read(data, config)
    utterances = _choose(corpus, split)
    if not utterances:
        raise UserError(f"{data or job.model}: has no utterances to score. Give --data PATH.")

    score = partial(_score_share, job, config, utterances)
    if len(job.devices) == 1:
        shares = [score(0)]
    else:
        with ProcessPoolExecutor(len(job.devices), multiprocessing.get_context("spawn")) as workers:
            shares = list(workers.map(score, range(len(job.devices))))
    records = {record["id"]: record for share in shares for record in share}
    if not records:
        raise UserError("no audio could be read. If the corpus has moved, give --data PATH.")

    by_words, sets = is_spaced(config.text.language), {}
    for name in sorted({utterance.split for utterance in utterances}):
        speakers = {u.id: u.speaker for u in utterances if u.split == name}
        if scored := [records[i] for i in speakers if i in records]:
            is_partial = name in corpus.partial_sets or len(scored) < len(speakers)
            sets[name] = _figures(scored, config) | {"partial": is_partial}
            if trn_folder:
                write_trn(trn_folder / name, scored, speakers, by_words=by_words)
    pooled = [records[name] for name in sorted(records)]
    result = _figures(pooled, config) | {"sets": sets}
    if not config.is_tts:
        result["decoding"] = _describe(job.search)
        result["worst"] = worst_utterances(pooled, by_words=by_words)
    if corpus.layout == "CSJ":  # A CER means little without these.
        result["csj"] = {"merging": config.data.csj.merging, "text": config.data.csj.text}
    return result


def _figures(records: list[Record], config: Config) -> dict[str, Any]:
    units = {} if config.is_tts else {"words": True, "characters": False}
    return pool(records) | {unit: count_errors(records, by_words=x) for unit, x in units.items()}


def _describe(search: Search | None) -> str:
    if search is None:
        return "greedy"
    return ", ".join(f"{key} {x}" for key, x in asdict(search).items() if x is not None)


def _choose(corpus: PreparedCorpus, split: str | None) -> list[Utterance]:
    if split is None:
        return [utterance for utterance in corpus.utterances if utterance.is_test] or corpus.dev
    if split not in (splits := sorted({utterance.split for utterance in corpus.utterances})):
        raise UserError(f"--split {split}: the corpus's sets are {', '.join(splits)}.")
    return [utterance for utterance in corpus.utterances if utterance.split == split]


def _read(data: Path, config: Config) -> PreparedCorpus:
    """A corpus's test sets; with none, its validation set; with neither, all of it."""
    config = replace(config, data=replace(config.data, root=str(data), dev=None, dev_fraction=0))
    corpus = read_corpus(data.resolve(), config.data)
    splits = {utterance.split for utterance in corpus.utterances.values()}
    if splits <= {TRAIN, DEV, UNUSED}:
        # Named as a test set, so that nothing is left out for being too short or too long.
        chosen = next((split for split in (DEV, TRAIN) if split in splits), UNUSED)
        corpus.lost = ["test" if split == chosen else split for split in corpus.lost]
        corpus.utterances = {
            name: u._replace(split="test")
            for name, u in corpus.utterances.items()
            if u.split == chosen
        }
    prepared = judge(corpus, config)
    skipped = [problem for problem in prepared.problems if problem.action == "skipped"]
    for line in problem_list(skipped):
        print(line, file=sys.stderr)
    return prepared


def _score_share(job: Job, config: Config, utterances: list[Utterance], rank: int) -> list[Record]:
    if len(job.devices) > 1:
        torch.set_num_threads(max(torch.get_num_threads() // len(job.devices), 1))
    model, governor = load_for_inference(
        job.model, job.devices[rank], None, job.checkpoint, job.memory_limit
    )
    work = partial(assess, model, find_path=path_finder(model, job.model, job.search))
    critic = VoiceCritic(model, governor, job.listening) if config.is_tts else None
    loader, records = ShareLoader(config, model.symbols), []
    with seeded(device_of(model), config.seed):
        for assignment in scoring_assignments(utterances, config, rank, len(job.devices)):
            share = loader[assignment]
            for name, cause in share.unreadable.items():
                warn(f"{name} is not scored: {cause}")
            spoken = critic.judge(share.examples) if critic else {}
            for piece in governor.run(share.examples, work):
                records += [record | spoken.get(record["id"], {}) for record in piece]
    return records
