"""The product on a card: a real one, or simulated cards of the kind that a test names."""

import json
import os
import re
import sys
import textwrap
from functools import partial

import pytest
import simulated_gpu
import torch
from simulated_gpu import mishaps
from support import invoke, tiny_overrides
from warm_python import WarmPython

from lightning_tts import Voice
from lightning_tts.config.units import MB
from lightning_tts.diagnostics import doctor
from lightning_tts.launch import supervisor
from lightning_tts.memory.budget import spare_bytes
from lightning_tts.memory.micro_batches import ExampleSize
from lightning_tts.runs.folder import RunFolder

pytestmark = pytest.mark.gpu
CARD = torch.device("cuda:0")
simulated = pytest.mark.skipif(not simulated_gpu.IS_ACTIVE, reason="needs simulated cards")
SPEAK = """
import torch
from lightning_tts import Voice
from lightning_tts.models.layers import device_of

voice = Voice.load("english-small", vocoder="griffin-lim")
print("on", device_of(voice._network), "with cuDNN", torch.backends.cudnn.enabled)
"""
BREAK_CUDNN = """
import torch

torch._C._cudnn.getRuntimeVersion = lambda: (8, 9, 0)
"""


@pytest.fixture
def python_on(tmp_path):
    """Runs a script in a new process that has those cards, and returns its output."""

    def run(cards, script, *arguments, status=0):
        path, output = tmp_path / "script.py", tmp_path / "output"
        path.write_text(textwrap.dedent(script), encoding="utf-8")
        output.unlink(missing_ok=True)
        command, env = [sys.executable, path, *arguments], {simulated_gpu.CARDS_VARIABLE: cards}
        process = WarmPython(command, os.environ | env, output=output)
        assert process.wait(timeout=600) == status, output.read_text(encoding="utf-8")
        return output.read_text(encoding="utf-8")

    return run


@pytest.fixture
def train_on(tones, tmp_path, monkeypatch):
    """A tiny run whose ranks have those cards. Returns it, and what they printed."""

    def run(cards, recipe, *more, **variables):
        folder = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        settings = tiny_overrides(recipe, tones, f"run.dir={folder}", *more)
        output = folder.with_suffix(".log")
        with monkeypatch.context() as patch:
            patch.setattr(supervisor.subprocess, "Popen", partial(WarmPython, output=output))
            torch.cuda.init()  # The supervisor is this process, which keeps its own cards.
            for name, value in (variables | {simulated_gpu.CARDS_VARIABLE: cards}).items():
                patch.setenv(name, value)
            result = invoke("train", recipe, "--config=small", *settings)
        assert result.exit_code == 0, result.output
        return RunFolder(folder), output.read_text(encoding="utf-8")

    return run


def losses(run):
    return [line["loss"] for line in run.metrics.read() if line["split"] == "train"]


def events(run, kind):
    return [event for event in run.events.read() if event["event"] == kind]


# Choosing a card


@simulated
@pytest.mark.parametrize(
    ("cards", "start", "expected"),
    [
        ("4096:8.6,4096:6.1", "", "on cuda:0 with cuDNN True"),
        ("4096:6.1,4096:7.5", "", "on cuda:1 with cuDNN True"),
        ("4096:6.1", "", "the CPU is used.\non cpu"),
        ("4096:8.6", BREAK_CUDNN, "on cuda:0 with cuDNN False"),
        ("301:8.6", "", "Using the CPU.\non cpu"),
    ],
    ids=["old second", "old first", "old alone", "wrong cuDNN", "full"],
)
def test_a_library_call_takes_the_card_that_works(python_on, cards, start, expected):
    assert expected in python_on(cards, start + SPEAK)


@simulated
def test_training_goes_on_without_a_cudnn_that_does_not_match_torch(python_on, tones):
    script = """
import sys
import pytorch_lightning as pl
from lightning_tts import SpeechDataModule, Tacotron2Module, load_config

data = SpeechDataModule(config := load_config("ljspeech", ["small"], sys.argv[1:]))
trainer = pl.Trainer(barebones=True, max_steps=1, limit_val_batches=0, devices=1)
trainer.fit(Tacotron2Module(config, data.symbols), datamodule=data)
"""
    settings = tiny_overrides("ljspeech", tones, "data.num_workers=0")
    assert "without cuDNN" in python_on("4096:7.5", BREAK_CUDNN + script, *settings)


@simulated
@pytest.mark.parametrize(
    ("start", "is_expandable"),
    [
        ("", True),
        ("platform.release = lambda: '5.15.167.4-microsoft-standard-WSL2'", False),
        ("os.environ['PYTORCH_ALLOC_CONF'] = 'expandable_segments:False'", False),
    ],
)
def test_segments_expand_though_cuda_was_used_first(python_on, start, is_expandable):
    script = f"""
        import os, platform, torch
        from lightning_tts import load_config
        from lightning_tts.training.setup import configure_process

        {start}
        small = torch.empty(1, device="cuda")
        configure_process(load_config("an4"), 1)
        large = torch.empty(2**24, device="cuda")
        print(any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()))
    """
    assert python_on("4096:7.5", script).split()[-1] == str(is_expandable)


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_doctor_tries_the_precision_that_it_announces(precision):
    def nan_in_half(x):
        y = x @ x.mT
        return y.sum() * (1 if y.dtype == torch.float32 else torch.nan)

    for trial in doctor._TRIALS.values():
        doctor._compare_with_cpu(trial, CARD, precision)
    doctor._compare_with_cpu(nan_in_half, CARD, "32-true")
    with pytest.raises(FloatingPointError, match=precision) as failure:
        doctor._compare_with_cpu(nan_in_half, CARD, precision)
    assert "trainer.precision=32" in doctor.explain(failure.value)


# In a program that has its own use for the card


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_library_call_leaves_the_callers_generator_and_cap_alone(device, without_arithmetic):
    torch.cuda.set_per_process_memory_fraction(0.9)
    try:
        own = torch.empty(300 * MB, dtype=torch.uint8, device=CARD)  # more than the voice's limit
        before = torch.cuda.get_rng_state()
        voice = Voice.load(
            "english-small", device=device, memory_limit="200MB", vocoder="griffin-lim"
        )
        voice.synthesize("A.")
        assert torch.equal(torch.cuda.get_rng_state(), before)
        assert torch.cuda.get_per_process_memory_fraction(CARD) == pytest.approx(0.9)
        del own
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_library_call_keeps_its_limit_while_it_works():
    batcher = Voice.load(
        "english-small", memory_limit="200MB", vocoder="griffin-lim"
    )._model.batcher
    (spare,) = batcher.run([ExampleSize("a", 1)], lambda *_: spare_bytes(CARD))
    assert 150 * MB < spare < 200 * MB < spare_bytes(CARD)


# Planning


PLAN = "from lightning_tts.cli import main; main()"


@simulated
def test_a_plan_is_for_the_named_card_though_a_smaller_one_is_here(
    python_on, tones, without_arithmetic
):
    settings = "plan", "an4", f"data.root={tones}", "model.subsampling_channels=768", "--json"
    own, named = (
        json.loads(python_on("560:7.5", PLAN, *settings, *card).splitlines()[-1])
        for card in ([], ["--card=8GB"])
    )
    assert own["micro_batches"] > named["micro_batches"] == 1 and named["device"] == "cuda"
    assert named["peak_bytes"] > own["limit_bytes"]


@simulated
def test_a_limit_that_is_too_low_is_told_the_one_that_fits(python_on, tones, without_arithmetic):
    settings = "plan", "ljspeech", "--config=small", f"data.root={tones}", "memory.offload=false"
    refusal = python_on("4096:7.5", PLAN, *settings, "memory.limit=20MB", status=2)
    (remedy,) = re.findall(r"memory.limit=\d+MB", refusal)
    assert "It fits" in python_on("4096:7.5", PLAN, *settings, remedy)


# Training


@simulated
def test_unlike_cards_share_a_precision_and_are_quiet(train_on):
    cards = "4096:8.6,1024:7.5:NVIDIA GeForce GTX 1650"
    run, output = train_on(cards, "csj", "--devices=2", "trainer.max_steps=3")
    assert "2 x cuda in 32-true with TF32 products" in output and len(losses(run)) == 3
    assert "Warning" not in output and "stream" not in output


@simulated
def test_a_run_restarts_after_its_context_dies_and_learns_the_same(train_on, tmp_path):
    settings = "ljspeech", "trainer.max_steps=4", "trainer.limit_val_batches=0"
    calm, output = train_on("4096:7.5", *settings)
    failure = mishaps.plan(tmp_path / "mishap", after_updates=3)
    run, _ = train_on("4096:7.5", *settings, **failure)
    assert "launch failure" in events(run, "restart")[0]["cause"] and not events(run, "oom")
    assert "in 16-mixed" in output and losses(run) == losses(calm)


@simulated
def test_a_run_goes_on_when_another_program_takes_the_card_and_learns_as_a_cpu(train_on, tmp_path):
    settings = "an4", "--config=exact", "trainer.max_steps=4", "data.max_duration=12"
    settings += ("model.subsampling_channels=256",)
    on_cpu, _ = train_on("", *settings, "trainer.accelerator=cpu")
    taken = mishaps.plan(tmp_path / "mishap", after_updates=2, taken_mb=676)
    run, output = train_on("1024:8.6", *settings, **taken)
    assert "CUDA out of memory" in events(run, "oom")[0]["cause"] and not events(run, "restart")
    assert "TF32" not in output and losses(run) == pytest.approx(losses(on_cpu), rel=1e-4)
