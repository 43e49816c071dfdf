"""A model whose blocks stay on the host learns what it does on an ample card."""

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from pytorch_lightning.plugins.precision import MixedPrecision
from support import assert_same_learning, tiny_config, train, with_baseline_asr
from torch import nn

from lightning_tts import CTCModule, SpeechDataModule, UserError
from lightning_tts.config.units import MB
from lightning_tts.memory.offload import host_weights, is_offloaded, listed_blocks
from lightning_tts.training.batch_sizing import finder

WIDE = "model.dim=192", "model.layers=5", "model.feedforward_dim=768", "data.max_duration=1"


@with_baseline_asr
def test_ranks_that_sum_their_own_gradients_learn_the_same(baseline_asr, tones, tmp_path):
    run = train(
        "an4", tones, tmp_path / "run", "memory.offload=true", devices=2, faults="oom-backward@2:0"
    )
    assert len(run.events("offload")) == 2 and run.events("oom")
    assert_same_learning(run, baseline_asr)


def test_a_limit_that_suits_one_device_suits_several(tones):
    module = CTCModule(
        config := tiny_config("an4", tones, *WIDE), (data := SpeechDataModule(config)).symbols
    )
    one, four = (
        finder.MicroBatchFinder(
            module.micro_step, data.corpus, module.configure_optimizers(), n, print
        )
        for n in (1, 4)
    )
    budget = one.resident.total_bytes + 8 * MB
    assert four.resident.total_bytes > budget
    assert four.find(budget).max_recomputed_frames and four.resident == one.resident


def test_blocks_are_the_members_of_the_outermost_lists_and_a_tied_weight_stays():
    inner, tied, head = (
        nn.Sequential(nn.ModuleList([nn.Linear(2, 2)])),
        nn.Linear(2, 2),
        nn.Linear(2, 2),
    )
    head.weight = tied.weight
    network = nn.ModuleDict({"body": nn.ModuleList([inner, nn.ModuleList([tied])]), "head": head})
    assert list(listed_blocks(network)) == [inner, tied]
    assert host_weights(network, [inner, tied]) == {*inner.parameters(), tied.bias}


def test_a_host_that_is_too_small_is_named_with_what_is_missing(tones, monkeypatch):
    config = tiny_config("an4", tones, *WIDE, "memory.offload=true", "optim.method=adamw")
    module = CTCModule(config, (data := SpeechDataModule(config)).symbols)
    monkeypatch.setattr(finder, "free_and_total_bytes", lambda _: (0, 0))
    missing = 4 * 3 * sum(x.nbytes for x in module.model.blocks.parameters()) / MB
    with pytest.raises(UserError, match=f"{missing:.0f}MB more than is free"):
        finder.MicroBatchFinder(
            module.micro_step, data.corpus, module.configure_optimizers(), 4, print
        )


def on_card(tones, *settings, callbacks=(), resumed=None, fp16=False):
    config, seen = tiny_config("an4", tones, *WIDE, *settings), []
    module = CTCModule(config, (data := SpeechDataModule(config)).symbols)
    watcher = LambdaCallback(on_train_batch_end=lambda *_: seen.append(module.last_update["loss"]))
    scaler = torch.amp.GradScaler("cuda", init_scale=64)
    trainer = pl.Trainer(
        accelerator="cuda",
        devices=1,
        max_steps=3,
        limit_val_batches=0,
        logger=False,
        enable_progress_bar=False,
        enable_checkpointing=bool(callbacks),
        callbacks=[watcher, *callbacks],
        plugins=[MixedPrecision("16-mixed", "cuda", scaler)] * fp16,
    )
    try:
        trainer.fit(module, data, ckpt_path=resumed)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    return module, seen


@pytest.mark.gpu
@pytest.mark.parametrize(("method", "fp16"), [("adamw", True), ("muon", False)])
def test_a_model_that_is_larger_than_its_limit_is_offloaded_and_resumes_either_way(
    tones, tmp_path, method, fp16
):
    ample, small = ([f"optim.method={method}", f"memory.limit={x}"] for x in ("1GB", "48MB"))
    savers = [ModelCheckpoint(tmp_path, x, every_n_train_steps=2) for x in ("ample", "small")]
    module, expected = on_card(tones, *ample, callbacks=savers[:1], fp16=fp16)
    assert (
        not is_offloaded(module.model) and 3 * sum(x.nbytes for x in module.parameters()) > 48 * MB
    )
    offloaded, losses = on_card(tones, *small, callbacks=savers[1:], fp16=fp16)
    assert is_offloaded(offloaded.model) and losses == pytest.approx(expected, rel=2e-3)
    for settings, path in ((small, "ample.ckpt"), (ample, "small.ckpt")):
        resumed, _ = on_card(tones, *settings, resumed=tmp_path / path, fp16=fp16)
        ours, theirs = (x.model.blocks[0].before.widen.weight for x in (resumed, module))
        assert (ours - theirs).abs().median() < 1e-5
