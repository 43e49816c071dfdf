"""Tasks as users write them: with other arrays, other needs, and other parents."""

import json
import random

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from support import ROOT, Run, run_script, tiny_overrides
from torch import nn

from lightning_tts import CTCTask, SpeechDataModule, SpeechModule, Task, UserError, load_config
from lightning_tts.config.schema import OptimConfig
from lightning_tts.config.units import MB
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.sampler import DurationSampler, Sharding
from lightning_tts.memory.micro_batches import ExampleSize, Limits
from lightning_tts.optim.optimizers import learning_rate
from lightning_tts.training.batch_sizing.resident import measure_resident

SPELLER = ROOT / "recipes/own_model/encoder_decoder.py"


def fit(task, root, *overrides, steps=2):
    config = load_config(task, ["exact"], [f"data.root={root}", "data.max_duration=9", *overrides])
    data = SpeechDataModule(config)
    module = SpeechModule(config, data.symbols)
    pl.Trainer(accelerator="cpu", max_steps=steps, barebones=True).fit(module, data)
    return module


class Sound(Task):
    def build_network(self):
        layers = {"wide": nn.Linear(80, 2000), "inner": nn.Linear(2000, 8)}
        return nn.ModuleDict(layers | {"classifier": nn.Linear(8, len(self.symbols))})

    def logits(self, network, batch):
        frames = network["inner"](network["wide"](batch.features).relu())
        is_real = torch.arange(frames.shape[1]) < batch.num_frames[:, None]
        return network["classifier"](
            (frames * is_real[..., None]).sum(1) / batch.num_frames[:, None]
        )

    def compute_losses(self, network, batch, recompute):
        return {
            "loss": F.cross_entropy(
                self.logits(network, batch), batch.tokens[:, 0], reduction="none"
            )
        }


class UnmaskedTokens(Sound):
    def compute_losses(self, network, batch, recompute):
        return {"loss": -self.logits(network, batch).log_softmax(1).gather(1, batch.tokens).sum(1)}


class UnmaskedThirdArray(Sound):
    def make_example(self, utterance, wave, rng):
        return super().make_example(utterance, wave, rng) | {
            "pitch": np.ones(len(utterance.text), "f")
        }

    def compute_losses(self, network, batch, recompute):
        return {
            "loss": super().compute_losses(network, batch, False)["loss"] * batch["pitch"].mean(1)
        }


class Contrastive(Sound):
    def compute_losses(self, network, batch, recompute):
        x = self.logits(network, batch)
        return {"loss": F.cross_entropy(x @ x.T, torch.arange(len(x)), reduction="none")}


class InParts(Contrastive):
    part_size = 3


@pytest.mark.parametrize("task", [UnmaskedTokens, UnmaskedThirdArray, InParts])
def test_a_loss_that_depends_on_padding_or_on_its_part_is_the_same_under_any_limit(task, tones):
    ample, tight = (fit(task, tones, f"memory.limit={x}").last_update for x in ("1GB", "14MB"))
    assert ample["loss"] == pytest.approx(tight["loss"], rel=1e-6)
    assert ample["micro_batches"] == -(-ample["utterances"] // (task.part_size or 1))


def test_a_sound_loss_shares_batches_and_one_that_depends_on_neighbours_is_refused(tones):
    assert fit(Sound, tones).last_update["micro_batches"] == 1
    with pytest.raises(UserError, match="give Contrastive a part_size"):
        fit(Contrastive, tones)


def test_planned_parts_are_the_same_on_any_number_of_ranks(tones):
    data = SpeechDataModule(load_config(InParts, [], [f"data.root={tones}", "data.max_duration=9"]))
    update = data.sampler.epoch(0)[0]

    def parts(ranks):
        specs = (
            Sharding(n, ranks, 3).training_shard(update, data.corpus.train) for n in range(ranks)
        )
        return {u.id: part for x in specs for u, part in zip(x.utterances, x.parts, strict=True)}

    assert parts(1) == parts(2) == parts(7) and len(parts(1)) == len(update.indices)


class FixedWindow(Sound):
    """As Whisper, it takes one length of audio, and two tokens or more."""

    def make_features(self, wave, rng):
        mel = super().make_features(wave, rng)
        return np.pad(mel, ((0, 600 - len(mel)), (0, 0)))

    def encode(self, utterance):
        return [0, len(utterance.text) % 2]

    def compute_losses(self, network, batch, recompute):
        assert set(batch.num_frames.tolist()) == {600} and set(batch.num_tokens.tolist()) == {2}
        type(self).max_rows = (
            max(len(batch.ids), self.max_rows) if network.training else self.max_rows
        )
        return super().compute_losses(network, batch, recompute)

    max_rows = 0


def test_a_network_sees_only_rows_that_its_task_makes_and_fixed_padding_is_counted(tones):
    module = fit(FixedWindow, tones, "memory.limit=50MB")
    rows = module.last_update["utterances"] / module.last_update["micro_batches"]
    # Backward holds three arrays of 600 x 2,000 floats for each row.
    assert 1 < rows <= 50 * MB / (3 * 600 * 2000 * 4)


class OwnStart(Sound):
    def load_pretrained(self, network, source):
        self.source = source
        nn.init.zeros_(network["wide"].weight)

    def configure_optimizer(self, network):
        optimizer = torch.optim.SGD(network.parameters(), lr=1e-9)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }


def test_a_task_reads_init_from_and_brings_its_optimizer_and_schedule(tones):
    module = fit(OwnStart, tones, "model.init_from=someone/their-model", steps=3)
    assert (
        module.task.source == "someone/their-model"
        and module.model["wide"].weight.abs().max() < 1e-6
    )
    assert module.last_update["learning_rate"] == 0.25e-9
    with pytest.raises(UserError, match=r"define Sound\.load_pretrained"):
        fit(Sound, tones, "model.init_from=someone/their-model")


def test_an_own_task_gets_subwords_and_muon_leaves_its_classifier_to_adam(tones):
    module = fit(Sound, tones, "text.subwords=12", "optim.method=muon")
    assert max(map(len, module.symbols.names[1:])) > 1
    (inner,) = (x["params"] for x in module.configure_optimizers().param_groups if x["is_inner"])
    assert [x.shape for x in inner] == [(2000, 80), (8, 2000)]


@pytest.mark.parametrize(
    ("make", "copies"),
    [(torch.optim.SGD, 2), (lambda x: torch.optim.SGD(x, momentum=0.9), 3), (torch.optim.Adam, 4)],
)
def test_optimizer_state_is_measured(make, copies):
    network = nn.Linear(1000, 1000)
    resident = measure_resident(network, make(network.parameters()), torch.device("cpu"), 0)
    assert resident.total_bytes == pytest.approx(copies * 4_004_000, rel=1e-4)


def test_a_model_that_does_not_fit_is_not_advised_a_preset_that_does_nothing_to_it(tones):
    with pytest.raises(UserError, match="These would fit") as caught:
        fit(Sound, tones, "memory.limit=2MB")
    assert "--config small" not in str(caught.value) and "memory.limit=" in str(caught.value)


def test_a_subclass_with_no_name_trains_its_own_loss(tones):
    class Doubled(CTCTask):
        def compute_losses(self, network, batch, recompute):
            return {"loss": 2 * super().compute_losses(network, batch, recompute)["loss"]}

    settings = tiny_overrides("an4", tones)
    plain, doubled = (fit(task, tones, *settings, steps=1) for task in ("an4", Doubled))
    assert doubled.last_update["loss"] == pytest.approx(2 * plain.last_update["loss"])
    assert doubled.last_metrics["loss"] > 1.5 * plain.last_metrics["loss"]


def test_an_encoder_decoder_of_under_80_lines_trains_within_its_limit_and_transcribes(
    tones, tmp_path
):
    assert len(SPELLER.read_text(encoding="utf-8").splitlines()) < 80
    settings = [
        "trainer.max_steps=150",
        "optim.decay_steps=150",
        "optim.learning_rate=3e-3",
        "data.dev_fraction=0.1",
    ]
    settings += [
        "trainer.validate_every_n_steps=150",
        "checkpoint.every_n_steps=150",
        "memory.limit=11MB",
    ]
    settings += [
        "augment.speeds=[1]",
        "augment.frequency_masks=0",
        "augment.time_masks_per_second=0",
    ]
    run = Run("own_model", tones, tmp_path / "run", *settings, script=SPELLER).wait()
    assert max(line["micro_batches"] for line in run.updates) > 1 and not run.events("invariance")

    rows = dict(x.split("|") for x in (tones / "metadata.csv").read_text(encoding="utf-8").split())
    run_script(SPELLER, "export", run.folder, tmp_path / "model")
    heard = run_script(SPELLER, "transcribe", tmp_path / "model", tones / "wavs/clip3.wav")
    assert heard.strip() == rows["clip3"]
    scores = json.loads(run_script(SPELLER, "evaluate", run.folder, "--json"))
    low, high = scores["characters"]["interval"]
    assert (
        low <= scores["cer"] == pytest.approx(run.validations[-1]["cer"]) and scores["cer"] <= high
    )


def test_the_rate_warms_up_and_then_decays_to_its_floor():
    config = OptimConfig(warmup_steps=10, decay_steps=110, final_rate_fraction=0.1)
    rates = [learning_rate(2, config, step) for step in (1, 10, 60, 110, 999)]
    assert rates == pytest.approx([0.2, 2, 1.1, 0.2, 0.2])


def test_dropout_seeds_differ_by_step_and_by_utterance(tones):
    config = load_config(Sound, [], [f"data.root={tones}", "data.max_duration=99"])
    data = SpeechDataModule(config)
    dataset, seeds = ShardDataset(config, Sound(config, data.symbols).make_example), []
    for update in (*data.sampler.epoch(0), *data.sampler.epoch(1, first_step=2)):
        seeds += [
            x.seed for x in dataset[Sharding().training_shard(update, data.corpus.train)].examples
        ]
    assert len(set(seeds)) == 2 * len(data.corpus.train)


def test_torchs_own_dropout_draws_anew_at_each_step(tones):
    class Drawing(Sound):
        draws = []  # noqa: RUF012

        def compute_losses(self, network, batch, recompute):
            self.draws += [(self.step, torch.rand(()).item())] * bool(self.step)
            return super().compute_losses(network, batch, recompute)

    fit(Drawing, tones, "data.dev_fraction=0", steps=3)
    assert len(set(dict(Drawing.draws).values())) == 3


def test_recomputing_is_preferred_to_batches_below_the_efficient_rows():
    items = [ExampleSize(str(number), 84) for number in range(16)]
    for rows, expected in [(1, [(4, False)] * 4), (8, [(16, True)])]:
        split = Limits(400, 1600, efficient_rows=rows).split(items)
        assert [(len(batch), recompute) for batch, recompute in split] == expected


def test_an_epochs_updates_come_in_no_order_of_length():
    seconds = [random.Random(number).uniform(1, 10) for number in range(2000)]
    updates = DurationSampler(list(map(str, range(2000))), seconds, 100, seed=0).epoch(0)
    lengths = [update.seconds.mean() for update in updates]
    assert abs(np.corrcoef(lengths, range(len(lengths)))[0, 1]) < 0.3
