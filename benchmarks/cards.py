"""What each full-size recipe does on cards of 1 to 11 GB: the table of docs/memory.md.

    python benchmarks/cards.py

It asks the trainer's own finder, in fp32, on drawn lengths; no corpus is needed. On a CPU it
takes about 10 minutes.
"""

import numpy as np
from peer import LJSPEECH_SECONDS
from real_trainer import drawn_search

from lightning_tts import UserError
from lightning_tts.config import load_config
from lightning_tts.data.sampler import Sharding, make_sampler
from lightning_tts.memory.budget import CUDA_CONTEXT_BYTES
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.setup import configure_process

CARDS_GB = (1, 2, 4, 8, 11)
DRAW = np.random.default_rng(0)
CSJ_SECONDS = DRAW.gamma(2, 2.7, 20_000).clip(0.2, 18)
# Recipe, devices, durations, characters a second, symbols.
CASES = [
    ("ljspeech", 1, LJSPEECH_SECONDS, 18, 60),
    ("csj", 1, CSJ_SECONDS, 8, 3000),
    ("csj", 4, CSJ_SECONDS, 8, 3000),
    ("csj --config large", 4, CSJ_SECONDS, 8, 3000),
    ("an4", 1, DRAW.uniform(0.7, 6.4, 948), 10, 28),
]


def row(recipe: str, devices: int, durations: np.ndarray, pace: int, num_symbols: int) -> list[str]:
    name, *presets = recipe.split(" --config ")
    config = load_config(name, presets, ["trainer.precision=32"], sample=False)
    configure_process(config, 1)
    module = make_module(config, Symbols(["<blank>", *"ab", *map(str, range(num_symbols - 3))]))
    finder = drawn_search(module, durations, pace, devices)
    train, sharding = finder.trials.corpus.train, Sharding(0, devices)
    specs = (sharding.training_shard(x, train) for x in make_sampler(train, config).epoch(0))
    shards = [list(map(finder.trials.estimate, x.utterances, x.speeds)) for x in specs]
    cells = [f"`{recipe}` on {devices} cards" if devices > 1 else f"`{recipe}`"]
    for size in CARDS_GB:
        try:
            cuts = list(map(finder.find(size * 1024**3 - CUDA_CONTEXT_BYTES).split, shards))
        except UserError:
            cells.append("does not fit")
            continue
        recomputed = np.mean([any(recompute for _, recompute in cut) for cut in cuts])
        cells.append(
            f"{np.mean(list(map(len, cuts))):.1f}" + (f" ({recomputed:.0%})" if recomputed else "")
        )
    return cells


if __name__ == "__main__":
    print("| Recipe |", " | ".join(f"{size} GB" for size in CARDS_GB), "|")
    print("|---" * (len(CARDS_GB) + 1) + "|")
    for case in CASES:
        print("|", " | ".join(row(*case)), "|", flush=True)
