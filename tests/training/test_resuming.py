"""Resuming loses nothing: no setting, no best checkpoint, and no input that has only moved."""

import json
import os
import shutil
import signal

import pytest
import torch
from support import (
    Run,
    invoke,
    tiny_overrides,
    tone,
    tone_corpus,
    train,
    with_baseline_asr,
    write_audio,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_tts import CTCModule, SpeechDataModule, UserError, load_config
from lightning_tts.config.loading import load_run_config, read_config
from lightning_tts.config.resuming import FIXED
from lightning_tts.config.rules import settings_of
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.start import opened_run
from lightning_tts.model_files.checkpoint import write_checkpoint
from lightning_tts.runs.folder import RunFolder

OWN = "checkpoint.keep=5", "memory.limit=1GB", "data.num_workers=1", "supervisor.max_restarts=7"


def begin(folder, *overrides, presets=()):
    config = load_run_config("an4", presets, [*overrides, f"run.dir={folder}"])
    with opened_run(config, Entrypoint("an4")):
        return {key: value for key, value, _ in settings_of(read_config(folder / "config.yaml"))}


def stopped_run(folder, tones, *more):
    """With ten validated checkpoints, of which the third is the best."""
    settings = begin(folder, *tiny_overrides("an4", tones, *OWN, *more), presets=["small"])
    run = RunFolder(folder)
    for step in range(1, 11):
        write_checkpoint({}, run.checkpoints.path(step))
        line = {"cer": 9 if step == 3 else 50, "loss": 1, "utterances": 1, "dev_set": 1}
        run.metrics.append({"step": step, "split": "dev"} | line)
    return run, settings


def another_value(value, field):
    if choices := field.metadata.get("choices"):
        return next(choice for choice in reversed(choices) if choice != value)
    if isinstance(value, bool):
        return str(not value).lower()
    return value * 2 or 1 if isinstance(value, (int, float)) else None


def test_whatever_is_changed_or_left_out_the_run_goes_on_rightly_or_is_refused(tones, tmp_path):
    run, before = stopped_run(tmp_path / "run", tones)
    stored = {path: path.read_bytes() for path in (run.config_file, run.corpus_file)}
    assert begin(run.path) == before
    went_on = set()
    for key, value, field in settings_of(read_config(run.config_file)):
        if (other := another_value(value, field)) is None or key == "trainer.fast_dev_run":
            continue
        try:
            after = begin(run.path, f"{key}={other}")
        except UserError:
            assert stored == {path: path.read_bytes() for path in stored}, key
            continue
        went_on.add(key)
        assert {name for name in before if before[name] != after[name]} == {key}
        run.checkpoints.prune(after["checkpoint.keep"], "cer", "min")
        assert run.checkpoints.best_step("cer", "min") == 3
        for path, content in stored.items():
            path.write_bytes(content)
    assert {key for key in went_on if key.startswith(FIXED)} == {"optim.decay_steps"}
    assert went_on > {"trainer.validate_every_n_steps", "checkpoint.keep", "trainer.max_steps"}


def test_scores_are_compared_on_one_set_and_an_earlier_sets_best_is_kept(tones, tmp_path):
    run, _ = stopped_run(tmp_path / "run", tones)
    for step, cer in [(11, 59), (12, 48), (13, 70), (14, 70), (15, 70)]:
        write_checkpoint({}, run.checkpoints.path(step))
        line = {"cer": cer, "loss": 1, "utterances": 67, "dev_set": 2}
        run.metrics.append({"step": step, "split": "dev"} | line)
    run.checkpoints.prune(2, "cer", "min")
    assert (
        run.checkpoints.steps() == [3, 12, 14, 15] and run.checkpoints.best_step("cer", "min") == 12
    )


def test_a_longer_run_says_what_its_schedule_now_is(tones, tmp_path, capsys):
    run, before = stopped_run(tmp_path / "run", tones, "optim.decay_steps=8")
    assert begin(run.path, "trainer.max_steps=40", "optim.decay_steps=8") == before | {
        "trainer.max_steps": 40
    }
    assert begin(run.path, "trainer.max_steps=80")["optim.decay_steps"] == 80
    assert "now decays until step 80, not 8" in capsys.readouterr().out


@with_baseline_asr
def test_inputs_are_known_by_their_content_when_the_project_is_renamed(baseline_asr, tmp_path):
    def settings(project):
        names = {"data.root": "corpus", "model.init_from": "start", "augment.noise": "noise"}
        return [f"{key}={tmp_path / project / name}" for key, name in names.items()]

    shutil.copytree(baseline_asr.folder / "model", tmp_path / "old/start")
    write_audio(tmp_path / "old/noise/hum.wav", tone(1))
    stopped_run(tmp_path / "old/run", tone_corpus(tmp_path / "old/corpus", 4), *settings("old"))
    run = (tmp_path / "old").rename(tmp_path / "new") / "run"
    assert begin(run, *settings("new"))["augment.noise"] == str(tmp_path / "new/noise")

    other = shutil.copytree(tmp_path / "new/start", tmp_path / "other")
    (other / "model.safetensors").write_bytes((other / "model.safetensors").read_bytes()[::-1])
    with pytest.raises(UserError, match=r"model\.init_from was"):
        begin(run, f"model.init_from={other}")
    write_audio(tmp_path / "new/noise/hum.wav", tone(1, pitch_hz=99))
    with pytest.raises(UserError, match=r"augment\.noise names other files"):
        begin(run)


@with_baseline_asr
def test_a_run_starts_from_a_checkpoints_file(baseline_asr, tones):
    path = RunFolder(baseline_asr.folder).checkpoints.path(6)
    config = load_config("an4", [], [f"data.root={tones}", f"model.init_from={path}"])
    weights = CTCModule(config, SpeechDataModule(config).symbols).state_dict()
    torch.testing.assert_close(weights, torch.load(path)["state_dict"], rtol=0, atol=0)


@with_baseline_asr
def test_the_checkpoints_to_average_are_chosen_and_named(baseline_asr):
    result = invoke("evaluate", baseline_asr.folder, "--checkpoint=average:2")
    assert "Weights: the mean of steps 6, 8." in result.stdout
    assert "has kept" in invoke("evaluate", baseline_asr.folder, "--checkpoint=average:9").stderr


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_sigusr1_saves_and_tensorboard_agrees_with_the_metrics(tones, tmp_path):
    run = Run(
        "an4", tones, tmp_path / "run", "trainer.max_steps=9999", "trainer.log_every_n_steps=1"
    )
    run.reach(6).process.send_signal(signal.SIGUSR1)
    last = run.wait(130).updates[-1]["step"]
    assert json.loads((run.folder / "model/model.json").read_bytes())["step"] == last
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for tag, lines in (("train/learning_rate", run.updates), ("dev/loss", run.validations)):
        logged = {point.step: point.value for point in board.Scalars(tag)}
        assert all(logged[x["step"]] == pytest.approx(x[tag.partition("/")[2]]) for x in lines)


def test_a_last_update_with_no_readable_audio_ends_the_run_well_and_the_loss_is_said(tmp_path):
    root, settings = (
        tone_corpus(tmp_path / "corpus", 6),
        ["data.max_duration=0.1", "data.dev_fraction=0"],
    )
    config = load_config("an4", ["small"], tiny_overrides("an4", root, *settings))
    data = SpeechDataModule(config)
    last = data.corpus.train[data.sampler.epoch(0)[3].indices[0]]
    script = tmp_path / "losing.py"
    script.write_text(
        "import os, lightning_tts, pytorch_lightning as pl\n"
        f"lose = lambda *_: os.unlink({last.audio.path!r})\n"
        "losing = pl.callbacks.LambdaCallback(on_train_start=lose)\n"
        "lightning_tts.train_recipe('an4', callbacks=[losing])",
        encoding="utf-8",
    )
    run = train("an4", root, tmp_path / "run", *settings, "trainer.max_steps=4", script=script)
    assert run.updates[-1]["skipped"] and "1 clip (" in run.output and "precision" not in run.output
