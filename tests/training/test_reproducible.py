"""With `--config reproducible`, and dropout on, the weights are the same to the bit."""

import hashlib

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_updates, tiny_config, train

from lightning_tts import CTCModule, SpeechDataModule
from lightning_tts.data.sampler import plan_parts
from lightning_tts.errors import RunError
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.training.built_in_modules import make_module

SETTINGS = "--config=reproducible", "model.use_dropout=true", "trainer.part_seconds=2.5"


def weights_file(run):
    return (run.folder / "model/model.safetensors").read_bytes()


def test_devices_threads_memory_errors_and_a_kill_change_no_bit(tones, tmp_path):
    calm = train("an4", tones, tmp_path / "calm", *SETTINGS, env={"OMP_NUM_THREADS": "2"})
    faults = "oom-backward@2:0,oom-forward@3:1,kill@5:1"
    rough = train("an4", tones, tmp_path / "rough", *SETTINGS, devices=3, faults=faults)
    assert len(rough.events("oom")) == 2 and rough.events("restart")
    assert weights_file(rough) == weights_file(calm)
    assert hashlib.sha256(weights_file(calm)).hexdigest() in rough.output
    assert_same_updates(calm, train("an4", tones, tmp_path / "plain", "model.use_dropout=true"))


def fit(module, data, steps=3):
    options = {"accelerator": "cpu", "barebones": True, "limit_val_batches": 0}
    pl.Trainer(max_steps=steps, **options).fit(module, data)
    return module.state_dict()


@pytest.mark.parametrize(
    ("recipe", "more"),
    [("ljspeech", []), ("an4", []), ("an4", ["model.encoder=deepspeech2", "memory.offload=true"])],
)
def test_recomputing_changes_no_bit(tones, recipe, more):
    def weights(limits):
        config = tiny_config(recipe, tones, "trainer.reproducible=true", *SETTINGS[1:], *more)
        module = make_module(config, (data := SpeechDataModule(config)).symbols)
        if limits:
            module.batcher, module.budget_bytes, module.uses_ddp = MicroBatcher(limits), 1, False
        return fit(module, data)

    torch.testing.assert_close(weights(None), weights(Limits(0, 0)), rtol=0, atol=0)


@pytest.mark.parametrize("factor", [1e12, torch.nan])
def test_a_gradient_that_fixed_point_cannot_hold_is_noticed(tones, factor):
    config = tiny_config(
        "an4", tones, "trainer.reproducible=true", "trainer.max_skipped_in_a_row=1"
    )
    module = CTCModule(config, (data := SpeechDataModule(config)).symbols)
    module.model.head.bias.register_hook(lambda gradient: gradient * factor)
    with pytest.raises(RunError, match="not finite"):
        fit(module, data)


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=60), st.floats(10, 40))
def test_parts_hold_every_utterance_once_within_their_padded_seconds(seconds, part_seconds):
    seconds = np.array(seconds)
    parts = plan_parts(seconds, None, part_seconds)
    assert np.concatenate(parts).tolist() == list(range(len(seconds)))
    assert all(len(part) * seconds[part].max() <= part_seconds for part in parts)
