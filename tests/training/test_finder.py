import gc
import json
from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch
from support import invoke, tiny_config

from lightning_tts.config import load_config
from lightning_tts.config.units import MB, parse_memory
from lightning_tts.errors import UserError
from lightning_tts.memory.governor import Governor, Limits
from lightning_tts.training import SpeechDataModule
from lightning_tts.training import finder as finder_module
from lightning_tts.training.finder import Finder
from lightning_tts.training.setup import make_module
from lightning_tts.training.tuner import run_lightning_finder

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
    module = make_module(config, data.symbols, device)
    return module, data, Finder(module, data.corpus, 1)


def fit(module, data, **options):
    trainer = pl.Trainer(
        accelerator="cpu", max_steps=4, barebones=True, limit_val_batches=0, **options
    )
    trainer.fit(module, datamodule=data)
    return module.state_dict()


def live_tensors():
    gc.collect()
    return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())


@pytest.mark.parametrize("recipe", ["ljspeech", "an4"])
def test_case_3_the_search_leaves_nothing_behind(tones, recipe, monkeypatch):
    config = tiny_config(recipe, tones, "model.use_dropout=true", "data.max_duration=20")
    module, data, finder = parts(config)
    budget = finder.resident_bytes + 3 * finder.peak(1, finder.worst, recompute=False)
    generator, tensors = torch.get_rng_state(), live_tensors()
    limits = finder.find(budget)
    assert live_tensors() == tensors and torch.equal(generator, torch.get_rng_state())
    module.governor = Governor(limits)
    after_search = fit(module, data)
    assert module.last_update["micro_batches"] > 1

    by_hand, data, again = parts(config)
    by_hand.governor = Governor(Limits(**vars(limits)))
    torch.testing.assert_close(after_search, fit(by_hand, data), rtol=0, atol=0)
    monkeypatch.setattr(finder_module, "peak_bytes", None)  # The second search is from the cache.
    assert again.find(budget) == limits


@pytest.mark.parametrize(("start", "expected"), [(9, [9]), (16, [16, 8, 12, 10, 11])])
def test_lightning_tries_the_predicted_size_first_and_bisects_only_if_it_fails(start, expected):
    tried = []
    run_lightning_finder(lambda rows: tried.append(rows) or rows <= 10, start)
    assert tried == expected


@pytest.mark.parametrize(
    ("recipe", "limit"), [("ljspeech", "50MB"), ("an4", "40MB"), ("an4", "27MB")]
)
def test_a_micro_batch_at_the_limit_keeps_it_and_uses_most_of_it(tones, recipe, limit):
    config = load_config(recipe, ["small"], [f"data.root={tones}", "data.max_duration=99"])
    module, _, finder = parts(config)
    budget = parse_memory(limit, 0)
    limits, room = finder.find(budget), budget - finder.resident_bytes
    module.clear_gradients()
    for recompute in (False, True):
        for shape in (finder.worst, finder.worst._replace(num_frames=30, num_tokens=2)):
            alone = replace(limits, plain=0) if recompute else replace(limits, recomputed=0)
            piece, _ = alone.cut([finder.example(shape)] * 500)[0]
            peak = profiled_peak(lambda: module.backpropagate(piece, recompute))  # noqa: B023
            assert peak <= room
            assert recompute or shape != finder.worst or peak > 0.55 * room


def test_when_one_utterance_cannot_fit_the_advice_does(tones):
    _, data, finder = parts(load_config("an4", ["small"], [f"data.root={tones}"]))
    with pytest.raises(
        UserError, match=max(data.corpus.utterances, key=lambda u: u.duration).id
    ) as caught:
        finder.find(finder.resident_bytes + MB // 2)
    advice = str(caught.value).partition("memory.limit=")[2].partition(",")[0]
    assert finder.find(parse_memory(advice, 0)).recomputed > 0


def test_plan_counts_a_cards_context(tones):
    arguments = "plan", "an4", "--config=small", f"data.root={tones}", "--json", "--card"
    fits, too_small = invoke(*arguments, "460MB"), invoke(*arguments, "430MB")
    report = json.loads(fits.stdout)
    assert (
        report["resident_bytes"] < report["peak_bytes"] <= 36 * MB and report["micro_batches"] > 1
    )
    assert (too_small.exit_code, json.loads(too_small.stdout)["fits"]) == (2, False)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["ljspeech", "csj"])
def test_a_full_model_keeps_a_small_limit_on_a_gpu(tones, recipe):
    config = load_config(recipe, [], [f"data.root={tones}"])
    _, _, finder = parts(config, torch.device("cuda:0"))
    limits = finder.find(600 * MB)
    rows = int(limits.recomputed / limits.cost([finder.worst]))
    assert finder.resident_bytes + finder.peak(min(rows, 64), finder.worst, True) <= 600 * MB
