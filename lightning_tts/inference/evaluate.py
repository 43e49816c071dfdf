"""Scores a trained model on a corpus's test sets."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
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
from lightning_tts.inference.scoring import Record, assess, pool
from lightning_tts.inference.voice import seeded, speak
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.saved_model import load_model


class Job(NamedTuple):
    model: Path
    checkpoint: str
    devices: list[str]
    memory_limit: str | None


def evaluate(job: Job, data: Path | None) -> dict[str, Any]:
    run = RunFolder(job.model)
    config = load_model(job.model, job.checkpoint).config
    if run.config_file.is_file():
        config = read_config(run.config_file)
    elif data is None:
        raise UserError(f"{job.model}: a saved model does not know its corpus. Give --data PATH.")
    corpus = PreparedCorpus.load(run.corpus_file) if data is None else _read(data, config)
    utterances = [u for u in corpus.utterances if u.is_test] or corpus.dev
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

    sets = {}
    for name in sorted({utterance.split for utterance in utterances}):
        ids = [utterance.id for utterance in utterances if utterance.split == name]
        if scored := [records[i] for i in ids if i in records]:
            is_partial = name in corpus.partial_sets or len(scored) < len(ids)
            sets[name] = pool(scored) | {"partial": is_partial}
    result: dict[str, Any] = pool([records[name] for name in sorted(records)]) | {"sets": sets}
    if corpus.layout == "CSJ":  # A CER means little without these.
        result["csj"] = {"merging": config.data.csj.merging, "text": config.data.csj.text}
    return result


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
    loader, records = ShareLoader(config, model.symbols), []
    with seeded(device_of(model), config.seed):
        for assignment in scoring_assignments(utterances, config, rank, len(job.devices)):
            share = loader[assignment]
            for name, cause in share.unreadable.items():
                warn(f"{name} is not scored: {cause}")
            for piece in governor.run(share.examples, partial(assess, model)):
                records += piece
        if config.is_tts:
            spoken = speak(model, governor, [record["text"] for record in records])
            for record, (_, speech) in zip(records, spoken, strict=True):
                record["stop_rate"] = float(speech.stopped)
    return records


def format_scores(result: dict[str, Any]) -> list[str]:
    titles = {"cer": "CER %", "wer": "WER %"}
    if "cer" not in result:
        titles = {"loss": "loss", "alignment": "alignment", "stop_rate": "stop rate"}
    rows = {
        name + " (partial)" * scores["partial"]: scores for name, scores in result["sets"].items()
    }
    rows |= {"all": result} if len(rows) > 1 else {}
    lines = [
        f"{'set':<20}{'utterances':>11}" + "".join(f"{title:>11}" for title in titles.values())
    ]
    for name, scores in rows.items():
        figures = "".join(f"{scores[key]:>11.2f}" for key in titles)
        lines.append(f"{name:<20}{scores['utterances']:>11,}{figures}")
    if "csj" in result:
        lines.append("CSJ with {merging} merging and {text} text.".format(**result["csj"]))
    return lines
