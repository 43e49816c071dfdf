"""What is particular to training a voice."""

import random

import pytest
import pytorch_lightning as pl
from support import assert_same_learning, tiny_config, tone_corpus, train

from lightning_tts.inference.loading import load_model
from lightning_tts.runs.logs import EventLog
from lightning_tts.training import SpeechDataModule, Tacotron2Module


def test_every_aid_and_a_falling_factor_survive_a_resume_on_more_devices(tones, tmp_path):
    aids = (
        "--config=ddc",
        "model.ssim_weight=1",
        "model.differential_weight=1",
        "model.reduction_schedule=3:3,7:2",
    )
    baseline = train("ljspeech", tones, tmp_path / "baseline", *aids)
    assert [line["reduction_factor"] for line in baseline.updates] == [5, 5, 3, 3, 3, 3, 2, 2]
    for name in ("aligner", "attention", "coarse", "consistency", "ssim", "differential"):
        assert baseline.updates[-1][f"{name}_loss"] > 0
    train("ljspeech", tones, tmp_path / "run", *aids, "trainer.max_steps=4")
    assert load_model(tmp_path / "run").network.decoder.reduction_factor == 3
    assert_same_learning(train("ljspeech", tones, tmp_path / "run", *aids, devices=2), baseline)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_shuffled_texts_keep_the_score_low_and_bring_a_warning(tmp_path, is_shuffled):
    root, steps = tone_corpus(tmp_path, 120), 200
    if is_shuffled:
        rows = (root / "metadata.csv").read_text(encoding="utf-8").split()
        texts = random.Random(0).sample([row.partition("|")[2] for row in rows], len(rows))
        lines = "".join(f"clip{number}|{text}\n" for number, text in enumerate(texts))
        (root / "metadata.csv").write_text(lines, encoding="utf-8")
    config = tiny_config(
        "ljspeech",
        root,
        f"trainer.max_steps={steps}",
        "optim.learning_rate=8e-3",
        "data.dev_fraction=0.1",
        "data.max_duration=8",
        "model.guide_weight=1",
        "model.decoder_dim=48",
        "model.reduction_factor=7",
        "model.use_dropout=true",
        "features.sample_rate_hz=16000",
        "features.n_mels=20",
        "features.max_frequency_hz=2000",
    )
    data = SpeechDataModule(config)
    module = Tacotron2Module(config, data.symbols)
    module.events = EventLog(tmp_path / "events")
    pl.Trainer(
        accelerator="cpu",
        max_steps=steps,
        val_check_interval=steps,
        check_val_every_n_epoch=None,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(module, datamodule=data)
    score = module.last_metrics["alignment"]
    events = [event for event in module.events.read() if event["event"] != "limit"]
    if is_shuffled:
        assert (
            score < 0.2 and "not aligning" in events[0]["cause"] and "check" in events[0]["cause"]
        )
    else:
        assert score > 0.5 and not events
