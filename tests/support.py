"""Tiny corpora, and the product run as a user runs it."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import soundfile
import torch
import warm_python
from click.testing import CliRunner

from lightning_tts.cli import main
from lightning_tts.config import load_config
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.data.sampler import Sharding, make_sampler
from lightning_tts.tasks import Batch, make_task

ROOT = Path(__file__).parents[1]
STEPS = 8
_DITHER = np.random.default_rng(0)
TINY = {
    "an4": "model.dim=16 model.layers=1 model.feedforward_dim=16 model.subsampling_channels=4",
    "ljspeech": "model.encoder_dim=16 model.prenet_dim=16 model.decoder_dim=16 model.postnet_dim=8",
}
TINY |= {"csj": TINY["an4"], "own_model": ""}
SHORT_RUN = (
    f"data.max_duration=5 optim.warmup_steps=2 trainer.max_steps={STEPS} "
    "trainer.validate_every_n_steps=4 checkpoint.every_n_steps=2"
)
# Tests that compare with one of conftest's baseline runs share a worker, so that it is made once.
with_baseline_asr = pytest.mark.xdist_group("asr")
with_baseline_tts = pytest.mark.xdist_group("tts")


def sine(seconds, rate_hz=16_000, pitch_hz=440):
    return 0.3 * np.sin(2 * np.pi * pitch_hz * np.arange(round(seconds * rate_hz)) / rate_hz)


def tone(seconds, rate_hz=16_000, pitch_hz=440):
    """No two are the same to the last bit, so that none is taken for a copy of another."""
    wave = sine(seconds, rate_hz, pitch_hz)
    return wave + _DITHER.uniform(-1e-5, 1e-5, len(wave))


def write_audio(path, samples, rate_hz=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(os.fsencode(path) if os.name != "nt" else path, samples, rate_hz, **options)
    return path


def tone_corpus(root, count):
    """Each letter is a pitch, and no two clips are equally long."""
    draw, rows = random.Random(0), []
    for number in range(count):
        text = "".join(draw.choices("abcde", k=draw.randint(3, 7)))
        seconds = 0.16 + number / 997
        wave = np.concatenate([sine(seconds, pitch_hz=300 * (ord(c) - 96)) for c in text])
        write_audio(root / f"wavs/clip{number}.wav", wave)
        rows.append(f"clip{number}|{text}\n")
    (root / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return root


def tiny_overrides(recipe, root, *more):
    return [*TINY[recipe].split(), *SHORT_RUN.split(), f"data.root={root}", *more]


def tiny_config(recipe, root, *more):
    return load_config(recipe, ["small", "exact"], tiny_overrides(recipe, root, *more))


def prepared(root, *overrides, recipe="ljspeech"):
    """The corpus as training would see it, with nothing held out."""
    config = load_config(recipe, [], [f"data.root={root}", "data.dev_fraction=0", *overrides])
    return prepare(make_task(config))


def make_batch(features, num_frames, tokens, num_tokens):
    lengths = {"features": num_frames, "tokens": num_tokens}
    return Batch({"features": features, "tokens": tokens}, lengths)


def generate(network, tokens, num_tokens, max_frames, window=False, **more):
    batch = Batch({"tokens": tokens, "max_frames": max_frames, **more}, {"tokens": num_tokens})
    return network.generate(batch, window)


def training_shards(utterances, config, rank=0, num_ranks=1, after_step=0):
    updates = make_sampler(utterances, config).updates(after_step)
    return (Sharding(rank, num_ranks).training_shard(update, utterances) for update in updates)


def texts(corpus):
    return {utterance.id: utterance.text for utterance in corpus.utterances}


def problems(corpus, kind):
    return [problem for problem in corpus.problems if problem.kind == kind]


def invoke(*arguments, stdin=None):
    """A command in this process. An exception that would be a traceback fails the test."""
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], stdin, catch_exceptions=False
    )


def has_kenlm():
    """flashlight-text has no wheel for the newest Pythons, and no KenLM in those for Windows."""
    try:
        import flashlight.lib.text.decoder.kenlm  # noqa: F401
    except ImportError:
        return False
    return True


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


class Run:
    """`python recipes/RECIPE/train.py` on a tiny model, in a process of its own.

    It is forked from a warm Python, unless it `is_cold` or has its own launcher or environment.
    """

    def __init__(
        self,
        recipe,
        root,
        folder,
        *more,
        devices=1,
        faults="",
        env=None,
        launcher=(),
        script=None,
        is_cold=False,
    ):
        self.folder = folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.log = folder.with_name(f"{folder.name}-{time.monotonic_ns()}.log")
        command = [sys.executable, *launcher, script or ROOT / f"recipes/{recipe}/train.py"]
        command += ["--config=small", "--config=exact", f"--devices={devices}"]
        command += tiny_overrides(recipe, root, f"run.dir={folder}", *more)
        own = {"LIGHTNING_TTS_FAULTS": faults, "CUDA_VISIBLE_DEVICES": "-1"}
        is_cold |= bool(env or launcher) or not warm_python.IS_AVAILABLE
        env = os.environ | own | (env or {})
        with self.log.open("wb") as log:
            if is_cold:
                self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
            else:
                self.process = warm_python.WarmPython(command, env, output=self.log)

    def wait(self, status=0):
        try:
            assert self.process.wait(timeout=300) == status, self.output
        finally:
            self.process.kill()
        assert "Traceback" not in self.output, self.output
        return self

    def rank(self, number):
        """Ranks are started in order."""
        ranks = psutil.Process(self.process.pid).children()
        return sorted(ranks, key=lambda rank: (rank.create_time(), rank.pid))[number]

    def reach(self, step):
        wait_for(lambda: len(self.updates) >= step or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    @property
    def output(self):
        return self.log.read_text(encoding="utf-8", errors="replace")

    def lines(self, name):
        path = self.folder / f"{name}.jsonl"
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @property
    def updates(self):
        return [line for line in self.lines("metrics") if line["split"] == "train"]

    @property
    def validations(self):
        return [line for line in self.lines("metrics") if line.pop("split") == "dev"]

    def events(self, kind):
        return [line for line in self.lines("events") if line["event"] == kind]

    @property
    def weights(self):
        return safetensors.torch.load((self.folder / "model/model.safetensors").read_bytes())


def train(*arguments, status=0, **options):
    return Run(*arguments, **options).wait(status)


def run_script(script, *arguments):
    """Its standard output. It must succeed."""
    command = [sys.executable, script, *arguments]
    return subprocess.check_output(
        command, encoding="utf-8", env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    )


def assert_same_updates(run, baseline):
    assert [line["step"] for line in run.updates] == [line["step"] for line in baseline.updates]
    for ours, theirs in zip(run.updates, baseline.updates, strict=True):
        assert ours["update_id"] == theirs["update_id"]
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-3)


def assert_same_learning(run, baseline):
    assert_same_updates(run, baseline)
    # Adam turns rounding noise in a gradient that should be zero into a step, so a few weights
    # that matter to nothing may differ.
    ours, theirs = (
        torch.cat([x.flatten() for _, x in sorted(r.weights.items())]) for r in (run, baseline)
    )
    assert (ours - theirs).abs().quantile(0.98) < 1e-5
