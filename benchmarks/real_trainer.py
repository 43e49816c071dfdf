"""Runs the real trainer in this process on a corpus of noise, and reports where its time went."""

import contextlib
import io
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch
from measure import DEVICE, now

from lightning_tts.audio.files import read_header
from lightning_tts.config import load_config
from lightning_tts.corpora.corpus import TRAIN, Place, Utterance
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.sampler import make_sampler
from lightning_tts.files import cache_dir
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.launch.placement import Placement
from lightning_tts.launch.start import opened_run
from lightning_tts.tasks import make_task
from lightning_tts.training.batch_sizing.finder import MicroBatchFinder
from lightning_tts.training.batch_sizing.limit_search import LimitSearch
from lightning_tts.training.fit import fit
from lightning_tts.training.micro_step import MicroStep
from lightning_tts.training.module import SpeechModule
from lightning_tts.training.setup import configure_process

CHARACTERS_PER_SECOND = {"ljspeech": 15.2, "csj": 6.0}
_WORDS = {
    "ljspeech": "the /of /and /it /was /in /a /quick /brown /fox ",
    "csj": "これ/は/音声/の/研究/です",
}


def noise_corpus(root: Path, recipe: str, durations: Sequence[float]) -> Path:
    (root / "wavs").mkdir(parents=True)
    rate_hz, rows = load_config(recipe).features.sample_rate_hz, []
    for number, duration in enumerate(durations):
        noise = np.random.default_rng(number).normal(0, 0.1, int(duration * rate_hz))
        soundfile.write(root / f"wavs/{number}.wav", noise, rate_hz)
        length = round(duration * CHARACTERS_PER_SECOND[recipe])
        words = random.Random(number).choices(_WORDS[recipe].split("/"), k=length)
        rows.append(f"{number}|{''.join(words)[:length]}\n")
    (root / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return root


def drawn_search(
    module: SpeechModule, durations: Sequence[float], characters_per_second: float, ranks: int = 1
) -> LimitSearch:
    """The trainer's own search, on utterances that are cut from one recording of noise."""
    path, rate_hz = cache_dir("benchmarks") / "noise.wav", module.config.features.sample_rate_hz
    noise = np.random.default_rng(0).normal(0, 0.1, int((max(durations) + 1) * rate_hz))
    soundfile.write(path, noise, rate_hz)
    audio, letters = read_header(path), "".join(x for x in module.symbols.names if x.isalpha())[:2]
    texts = ((letters * 999)[: max(int(characters_per_second * x), 1)] for x in durations)
    train = [
        Utterance(str(number), TRAIN, audio, 0, float(seconds), None, "", text, Place(""))
        for number, (seconds, text) in enumerate(zip(durations, texts, strict=True))
    ]
    step, corpus = module.micro_step._replace(device=DEVICE), PreparedCorpus(utterances=train)
    return MicroBatchFinder(step, corpus, module.configure_optimizers(), ranks, module.report)


def one_epoch(recipe: str, durations: Sequence[float], *overrides: str) -> tuple[float, float]:
    """Seconds of audio trained on per second, and the trainer's overhead as a fraction.

    A bare loop would do forward, backward, clipping and Adam's step. All else is overhead.
    """
    bare_seconds = 0.0

    def timed(owner: object, name: str) -> contextlib.AbstractContextManager:
        real = getattr(owner, name)

        def call(*args, **kwargs):
            nonlocal bare_seconds
            # Lightning hands Adam the whole training step as a closure; that is timed by itself.
            result = kwargs.pop("closure", lambda: None)()
            began = now()
            value = real(*args, **kwargs)
            is_probe = name == "backpropagate" and "scale" not in kwargs
            bare_seconds += 0 if is_probe else now() - began
            return result if value is None else value

        return mock.patch.object(owner, name, call)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        root = noise_corpus(Path(folder, "corpus"), recipe, durations)
        settings = [f"data.root={root}", f"run.dir={folder}/run", "data.dev_fraction=0"]
        config = load_config(recipe, [], [*settings, "trainer.precision=32", *overrides])
        config.trainer.max_steps = len(
            make_sampler(prepare(make_task(config)).train, config).epoch(0)
        )
        configure_process(config, 1)
        with (
            opened_run(config, Entrypoint(recipe)) as (run, _),
            timed(MicroStep, "backpropagate"),
            timed(torch.nn.utils, "clip_grad_norm_"),
            timed(torch.optim.AdamW, "step"),
            mock.patch("lightning_tts.training.callbacks.reporting.Reporter.on_validation_end"),
        ):
            fit(run, Placement(), DEVICE, Heartbeat(), Entrypoint(recipe))
        updates = run.metrics.read()
    spent = sum(update["step_time"] + update["loader_time"] for update in updates)
    return sum(update["audio_seconds"] for update in updates) / spent, spent / bare_seconds - 1
