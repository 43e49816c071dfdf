"""The modules under a user's own Trainer, in this process."""

import copy
from itertools import islice

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.precision import MixedPrecision
from support import tiny_config, tone_corpus

from lightning_tts.data.examples import collate
from lightning_tts.data.shares import ShareLoader, training_assignments
from lightning_tts.errors import RunError
from lightning_tts.inference import Recognizer
from lightning_tts.memory.governor import Governor, Limits
from lightning_tts.runs.logs import EventLog
from lightning_tts.training import CTCModule, SpeechDataModule, Tacotron2Module
from lightning_tts.training.module import learning_rate
from lightning_tts.training.muon import Muon


def parts(recipe, root, *overrides):
    config = tiny_config(recipe, root, *overrides)
    data = SpeechDataModule(config)
    return (Tacotron2Module if config.is_tts else CTCModule)(config, data.symbols), data


def fit(module, data, steps=4, accelerator="cpu", **options):
    trainer = pl.Trainer(
        accelerator=accelerator,
        devices=1,
        max_steps=steps,
        barebones=True,
        limit_val_batches=0,
        **options,
    )
    trainer.fit(module, datamodule=data)
    return module


@pytest.mark.parametrize("recipe", ["ljspeech", "an4"])
def test_updates_in_recomputed_pieces_equal_a_plain_torch_loop(tones, recipe):
    module, data = parts(recipe, tones, "optim.method=adamw")
    plain, config = copy.deepcopy(module), module.config
    module.governor = Governor(Limits(0, 250))
    fit(module, data)

    optimizer = torch.optim.AdamW(
        plain.parameters(), betas=(0.9, 0.98), weight_decay=config.optim.weight_decay
    )
    for assignment in islice(training_assignments(data.corpus.train, config, 0, 1, 0), 4):
        batch = collate(ShareLoader(config, data.symbols)[assignment].examples, "cpu")
        losses = plain.losses(batch, recompute=False)["loss"]
        loss = losses.mean() if config.is_tts else losses.sum() / batch.num_tokens.sum()
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), config.optim.clip_norm)
        optimizer.param_groups[0]["lr"] = learning_rate(config.optim, assignment.update.step)
        optimizer.step()
    assert module.last_update["micro_batches"] > 1
    assert module.last_update["loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert module.last_update["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("recipe", ["ljspeech", "an4"])
def test_half_precision_follows_fp32(tones, recipe, precision, device):
    scaler = torch.amp.GradScaler(device, init_scale=64) if precision == "16-mixed" else None
    half = fit(
        *parts(recipe, tones), 2, device, plugins=[MixedPrecision(precision, device, scaler)]
    )
    full = fit(*parts(recipe, tones), 2)
    for name in ("loss", "grad_norm"):
        assert half.last_update[name] != full.last_update[name]
        assert half.last_update[name] == pytest.approx(full.last_update[name], rel=0.05)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_our_muon_steps_as_torchs_muon_and_adamw_do():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(12, 30), torch.nn.Linear(30, 8))
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    matrices, biases = ([layer.get_parameter(n) for layer in theirs] for n in ("weight", "bias"))
    optimizers = [
        Muon(ours, 0.01, (0.9, 0.98), 0.1),
        torch.optim.Muon(matrices, 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(biases, 0.01, (0.9, 0.98), weight_decay=0.1),
    ]
    for _ in range(4):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, first in zip(*(m.parameters() for m in (ours, theirs, start)), strict=True):
        # Theirs orthogonalises in bf16.
        assert (a - b).norm() < (0.03 if a.ndim == 2 else 1e-4) * (b - first).norm()


@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_an_fp16_overflow_is_routine(tones, tmp_path, method):
    module, data = parts("an4", tones, "trainer.max_skipped_in_a_row=1", f"optim.method={method}")
    module.events, scaler = (
        EventLog(tmp_path / "events"),
        torch.amp.GradScaler("cpu", init_scale=2.0**40),
    )
    fit(module, data, 3, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    assert scaler.get_scale() == 2.0**37 and not module.events.read()


def test_a_non_finite_loss_skips_its_update_and_a_streak_stops_the_run(tones, tmp_path):
    module, data = parts("an4", tones, "trainer.max_skipped_in_a_row=3")
    module.events, seen = EventLog(tmp_path / "events"), {}

    def poison(layer, inputs, output):
        seen[module.step] = module.model.head.weight.detach().clone()
        return output * torch.nan if module.step in (2, 4, 5, 6) else output

    module.model.subsampling.register_forward_hook(poison)
    with pytest.raises(RunError, match="3 updates in a row"):
        fit(module, data, steps=8)
    assert torch.equal(seen[2], seen[3]) and not torch.equal(seen[3], seen[4])
    events = module.events.read()
    assert [event["step"] for event in events] == [2, 4, 5, 6]
    assert events[0]["utterances"][0] in events[0]["cause"]


def test_audio_that_goes_bad_is_named_and_the_run_goes_on(tmp_path):
    root = tone_corpus(tmp_path, 6)
    module, data = parts("an4", root, "data.dev_fraction=0", "data.max_duration=99")
    module.events = EventLog(tmp_path / "events")
    (root / "wavs/clip1.wav").unlink()
    (root / "wavs/clip2.wav").write_bytes((root / "wavs/clip2.wav").read_bytes()[:2000])
    assert fit(module, data, steps=1).last_update["grad_norm"] > 0
    assert sorted(event["utterances"] for event in module.events.read()) == [["clip1"], ["clip2"]]


def test_a_users_own_trainer_callbacks_and_logger(tones, tmp_path):
    module, data = parts("an4", tones)
    best = ModelCheckpoint(tmp_path, monitor="dev/cer")
    trainer = pl.Trainer(
        accelerator="cpu", max_steps=4, val_check_interval=2, check_val_every_n_epoch=None,
        callbacks=[best], logger=CSVLogger(tmp_path), log_every_n_steps=1,
    )  # fmt: skip
    trainer.fit(module, datamodule=data)
    assert best.best_model_score > 0
    assert "train/loss" in next(tmp_path.rglob("metrics.csv")).read_text(encoding="utf-8")
    module.export(tmp_path / "model")
    assert set(
        Recognizer.load(tmp_path / "model").transcribe(tones / "wavs/clip0.wav").text
    ) <= set("abcde")
