"""Fine-tuning wav2vec2-base against plain transformers: the least memory, and speed within a limit.

    python benchmarks/wav2vec2.py [--rounds 3]

Both sides freeze the front end and train all else, in fp32 with fused AdamW. The peer gets our
dropout settings, which let it use the attention kernel that stores no weights. It is the model and
the accumulation loop of transformers' Trainer, without the Trainer's own overhead.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from measure import DEVICE, paired_seconds, peak_mb
from real_trainer import drawn_search

from lightning_tts import load_config
from lightning_tts.config.pretrained import describe_model
from lightning_tts.config.units import MB
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.module import SpeechModule
from lightning_tts.training.setup import configure_process

NAME, RATE_HZ, LONGEST_SECONDS, LETTERS_A_SECOND = "facebook/wav2vec2-base-960h", 16_000, 15, 14
UPDATE_SECONDS = (2.0, 2.4, 2.7, 3.0, 3.4)  # like AN4's, after grouping by length


def ours(*presets: str) -> SpeechModule:
    settings = [
        "model.frozen_layers=0",
        "augment.speeds=[1]",
        "data.max_duration=15",
        "data.root=.",
    ]
    config = load_config("an4", ["wav2vec2", *presets], settings)
    configure_process(config, 1)
    return make_module(config, Symbols(describe_model(Path(NAME)).symbols)).to(DEVICE).train()


def peer() -> torch.nn.Module:
    rates = ("attention_dropout", "activation_dropout", "feat_proj_dropout", "final_dropout")
    off = dict.fromkeys((*rates, "layerdrop", "mask_time_prob"), 0.0)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(NAME, **off).to(DEVICE).train()
    model.freeze_feature_encoder()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
    return model


def peer_backward(model: torch.nn.Module, seconds: float) -> None:
    wave = torch.randn(1, int(seconds * RATE_HZ), device=DEVICE)
    labels = 5 + torch.arange(int(LETTERS_A_SECOND * seconds), device=DEVICE)[None] % 20
    model(wave, labels=labels).loss.backward()


def resident_mb(model: torch.nn.Module) -> float:
    return sum(x.nbytes * (4 if x.requires_grad else 1) for x in model.parameters()) / MB


def least_memory(title: str, module: SpeechModule, limit_mb: int) -> None:
    search = drawn_search(module, [LONGEST_SECONDS], LETTERS_A_SECOND)
    search.find(limit_mb * MB)  # raises if the trainer would refuse this limit
    search.step.clear_gradients()
    work = partial(search.step.backpropagate, search.trials.worst_rows(1), True)
    peak = resident_mb(module) + peak_mb(work) * 1e6 / MB
    print(f"Ours, {title}: peaks at {peak:.0f}MB, and trains with a limit of {limit_mb}MB")


def update(model: torch.nn.Module, backward: partial) -> partial:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-7, fused=True)

    def run() -> None:
        backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    return partial(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    least_memory("adapters alone", ours("lora"), 600)
    module, model = ours(), peer()
    least_memory("all trained", module, 1600)
    peak = resident_mb(model) + peak_mb(partial(peer_backward, model, LONGEST_SECONDS)) * 1e6 / MB
    print(f"The peer, checkpointed, in batches of one: peaks at {peak:.0f}MB", flush=True)

    # The peer's settings are those for its longest clip, and ours follow each update's lengths.
    search = drawn_search(module, [LONGEST_SECONDS, *UPDATE_SECONDS], LETTERS_A_SECOND)
    batcher = MicroBatcher(search.find(int(np.ceil(peak)) * MB))
    examples = list(map(search.trials.up_to, UPDATE_SECONDS))
    works = [
        update(model, partial(lambda: [peer_backward(model, x) for x in UPDATE_SECONDS])),
        update(module, partial(batcher.run, examples, search.step.backpropagate)),
    ]
    theirs, own = paired_seconds(works, rounds)
    print(f"An update within {peak:.0f}MB: {theirs:.2f} s, ours {own:.2f} s, {theirs / own:.2f}x")


if __name__ == "__main__":
    main()
