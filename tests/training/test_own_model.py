"""A model from outside gets the whole promise, through its own script."""

import json
import runpy
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from support import ROOT, SHORT_RUN, Run, assert_same_learning, invoke, tone, write_audio
from torch import nn

from lightning_tts import SpeechDataModule, SpeechModule, UserError, load_config
from lightning_tts.registry import source_files
from lightning_tts.runs.logs import EventLog

SCRIPT = ROOT / "recipes/own_model/train.py"
SETTINGS = "data.dev_fraction=0.2", "data.max_duration=12"
pytestmark = pytest.mark.xdist_group("own")


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    """A Kaldi folder with no transcripts. Each speaker is a pair of pitches."""
    root, names = tmp_path_factory.mktemp("speakers"), [f"s{n % 3}-{n}" for n in range(40)]
    for number, name in enumerate(names):
        wave = tone(0.6 + number / 50, pitch_hz=400 * (number % 3 + 1))
        wave[: len(wave) // 2] = 0
        write_audio(root / f"{name}.wav", wave)
    (root / "wav.scp").write_text("".join(f"{x} {x}.wav\n" for x in names), encoding="utf-8")
    (root / "utt2spk").write_text("".join(f"{x} {x[:2]}\n" for x in names), encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def undisturbed(speakers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "run"
    return Run("own_model", speakers, folder, *SETTINGS).wait()


def test_the_example_takes_100_lines_at_most():
    assert len(SCRIPT.read_text(encoding="utf-8").splitlines()) <= 100


def test_devices_a_limit_a_memory_error_and_a_killed_rank_change_nothing(
    undisturbed, speakers, tmp_path
):
    settings = *SETTINGS, "memory.limit=1GB,1700KB,1700KB"
    run = Run(
        "own_model",
        speakers,
        tmp_path / "run",
        *settings,
        devices=3,
        faults="oom-backward@2:0,kill@5:1",
    )
    assert_same_learning(run.wait(), undisturbed)
    assert run.events("oom") and [event["rank"] for event in run.events("restart")] == [1]
    assert max(line["micro_batches"] for line in run.updates[5:]) > 1
    assert not run.events("invariance")


def test_it_is_scored_through_its_script_and_a_stored_run_imports_no_code(undisturbed):
    assert "train.py evaluate" in undisturbed.output
    assert "accuracy" in (undisturbed.folder / "report.html").read_text(encoding="utf-8")
    arguments = ["evaluate", undisturbed.folder, "--json", "--checkpoint=best"]
    scores = json.loads(subprocess.check_output([sys.executable, SCRIPT, *arguments]))
    best = max(undisturbed.validations, key=lambda line: (line["accuracy"], -line["loss"]))
    assert (scores["accuracy"], scores["loss"]) == pytest.approx(
        (best["accuracy"], best["loss"]), rel=1e-4
    )
    result = subprocess.run(
        [sys.executable, "-m", "lightning_tts", *arguments], capture_output=True
    )
    assert result.returncode == 2 and b"the script that defines it" in result.stderr
    assert invoke("transcribe", undisturbed.folder, "a.wav").exit_code == 2


def test_a_script_brings_its_callbacks_and_logger_and_can_silence_us(tones, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(
        "import logging, pathlib, pytorch_lightning as pl, lightning_tts\n"
        "logging.getLogger('lightning_tts').setLevel(logging.ERROR)\n"
        "here = pathlib.Path(__file__).parent\n"
        "early = pl.callbacks.EarlyStopping('dev/loss', min_delta=99, patience=1)\n"
        "callbacks = [early, pl.callbacks.ModelCheckpoint(here, 'best', monitor='dev/cer')]\n"
        "logger = pl.loggers.CSVLogger(here)\n"
        "lightning_tts.train_recipe('an4', callbacks=callbacks, logger=logger)\n",
        encoding="utf-8",
    )
    run = Run(
        "an4",
        tones,
        tmp_path / "run",
        "trainer.max_steps=99",
        script=script,
        devices=2,
        is_cold=True,
    )
    assert len(run.wait().updates) == 8 and "step " not in run.output and "Corpus" not in run.output
    assert "dev/cer" in next(tmp_path.rglob("metrics.csv")).read_text(encoding="utf-8")
    assert invoke("transcribe", tmp_path / "best.ckpt", tones / "wavs/clip0.wav").exit_code == 0


def fit_changed_example(speakers, tmp_path, change):
    task = runpy.run_path(str(SCRIPT))["SpeakerTask"]
    config = load_config(task, ["small"], [f"data.root={speakers}", *SHORT_RUN.split()])
    data = SpeechDataModule(config)
    module = SpeechModule(config, data.symbols)
    module.events = EventLog(tmp_path / "events")
    change(module)
    pl.Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, barebones=True).fit(
        module, data
    )
    return module, [
        event["cause"] for event in module.events.read() if event["event"] == "invariance"
    ]


class BatchNormOverTime(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.mT).mT


def test_batch_norm_is_refused_unless_the_task_has_a_part_size(speakers, tmp_path):
    def change(module, part_size=None):
        module.model.norms[0], module.task.part_size = BatchNormOverTime(48), part_size

    with pytest.raises(UserError, match=r"Replace BatchNorm.*part_size"):
        fit_changed_example(speakers, tmp_path, change)
    module, causes = fit_changed_example(speakers, tmp_path, lambda x: change(x, part_size=99))
    # The trials before the update have left its statistics alone.
    assert not causes and module.model.norms[0].num_batches_tracked == 1


def test_an_unmasked_convolution_makes_utterances_run_alone_but_dropout_does_not(
    speakers, tmp_path
):
    def change(module):
        module.model.convs[0] = nn.Sequential(module.model.convs[0], nn.Conv1d(48, 48, 5, 1, 2))

    assert fit_changed_example(speakers, tmp_path, lambda _: None)[1] == []
    module, (cause,) = fit_changed_example(speakers, tmp_path, change)
    assert "when padded" in cause
    assert module.last_update["micro_batches"] == module.last_update["utterances"] > 1


def test_a_loss_that_is_a_mean_over_the_batch_is_refused(speakers, tmp_path):
    def change(module):
        module.task.compute_losses = lambda *_: {"loss": torch.zeros(())}

    with pytest.raises(UserError, match="one value for each utterance"):
        fit_changed_example(speakers, tmp_path, change)


def test_cached_results_depend_on_the_users_modules_and_on_ours_at_any_depth(tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text("WIDTH = 3", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("my_layers")
    task = runpy.run_path(str(SCRIPT))["SpeakerTask"]
    names = {path.name for path in source_files(task)}
    assert names >= {"my_layers.py", "lstm_steps.py", "files.py"}
