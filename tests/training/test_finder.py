import gc
import json
from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.tuner.tuning import Tuner
from support import invoke, tiny_config

from lightning_tts.config import load_config
from lightning_tts.config.units import MB, parse_memory
from lightning_tts.errors import UserError
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.training import SpeechDataModule
from lightning_tts.training.batch_sizing import limit_search
from lightning_tts.training.batch_sizing.finder import MicroBatchFinder
from lightning_tts.training.batch_sizing.tuner import tune_batch_size
from lightning_tts.training.built_in_modules import make_module

CPU = torch.device("cpu")


def profiled_peak(work):
    """The allocator's own account, which shares nothing with our meter."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak


def parts(config, device=CPU):
    data = SpeechDataModule(config)
    module = make_module(config, data.symbols)
    step = module.micro_step._replace(device=device)
    return (
        module,
        data,
        MicroBatchFinder(step, data.corpus, module.configure_optimizers(), 1, print),
    )


def fit(module, data, steps=4):
    trainer = pl.Trainer(accelerator="cpu", max_steps=steps, barebones=True, limit_val_batches=0)
    trainer.fit(module, datamodule=data)
    return module.state_dict()


def live_tensors():
    gc.collect()
    return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())


@pytest.mark.parametrize("recipe", ["ljspeech", "an4"])
def test_the_search_leaves_nothing_behind(tones, recipe, monkeypatch):
    config = tiny_config(recipe, tones, "model.use_dropout=true", "data.max_duration=20")
    module, data, search = parts(config)
    budget = search.resident.total_bytes + 3 * search.peak(
        search.trials.largest[:1], recompute=False
    )
    assert search.trials.shortest and search.row_cost  # The trials keep their examples.
    generator, tensors = torch.get_rng_state(), live_tensors()
    limits = search.find(budget)
    assert live_tensors() == tensors and torch.equal(generator, torch.get_rng_state())
    module.batcher, module.budget_bytes = MicroBatcher(limits), budget
    after_search = fit(module, data)
    assert module.last_update["micro_batches"] > 1

    by_hand, data, again = parts(config)
    by_hand.batcher, by_hand.budget_bytes = MicroBatcher(Limits(**vars(limits))), budget
    torch.testing.assert_close(after_search, fit(by_hand, data), rtol=0, atol=0)
    monkeypatch.setattr(limit_search, "peak_bytes", None)  # The second search is from the cache.
    assert again.find(budget) == limits


@pytest.mark.parametrize(("start", "expected"), [(9, [9]), (16, [16, 8, 12, 10, 11])])
def test_lightning_tries_the_predicted_size_first_and_bisects_only_if_it_fails(start, expected):
    tried = []

    def step(size):
        tried.append(size)
        if size > 10:
            raise torch.OutOfMemoryError

    assert (tune_batch_size(step, CPU, start), tried) == (min(start, 10), expected)


def test_under_a_users_trainer_the_limit_holds_and_is_the_tuners_answer(
    tones, tmp_path, monkeypatch
):
    config, real = (
        load_config("an4", ["small"], [f"data.root={tones}", "memory.limit=40MB"]),
        Tuner.scale_batch_size,
    )

    def limit_after(answer):
        monkeypatch.setenv("LIGHTNING_TTS_CACHE", str(tmp_path / str(answer)))
        module, data, search = parts(config)
        passes = []

        def spied(*arguments, **options):
            hook = module.model.head.weight.register_hook(passes.append)
            found = real(*arguments, **options)
            hook.remove()
            return answer or found

        monkeypatch.setattr(Tuner, "scale_batch_size", spied)
        fit(module, data, steps=1)
        assert passes and module.last_update["micro_batches"] > 1
        return module.batcher.limits.max_frames / search.row_cost

    assert limit_after(None) > limit_after(24) == pytest.approx(3)


def test_a_memory_error_that_no_prediction_foresaw_steers_the_tuner(tones):
    module, _, search = parts(load_config("an4", ["small"], [f"data.root={tones}"]))

    def fail_above_six_rows(layer, inputs):
        if len(inputs[0]) > 6:
            raise RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED")

    module.model.subsampling.register_forward_pre_hook(fail_above_six_rows)
    assert int(search.find(900 * MB).max_frames / search.row_cost) == 6


@pytest.mark.parametrize(
    ("recipe", "limit"), [("ljspeech", "50MB"), ("an4", "40MB"), ("an4", "27MB")]
)
def test_a_micro_batch_at_the_limit_keeps_it_and_uses_most_of_it(tones, recipe, limit):
    config = load_config(recipe, ["small"], [f"data.root={tones}", "data.max_duration=99"])
    *_, search = parts(config)
    budget = parse_memory(limit, 0)
    limits, room = search.find(budget), budget - search.resident.total_bytes
    search.step.clear_gradients()
    for recompute in (False, True):
        for example in (worst := search.trials.largest[0], search.trials.shortest):
            alone = replace(limits, **{"max_frames" if recompute else "max_recomputed_frames": 0})
            micro_batch, _ = alone.split([example] * 500)[0]
            peak = profiled_peak(lambda: search.step.backpropagate(micro_batch, recompute))  # noqa: B023
            assert peak <= room
            assert recompute or example is not worst or peak > 0.55 * room


def test_short_clips_are_not_recomputed_just_because_the_longest_must_be(tones):
    *_, search = parts(load_config("an4", ["small"], [f"data.root={tones}"]))
    room = search.peak(search.trials.largest[:1], recompute=False)
    limits = search.find(int(search.resident.total_bytes + room))  # of which only a part is used
    examples = search.trials.largest[0], search.trials.shortest
    longest, short = (limits.split([x] * 9)[0] for x in examples)
    assert longest[1] and not short[1]
    search.step.clear_gradients()
    assert profiled_peak(lambda: search.step.backpropagate(*short)) <= room


def test_when_one_utterance_cannot_fit_the_advice_does(tones):
    _, data, search = parts(load_config("an4", ["small"], [f"data.root={tones}"]))
    with pytest.raises(
        UserError, match=max(data.corpus.utterances, key=lambda u: u.duration).id
    ) as caught:
        search.find(search.resident.total_bytes + MB // 2)
    advice = str(caught.value).partition("memory.limit=")[2].partition(",")[0]
    assert search.find(parse_memory(advice, 0)).max_recomputed_frames > 0


def test_plan_counts_a_cards_context(tones):
    arguments = (
        "plan",
        "an4",
        "--config=small",
        f"data.root={tones}",
        "memory.offload=false",
        "--json",
        "--card",
    )
    fits, too_small = invoke(*arguments, "460MB"), invoke(*arguments, "430MB")
    report = json.loads(fits.stdout)
    assert (
        report["resident_bytes"] < report["peak_bytes"] <= 36 * MB and report["micro_batches"] > 1
    )
    assert (too_small.exit_code, json.loads(too_small.stdout)["fits"]) == (2, False)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["ljspeech", "csj"])
def test_a_full_model_keeps_a_small_limit_on_a_gpu(tones, recipe, without_arithmetic):
    config = load_config(recipe, [], [f"data.root={tones}"])
    _, _, search = parts(config, torch.device("cuda:0"))
    limits = search.find(600 * MB)
    rows = int(limits.max_recomputed_frames / search.row_cost)
    assert (
        search.resident.total_bytes + search.peak(search.trials.worst_rows(min(rows, 64)), True)
        <= 600 * MB
    )
