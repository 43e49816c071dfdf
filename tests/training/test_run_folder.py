import os
import random
import shutil
import zipfile

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import tiny_config, tiny_overrides, tone, write_audio

from lightning_tts.config.loading import load_run_config, read_config
from lightning_tts.corpora.preparation import resuming
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import UserError
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.start import opened_run
from lightning_tts.model_files.checkpoint import read_checkpoint, write_checkpoint
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.logs import MetricsLog


def begin(run, root, *overrides, presets=("small", "exact")):
    overrides = tiny_overrides("an4", root, f"run.dir={run.path}", *overrides)
    with opened_run(load_run_config("an4", presets, overrides), Entrypoint("an4")):
        return read_config(run.config_file)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def run(tmp_path, tones):
    run = RunFolder(tmp_path / "run")
    begin(run, tones)
    write_checkpoint({"x": torch.ones(3)}, run.checkpoints.path(1))
    return run


@pytest.mark.parametrize(
    "change",
    [
        "seed=1",
        "data.max_duration=6",
        "model.layers=2",
        "optim.learning_rate=0.5",
        "data.dev_fraction=0.3",
    ],
)
def test_a_setting_that_would_change_the_run_is_named_and_refused(run, tones, change):
    before = contents(run.path)
    with pytest.raises(UserError, match=change.replace("=", " was .* and is now ")):
        begin(run, tones, change)
    assert contents(run.path) == before


def test_a_preset_that_is_left_out_stays_and_a_new_one_that_changes_the_model_is_refused(
    run, tones
):
    assert not begin(run, tones, presets=["small"]).model.use_dropout
    with pytest.raises(UserError, match="encoder was conformer"):
        begin(run, tones, presets=["small", "deepspeech2"])


def test_a_corpus_may_move_or_be_touched_and_is_then_found_where_it_is(run, tones, tmp_path):
    moved = shutil.copytree(tones, tmp_path / "moved", copy_function=shutil.copy)
    begin(run, moved, "memory.limit=1GB", "data.num_workers=3", "trainer.max_steps=99")
    assert all(
        u.audio.path.startswith(str(moved)) for u in PreparedCorpus.load(run.corpus_file).utterances
    )
    os.utime(moved / "wavs/clip3.wav", (1, 1))
    assert begin(run, moved).memory.limit == "1GB"
    assert begin(run, moved, "memory.limit=null").memory.limit is None


def test_files_with_their_old_size_and_time_are_not_read_again(run, tones, monkeypatch):
    monkeypatch.setattr(resuming, "fingerprint", None)
    monkeypatch.setattr(resuming, "read_again", None)
    assert begin(run, tones, "trainer.max_steps=99").trainer.max_steps == 99


def test_other_audio_of_the_same_length_and_an_edit_of_the_same_length_are_named(
    run, tones, tmp_path
):
    moved = shutil.copytree(tones, tmp_path / "moved")
    clip = next(u for u in PreparedCorpus.load(run.corpus_file).train if u.id == "clip3")
    write_audio(moved / "wavs/clip3.wav", tone(clip.duration, pitch_hz=77))
    assert (moved / "wavs/clip3.wav").stat().st_size == (tones / "wavs/clip3.wav").stat().st_size
    with pytest.raises(UserError, match=r"1 with other or missing audio \(clip3\)"):
        begin(run, moved)
    shutil.copy(tones / "wavs/clip3.wav", moved / "wavs")
    text = (moved / "metadata.csv").read_bytes()
    (moved / "metadata.csv").write_bytes(
        text.replace(f"clip3|{clip.text}".encode(), f"clip3|z{clip.text[1:]}".encode())
    )
    with pytest.raises(UserError, match=r"1 altered \(clip3\)"):
        begin(run, moved)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("config.yaml", "not a run's settings"),
        ("metrics.jsonl", "would overwrite"),
        ("events.jsonl", "would overwrite"),
        ("inputs.json", "would overwrite"),
        ("model/mine.txt", "would overwrite"),
    ],
)
def test_someone_elses_files_are_not_overwritten(tmp_path, tones, name, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine: true", encoding="utf-8")
    with pytest.raises(UserError, match=cause):
        begin(RunFolder(tmp_path), tones)
    assert list(contents(tmp_path)) == [tmp_path / name]


def test_a_run_whose_checkpoints_were_deleted_keeps_its_model(run, tones):
    shutil.rmtree(run.checkpoints.folder)
    begin(run, tones, "seed=5")  # It has no model yet, so nothing is lost.
    write_checkpoint({}, run.model / "model.safetensors")
    before = contents(run.path)
    with pytest.raises(UserError, match="would overwrite"):
        begin(run, tones, "seed=6")
    assert contents(run.path) == before


@pytest.mark.parametrize(("split", "step"), [("dev", 4), ("train", 8)])
def test_a_run_whose_weights_were_moved_away_keeps_its_metrics(run, tones, split, step):
    shutil.rmtree(run.checkpoints.folder)
    run.metrics.append({"step": 1, "split": "train", "loss": 2.0})
    begin(run, tones)  # It has not come as far as a checkpoint.
    run.metrics.append({"step": step, "split": split, "loss": 1.0})
    with pytest.raises(UserError, match=r"would overwrite .*metrics\.jsonl"):
        begin(run, tones)


def test_only_our_own_partial_files_are_removed(run):
    ours = ["corpus.json.7.partial", "checkpoints/step-00000002.ckpt.7.partial"]
    theirs = ["thesis.partial", "thesis.2024.partial", "checkpoints/copy.partial"]
    for name in ours + theirs:
        (run.path / name).touch()
    run.remove_partial_files()
    assert set(run.path.rglob("*.partial")) == {run.path / name for name in theirs}


def test_max_epochs_sets_the_steps_and_the_schedule_which_a_longer_run_stretches(tones, tmp_path):
    run, settings = (
        RunFolder(tmp_path),
        [f"data.root={tones}", f"run.dir={tmp_path}", "data.max_duration=99"],
    )

    def steps(epochs):
        with opened_run(
            load_run_config("an4", [], [*settings, f"trainer.max_epochs={epochs}"]),
            Entrypoint("an4"),
        ):
            config = read_config(run.config_file)
        return config.trainer.max_steps, config.optim.decay_steps, config.optim.warmup_steps

    assert steps(30) == (30, 30, 3)  # The whole corpus is one update.
    write_checkpoint({}, run.checkpoints.path(1))
    assert steps(30) == (30, 30, 3) and steps(50) == (50, 50, 3)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_and_the_averaged_checkpoints_do_not_depend_on_the_clock(run, tones, seed):
    config = tiny_config("an4", tones, "trainer.max_steps=42", "checkpoint.keep=3")
    by_the_clock = random.Random(seed).sample(range(1, 42), 10 * seed)
    for step in sorted({*by_the_clock, *range(4, 42, 4), 42}):
        is_scheduled = step % 4 == 0 or step == 42  # The others are as at trainer.max_time.
        line = {"cer": {12: 10}.get(step, 50) if is_scheduled else 1, "scheduled": is_scheduled}
        run.metrics.append({"step": step, "split": "dev", "loss": 1.0} | line)
        write_checkpoint({}, run.checkpoints.path(step))
        run.checkpoints.prune(config.checkpoint.keep, "cer", "min")
    assert run.checkpoints.averaged_steps(config.checkpoint.keep) == [36, 40, 42]
    assert run.checkpoints.best_step("cer", "min") == 12 and len(run.checkpoints.steps()) <= 6


def test_a_checkpoint_on_a_disk_that_does_not_answer_is_not_set_aside_as_damaged(run, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(zipfile.ZipFile, "testzip", fail)
    with pytest.raises(OSError, match="Input/output"):
        run.checkpoints.newest_whole_step(None)
    assert run.checkpoints.steps() == [1]


def test_a_half_written_line_costs_only_itself(run):
    run.metrics.path.write_text('{"step": 1}\n{"step": 2, "lo', encoding="utf-8")
    run.metrics.append({"step": 3, "loss": float("nan")})
    assert run.metrics.read() == [{"step": 1}, {"step": 3, "loss": None}]


@given(st.lists(st.integers(1, 30) | st.none(), max_size=25), st.integers(0, 31))
def test_bisecting_the_log_equals_reading_all_of_it(tmp_path_factory, steps, wanted):
    log, ordered = (
        MetricsLog(tmp_path_factory.mktemp("log") / "m"),
        iter(sorted(filter(None, steps))),
    )
    for step in steps:
        if step:
            log.append({"step": next(ordered), "padding": "x" * step})
        else:
            with log.path.open("ab") as file:
                file.write(b'{"step": 9')
    lines = log.read()
    assert log.at([wanted]) == [line for line in lines if line["step"] == wanted]
    log.forget_after(wanted)
    assert log.read() == [line for line in lines if line["step"] <= wanted]


class Planted:
    def __reduce__(self):
        return print, ("unpickled",)


def test_a_checkpoint_is_never_unpickled_freely_and_a_newer_format_is_refused(tmp_path, capsys):
    for content, message in [
        (Planted(), "not a lightning-tts"),
        ({"format_version": 3}, "upgrade"),
    ]:
        torch.save({"lightning_tts": content}, tmp_path / "a.ckpt")
        with pytest.raises(UserError, match=message):
            read_checkpoint(tmp_path / "a.ckpt")
    assert not capsys.readouterr().out
