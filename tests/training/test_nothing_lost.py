"""Ordinary mishaps cost a run nothing, and no run ends well with a wrong model."""

import os
import shutil
import signal
import sys

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from support import (
    Run,
    assert_same_learning,
    invoke,
    tone,
    tone_corpus,
    train,
    wait_for,
    with_baseline_asr,
    write_audio,
)

from lightning_tts import Recognizer, UserError
from lightning_tts.config.pretrained import describe_model
from lightning_tts.runs.folder import RunFolder

posix_only = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
ENDLESS = (
    "trainer.max_steps=99999",
    "trainer.validate_every_n_steps=99999",
    "checkpoint.every_n_steps=null",
)


def script_with(folder, *lines, callbacks=""):
    """The an4 recipe's script, after these lines, which every rank runs too."""
    call = f"lightning_tts.train_recipe('an4', callbacks=[pl.Callback(), {callbacks}])"
    text = "\n".join(["import os, sys, pytorch_lightning as pl, lightning_tts", *lines, call])
    (folder / "script.py").write_text(text, encoding="utf-8")
    return folder / "script.py"


@posix_only
def test_closed_output_harms_nothing_ctrl_z_pauses_the_ranks_and_a_hang_up_saves(tones, tmp_path):
    script = script_with(
        tmp_path,
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)",  # even under nohup
        "reader, writer = os.pipe()",
        "os.close(reader)",
        "sys.stdout = sys.stderr = open(writer, 'w')",
        callbacks="pl.callbacks.LambdaCallback(on_train_batch_end=lambda *_: print(1, flush=True))",
    )
    run = Run("an4", tones, tmp_path / "run", *ENDLESS, script=script).reach(3)
    family = [psutil.Process(run.process.pid), run.rank(0)]
    run.process.send_signal(signal.SIGTSTP)
    wait_for(lambda: all(process.status() == psutil.STATUS_STOPPED for process in family), 20)
    paused_at = len(run.updates)
    run.process.send_signal(signal.SIGCONT)
    run.reach(paused_at + 2).process.send_signal(signal.SIGHUP)
    assert RunFolder(run.wait(status=130).folder).checkpoints.steps() == [len(run.updates)]
    assert not run.events("restart")


def renaming_script(folder, root, step):
    """The corpus goes away as this update begins."""
    paths = str(root), f"{root}-away"
    rename = f"t.global_step == {step - 1} and t.is_global_zero and os.rename{paths}"
    return script_with(
        folder,
        callbacks=f"pl.callbacks.LambdaCallback(on_train_batch_start=lambda t, *_: {rename})",
    )


@with_baseline_asr
def test_a_corpus_that_comes_back_is_waited_for(baseline_asr, tones, tmp_path):
    root = shutil.copytree(tones, tmp_path / "corpus")
    run = Run("an4", root, tmp_path / "run", script=renaming_script(tmp_path, root, 2))
    wait_for(lambda: run.events("outage") or run.process.poll() is not None)
    os.rename(f"{root}-away", root)
    assert_same_learning(run.wait(), baseline_asr)
    assert not run.events("skip")


@with_baseline_asr
@pytest.mark.parametrize("step", [2, 4], ids=["in training", "in validation"])
def test_a_corpus_that_stays_away_stops_the_run_which_resumes_as_if_undisturbed(
    baseline_asr, tones, tmp_path, step
):
    root, folder = shutil.copytree(tones, tmp_path / "corpus"), tmp_path / "run"
    script = renaming_script(tmp_path, root, step)
    run = train(
        "an4", root, folder, "supervisor.outage_seconds=1", script=script, devices=2, status=1
    )
    assert "has been away" in run.output and "precision" not in run.output
    assert RunFolder(folder).checkpoints.steps()[-1] == len(run.updates) < 8
    os.rename(f"{root}-away", root)
    run = train("an4", root, folder)
    assert_same_learning(run, baseline_asr)
    assert run.validations == [pytest.approx(line, rel=1e-3) for line in baseline_asr.validations]
    assert not run.events("skip") and not run.events("restart")


def test_a_run_that_diverges_fails_and_keeps_its_sound_weights(tones, tmp_path):
    blow_up = "t.global_step == 5 and m.model.subsampling.merge.weight.data.mul_(1e30)"
    script = script_with(
        tmp_path,
        callbacks=f"pl.callbacks.LambdaCallback(on_train_batch_end=lambda t, m, *_: {blow_up})",
    )
    run = train("an4", tones, tmp_path / "run", script=script, status=1)
    assert "not finite" in run.output and "step 4" in run.output and "Try next" not in run.output
    assert (
        RunFolder(run.folder).checkpoints.steps() == [2, 4] and describe_model(run.folder).step == 4
    )
    train(
        "an4",
        tones,
        tmp_path / "fast",
        "optim.learning_rate=1e9",
        "optim.method=adamw",
        "trainer.max_steps=6",
        status=1,
    )

    weights = run.weights
    weights["head.bias"][0] = torch.nan
    safetensors.torch.save_file(weights, run.folder / "model/model.safetensors")
    with pytest.raises(UserError, match="not finite"):
        Recognizer.load(run.folder)


@with_baseline_asr
def test_a_run_that_was_killed_while_exporting_gets_its_last_model(baseline_asr, tones, tmp_path):
    folder = shutil.copytree(baseline_asr.folder, tmp_path / "run")
    assert (
        invoke("export", folder / "checkpoints/step-00000004.ckpt", tmp_path / "old").exit_code == 0
    )
    shutil.copytree(tmp_path / "old", folder / "model", dirs_exist_ok=True)
    run = train("an4", tones, folder)
    torch.testing.assert_close(run.weights, baseline_asr.weights, rtol=0, atol=0)


@with_baseline_asr
def test_ranks_on_unlike_cards_agree_on_a_precision(baseline_asr, tones, tmp_path):
    script = script_with(
        tmp_path,
        "from lightning_tts.launch import devices",
        "devices.choose_precision = lambda *_: ['32-true', '16-mixed'][int(os.environ['RANK'])]",
    )
    run = train("an4", tones, tmp_path / "run", "trainer.precision=auto", script=script, devices=2)
    assert_same_learning(run, baseline_asr)


@with_baseline_asr
def test_reducing_through_the_host_as_on_windows_gives_the_same_updates(
    baseline_asr, tones, tmp_path
):
    script = script_with(
        tmp_path,
        "from lightning_tts.training import strategies as s",
        "s.reduces_through_host = lambda _: True",
        "s.Future = lambda real=s.Future, **options: print('on the host') or real(**options)",
    )
    run = train("an4", tones, tmp_path / "run", script=script, devices=2)
    assert_same_learning(run, baseline_asr)
    assert "on the host" in run.output


def test_a_text_that_fits_only_before_trimming_costs_only_its_own_utterance(tmp_path):
    root = tone_corpus(tmp_path / "corpus", 4)
    write_audio(root / "wavs/clip0.wav", np.concatenate([np.zeros(30_000), tone(0.05)]))
    (root / "metadata.csv").write_text("clip0|abcdeabcde\nclip1|ab\nclip2|cd\nclip3|e", "utf-8")
    run = train(
        "an4",
        root,
        tmp_path / "run",
        "data.trim_silence_db=40",
        "data.dev_fraction=0",
        "data.max_duration=99",
    )
    assert [event["utterances"] for event in run.events("skip")] == [["clip0"]]
    assert all(line["loss"] > 0 and "skipped" not in line for line in run.updates)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_tensorboard_on_a_full_disk_is_one_line_with_its_path(tones, tmp_path):
    script = script_with(
        tmp_path,
        "from tensorboard.summary.writer.record_writer import RecordWriter",
        "RecordWriter.write = lambda *_: os.write(os.open('/dev/full', os.O_WRONLY), b'x')",
    )
    run = train("an4", tones, tmp_path / "run", script=script)
    (line,) = [line for line in run.output.splitlines() if "No space left" in line]
    assert str(run.folder / "tensorboard") in line and len(run.updates) == 8


def test_the_heartbeat_reads_a_busy_main_threads_stack_without_a_crash(tones, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import gc, os, sys, threading, time\n"
        "from lightning_tts.launch.heartbeat import _main_stack\n"
        "class Garbage:\n"
        "    def __init__(self): self.me = self\n"
        "    def __del__(self): time.sleep(0)\n"
        "def watch():\n"
        "    while Garbage() and _main_stack(): pass\n"
        "def busy(n): return sum(busy(n - 1) for _ in range(2)) if n else 1\n"
        "gc.set_threshold(3); sys.setswitchinterval(1e-5)\n"
        "threading.Thread(target=watch, daemon=True).start()\n"
        "end = time.monotonic() + 2\n"
        "while time.monotonic() < end: busy(6)\n"
        "os._exit(0)\n",
        encoding="utf-8",
    )
    assert train("an4", tones, tmp_path / "run", script=script, is_cold=True).output == ""
