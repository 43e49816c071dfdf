"""The modules under a user's own Trainer, in this process."""

import copy
from itertools import islice

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
)
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.precision import MixedPrecision
from support import tiny_config, tone_corpus, training_shards

from lightning_tts.config import load_config
from lightning_tts.config.schema import OptimConfig
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.examples import collate
from lightning_tts.errors import RunError
from lightning_tts.inference.loading import load_model
from lightning_tts.memory.meter import peak_bytes
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.optim.muon import Muon
from lightning_tts.optim.optimizers import learning_rate, make_optimizer
from lightning_tts.runs.logs import EventLog
from lightning_tts.tasks import Speaks, Transcribes
from lightning_tts.text.symbols import Symbols
from lightning_tts.training import CTCModule, SpeechDataModule
from lightning_tts.training.built_in_modules import make_module


def parts(recipe, root, *overrides):
    config = tiny_config(recipe, root, *overrides)
    data = SpeechDataModule(config)
    return make_module(config, data.symbols), data


def faults(module):
    return [event for event in module.events.read() if event["event"] != "limit"]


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
def test_updates_in_recomputed_micro_batches_equal_a_plain_torch_loop(tones, recipe):
    module, data = parts(recipe, tones, "optim.method=adamw")
    plain, config = copy.deepcopy(module), module.config
    module.batcher, module.budget_bytes = MicroBatcher(Limits(0, 250)), 1
    fit(module, data)

    optimizer = torch.optim.AdamW(
        plain.parameters(), betas=(0.9, 0.98), weight_decay=config.optim.weight_decay
    )
    for spec in islice(training_shards(data.corpus.train, config, 0, 1, 0), 4):
        batch = collate(ShardDataset(config, plain.task.make_example)[spec].examples, "cpu")
        losses = plain.task.compute_losses(plain.model, batch, False)["loss"]
        loss = losses.mean() if recipe == "ljspeech" else losses.sum() / batch.num_tokens.sum()
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), config.optim.clip_norm)
        optimizer.param_groups[0]["lr"] = learning_rate(
            config.optim.learning_rate, config.optim, spec.update.step
        )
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
        make_optimizer(ours, OptimConfig("muon", learning_rate=0.01, weight_decay=0.1)),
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


def test_muon_on_the_full_tacotron_works_within_the_room_that_is_kept_for_adam():
    config = load_config("ljspeech", sample=False)
    network = make_module(config, Symbols(list("ab"))).model
    for weight in network.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer = make_optimizer(network, config.optim)
    assert isinstance(optimizer, Muon)
    adam_bytes = 2 * sum(weight.nbytes for weight in network.parameters())
    assert peak_bytes(optimizer.step, torch.device("cpu")) <= adam_bytes


@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_an_fp16_overflow_is_logged_and_is_routine(tones, tmp_path, method):
    module, data = parts("an4", tones, "trainer.max_skipped_in_a_row=1", f"optim.method={method}")
    module.events, scaler = (
        EventLog(tmp_path / "events"),
        torch.amp.GradScaler("cpu", init_scale=2.0**40),
    )
    fit(module, data, 3, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    assert scaler.get_scale() == 2.0**37
    assert [event["event"] for event in faults(module)] == ["overflow"] * 3


def test_a_scaler_that_drops_every_update_ends_the_run(tones):
    module, data = parts("an4", tones, "trainer.max_skipped_in_a_row=2")
    module.model.head.bias.register_hook(lambda gradient: gradient * torch.inf)
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    with pytest.raises(RunError, match="2 updates in a row"):
        fit(module, data, 9, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    assert module.task.step == 5


def test_a_non_finite_loss_skips_its_update_and_a_streak_stops_the_run(tones, tmp_path):
    module, data = parts("an4", tones, "trainer.max_skipped_in_a_row=3")
    module.events, seen = EventLog(tmp_path / "events"), {}

    def poison(layer, inputs, output):
        seen[module.task.step] = module.model.head.weight.detach().clone()
        return output * torch.nan if module.task.step in (2, 4, 5, 6) else output

    module.model.subsampling.register_forward_hook(poison)
    with pytest.raises(RunError, match="3 updates in a row"):
        fit(module, data, steps=8)
    assert torch.equal(seen[2], seen[3]) and not torch.equal(seen[3], seen[4])
    events = faults(module)
    assert [event["step"] for event in events] == [2, 4, 5, 6]
    assert events[0]["utterances"][0] in events[0]["cause"]


def test_audio_that_goes_bad_is_named_and_the_run_goes_on(tmp_path):
    root = tone_corpus(tmp_path, 6)
    module, data = parts("an4", root, "data.dev_fraction=0", "data.max_duration=99")
    module.events = EventLog(tmp_path / "events")
    (root / "wavs/clip1.wav").unlink()
    (root / "wavs/clip2.wav").write_bytes((root / "wavs/clip2.wav").read_bytes()[:2000])
    assert fit(module, data, steps=1).last_update["grad_norm"] > 0
    assert sorted(event["utterances"] for event in faults(module)) == [["clip1"], ["clip2"]]


def own_trainer(folder, *callbacks, steps=4):
    return pl.Trainer(
        accelerator="cpu",
        max_steps=steps,
        val_check_interval=2,
        check_val_every_n_epoch=None,
        callbacks=list(callbacks),
        logger=CSVLogger(folder),
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


@pytest.mark.parametrize(("recipe", "kind"), [("an4", Transcribes), ("ljspeech", Speaks)])
def test_a_model_checkpoint_and_an_export_load_with_the_trained_weights(
    tones, tmp_path, recipe, kind
):
    module, data = parts(recipe, tones)
    untrained, saver = (
        copy.deepcopy(module.model.state_dict()),
        ModelCheckpoint(tmp_path, every_n_train_steps=4),
    )
    own_trainer(tmp_path, saver).fit(module, datamodule=data)
    module.export(tmp_path / "model")
    trained, again = (
        module.model.state_dict(),
        type(module).load_from_checkpoint(saver.best_model_path),
    )
    assert any(not torch.equal(untrained[name], x) for name, x in trained.items())
    assert (again.config, again.symbols.names) == (module.config, data.symbols.names)
    for network in (
        again.model,
        *(load_model(x, kind=kind).network for x in (saver.best_model_path, tmp_path / "model")),
    ):
        torch.testing.assert_close(network.state_dict(), trained, rtol=0, atol=0)


class TwoRates(CTCModule):
    def configure_optimizers(self):
        groups = [
            {"params": self.model.head.parameters(), "lr": 0.5},
            {"params": self.model.blocks.parameters()},
        ]
        return torch.optim.SGD(groups, lr=0.01)


def test_each_group_keeps_its_rate_across_a_resume_and_the_monitor_logs_the_true_one(
    tones, tmp_path
):
    config, used, saver = (
        tiny_config("an4", tones, "optim.warmup_steps=4"),
        [],
        ModelCheckpoint(tmp_path),
    )
    watcher = LambdaCallback(
        on_before_optimizer_step=lambda *x: used.append([g["lr"] for g in x[2].param_groups])
    )
    logged = []
    for steps in (2, 4):
        data, monitor = SpeechDataModule(config), LearningRateMonitor("step")
        trainer = own_trainer(tmp_path, watcher, monitor, saver, steps=steps)
        trainer.fit(TwoRates(config, data.symbols), data, ckpt_path=saver.best_model_path or None)
        logged += monitor.lrs["lr-SGD/pg1"]
    assert used == [pytest.approx([0.5 * step / 4, 0.01 * step / 4]) for step in (1, 2, 3, 4)]
    assert logged == [head for head, _ in used]


def test_callbacks_see_the_loss_and_can_stop_and_validate_and_test_work(tones, tmp_path):
    (module, data), seen = parts("an4", tones), []
    watcher = LambdaCallback(
        on_train_batch_end=lambda *x: seen.append((x[2]["loss"].item(), module.last_update["loss"]))
    )
    trainer = own_trainer(
        tmp_path, watcher, EarlyStopping("dev/cer", min_delta=999, patience=1), steps=99
    )
    trainer.fit(module, datamodule=data)
    assert len(seen) == 4 and all(0 < given == pytest.approx(true) for given, true in seen)
    assert "train/loss" in next(tmp_path.rglob("metrics.csv")).read_text(encoding="utf-8")

    loss, fresh = module.last_metrics["loss"], parts("an4", tones)[0]
    fresh.load_state_dict(module.state_dict())
    assert own_trainer(tmp_path).validate(fresh, data)[0]["dev/loss"] == pytest.approx(loss)
    data.corpus.test = data.corpus.train[:5]
    assert trainer.test(module, data)[0]["test/utterances"] == 5
