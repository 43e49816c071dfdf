"""What a user of Lightning and lhotse expects of our modules and our DataModule."""

import json
from collections import Counter

import lhotse
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import EMAWeightAveraging, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner.tuning import Tuner
from support import TINY, invoke, tiny_config, train

from lightning_tts import (
    Batch,
    CTCModule,
    SpeechDataModule,
    SpeechModule,
    Task,
    UserError,
    load_config,
)
from lightning_tts.training.built_in_modules import make_module

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def trainer(folder, *callbacks, **options):
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    options = QUIET | {"logger": False, "enable_checkpointing": saves} | options
    return pl.Trainer(default_root_dir=folder, callbacks=list(callbacks), **options)


def parts(recipe, root, *overrides):
    data = SpeechDataModule(config := tiny_config(recipe, root, *overrides))
    return make_module(config, data.symbols), data


def watching(seen):
    return LambdaCallback(on_train_batch_end=lambda _, x, *__: seen.append(x.last_update))


class Decaying(CTCModule):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def test_an_epoch_is_one_pass_and_steps_a_users_scheduler(tones, tmp_path):
    (module, data), seen, ends = parts("an4", tones), [], []
    counter = LambdaCallback(on_train_epoch_end=lambda x, _: ends.append(x.current_epoch))
    trainer(tmp_path, watching(seen), counter, max_epochs=3).fit(
        Decaying(module.config, data.symbols), data
    )
    utterances = Counter()
    for update in seen:
        utterances[update["epoch"]] += update["utterances"]
        assert update["learning_rate"] == 0.01 * 0.5 ** update["epoch"]
    assert utterances == dict.fromkeys(ends, len(data.corpus.train)) and ends == [0, 1, 2]


def test_a_run_resumes_from_any_step_with_the_same_updates_epochs_and_rates(tones, tmp_path):
    def run(*callbacks, path=None):
        (module, data), seen = parts("an4", tones, "data.max_duration=8"), []
        ours = trainer(tmp_path, watching(seen), *callbacks, max_epochs=3, limit_val_batches=0)
        ours.fit(Decaying(module.config, data.symbols), data, ckpt_path=path)
        return seen

    by_step = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    by_epoch = ModelCheckpoint(tmp_path, "end-{step}", save_top_k=-1, save_on_train_epoch_end=True)
    unbroken = run(by_step, by_epoch)
    last_of_epoch = sum(update["epoch"] == 0 for update in unbroken)
    for step in (1, last_of_epoch, last_of_epoch + 1):
        assert run(path=tmp_path / f"step={step}.ckpt") == unbroken[step:]
    assert run(path=tmp_path / f"end-step={last_of_epoch}.ckpt") == unbroken[last_of_epoch:]


def test_the_modules_have_forward_predict_and_hparams(tones, tmp_path):
    module, data = parts("an4", tones)
    batch = next(iter(data.val_dataloader()))
    log_probs, steps = module(batch)
    assert log_probs.shape == (len(batch.ids), steps.max(), len(data.symbols))
    (texts,) = trainer(tmp_path).predict(module, data)
    assert texts == dict(
        zip(batch.ids, module.task.transcribe(module.model.eval(), batch), strict=True)
    )

    module, data = parts("ljspeech", tones)
    batch = next(iter(data.val_dataloader()))
    assert module(batch).mels.shape[::2] == batch.features.shape[::2]
    assert trainer(tmp_path).predict(module, data)[0][batch.ids[0]].mel.shape[1] == 80
    trainer(tmp_path, max_steps=1, logger=CSVLogger(tmp_path)).fit(module, data)
    assert "max_duration: 5.0" in next(tmp_path.rglob("hparams.yaml")).read_text(encoding="utf-8")


def test_the_tuner_finds_a_batch_size_within_the_limit_and_a_rate(tones, tmp_path):
    def tuned(limit):
        settings = [f"data.root={tones}", f"memory.limit={limit}", "data.max_duration=99"]
        data = SpeechDataModule(config := load_config("an4", ["small", "exact"], settings))
        module, ours = CTCModule(config, data.symbols), trainer(tmp_path, max_steps=2)
        Tuner(ours).scale_batch_size(module, datamodule=data, steps_per_trial=1, init_val=1)
        return module, data, ours

    (module, data, ours), (roomy, *_) = tuned("27MB"), tuned("900MB")
    assert 1 <= module.batch_size < roomy.batch_size <= len(data.corpus.train)
    before, seen = module.model.head.weight.detach().clone(), []
    finder = Tuner(ours).lr_find(
        module, datamodule=data, num_training=16, early_stop_threshold=None
    )
    assert module.config.optim.learning_rate == finder.suggestion() and torch.equal(
        before, module.model.head.weight
    )
    ours.callbacks.append(watching(seen))
    ours.fit(module, data)
    assert [update["step"] for update in seen] == [1, 2]
    assert seen[0]["micro_batches"] >= seen[0]["utterances"] / module.batch_size
    assert seen[0]["learning_rate"] == pytest.approx(
        finder.suggestion() / module.config.optim.warmup_steps
    )


def test_manual_optimisation_and_two_optimizers_are_refused(tones, tmp_path):
    module, data = parts("an4", tones)
    module.automatic_optimization = False
    with pytest.raises(UserError, match="manual optimisation"):
        trainer(tmp_path).fit(module, data)
    module.automatic_optimization = True
    module.configure_optimizers = lambda: [torch.optim.SGD(module.parameters()) for _ in "ab"]
    with pytest.raises(UserError, match="one optimizer"):
        trainer(tmp_path).fit(module, data)


def test_under_weight_averaging_the_run_saves_the_average(tones, tmp_path):
    script = tmp_path / "averaged.py"
    script.write_text(
        "import lightning_tts, pytorch_lightning as pl\n"
        "lightning_tts.train_recipe('an4', callbacks=[pl.callbacks.EMAWeightAveraging(decay=0.5)])",
        encoding="utf-8",
    )
    run = train(
        "an4",
        tones,
        tmp_path / "run",
        "checkpoint.every_n_steps=1",
        script=script,
        faults="kill@6:0",
    )
    earlier, last = (torch.load(run.folder / f"checkpoints/step-0000000{n}.ckpt") for n in (7, 8))
    name = "model.head.weight"
    average = (earlier["state_dict"][name] + last["current_model_state"][name]) / 2
    torch.testing.assert_close(run.weights["head.weight"], average)
    assert not torch.equal(average, last["current_model_state"][name])
    assert EMAWeightAveraging.__name__ in str(last["callbacks"])


def cuts_of(root):
    """Each has a number and an array of its own."""
    cuts = []
    for row in (root / "metadata.csv").read_text(encoding="utf-8").splitlines():
        name, text = row.split("|")
        cut = lhotse.Recording.from_file(root / f"wavs/{name}.wav").to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(name, name, 0, cut.duration, text=text)]
        cut.custom = {"letters": len(text)}
        cuts.append(cut.attach_tensor("pitches", np.float32([ord(c) for c in text])))
    return lhotse.CutSet.from_cuts(cuts[:20]), lhotse.CutSet.from_cuts(cuts[20:])


class PlainModule(pl.LightningModule):
    def __init__(self, n_mels, num_symbols):
        super().__init__()
        self.layer, self.losses = torch.nn.Linear(n_mels, num_symbols), []

    def training_step(self, batch):
        scores = self.layer(batch["features"]).log_softmax(dim=2).transpose(0, 1)
        loss = F.ctc_loss(scores, batch["tokens"], *batch.lengths.values())
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.log("rows", float(len(batch["tokens"])), reduce_fx="sum", batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


def test_a_plain_lightning_module_trains_on_a_datamodule_from_cuts(tones, tmp_path):
    config = load_config("an4", overrides=["data.max_duration=5"])
    data = SpeechDataModule.from_cuts(config, *cuts_of(tones))
    module, ours = (
        PlainModule(config.features.n_mels, len(data.symbols)),
        trainer(tmp_path, max_epochs=8),
    )
    ours.fit(module, datamodule=data)
    assert module.losses[-1] < module.losses[0] / 3 and ours.callback_metrics["rows"] == 5


class Counting(Task):
    def make_example(self, utterance, wave, rng):
        return {"wave": wave, **{name: utterance.custom[name] for name in ("letters", "pitches")}}

    def build_network(self):
        return torch.nn.Linear(1, 1)

    def compute_losses(self, network, batch, recompute):
        seconds = batch.lengths["wave"][:, None] / self.config.features.sample_rate_hz
        return {"loss": (network(seconds)[:, 0] - batch["letters"]).square()}


def test_loaders_need_no_trainer_and_custom_fields_reach_the_task(tones, tmp_path):
    config = load_config(Counting, overrides=["data.max_duration=5"])
    data = SpeechDataModule.from_cuts(config, *cuts_of(tones))
    loader = data.train_dataloader()
    first, second = list(loader), list(loader)
    for epoch in (first, second):
        assert sorted(name for batch in epoch for name in batch.ids) == sorted(
            u.id for u in data.corpus.train
        )
    assert [batch.ids for batch in first] != [batch.ids for batch in second]
    for batch in first:
        assert isinstance(batch, Batch) and torch.equal(batch["letters"], batch.lengths["pitches"])
        assert batch["pitches"][:, 0].tolist() == [ord(text[0]) for text in batch.texts]
    module = SpeechModule(config, data.symbols)
    trainer(tmp_path, max_epochs=1).fit(module, data)
    assert module.last_update["step"] == len(first) and module.last_metrics["utterances"] == 5


def train_here(tones, folder, *overrides):
    settings = (
        f"data.root={tones}",
        f"run.dir={folder}",
        "data.max_duration=2",
        "trainer.accelerator=cpu",
    )
    return invoke("train", "an4", "--config=small", *TINY["an4"].split(), *settings, *overrides)


def test_overrides_reach_the_trainer(tones, tmp_path):
    settings = "devices=2", "strategy=ddp", "limit_val_batches=1", "profiler=simple", "max_steps=2"
    result = train_here(
        tones, tmp_path, "data.dev_fraction=0.4", *(f"trainer.{x}" for x in settings)
    )
    assert result.exit_code == 0, result.output
    assert len(list((tmp_path / "profile").glob("fit-simple*"))) == 2
    validation = json.loads((tmp_path / "metrics.jsonl").read_bytes().splitlines()[-1])
    assert validation["split"] == "dev" and validation["utterances"] < 4


def test_a_fast_dev_run_keeps_nothing_and_a_run_with_no_validation_is_saved(tones, tmp_path):
    result = train_here(tones, tmp_path / "run", "trainer.fast_dev_run=true")
    assert result.exit_code == 0 and not (tmp_path / "run").exists(), result.output
    result = train_here(
        tones, tmp_path / "run", "trainer.limit_val_batches=0", "trainer.max_steps=2"
    )
    assert result.exit_code == 0 and (tmp_path / "run/model/model.json").exists(), result.output


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("strategy=fsdp", "redo its shard"),
        ("accumulate_grad_batches=2", "data.max_duration"),
        ("limit_val_batches=1.5", "a fraction"),
    ],
)
def test_an_override_that_would_break_the_promise_is_refused(tones, tmp_path, override, reason):
    result = train_here(tones, tmp_path, f"trainer.{override}")
    assert result.exit_code == 2 and reason in result.stderr
