"""What each full-size recipe does on cards of 1 to 11 GB: the table of docs/memory.md.

    python tests/simulated_gpu --cards 16384:7.5 --dry python benchmarks/cards.py

It asks the trainer's own finder, on drawn lengths; no corpus is needed. The allocator is capped at
what a run would claim of each smaller card, so a real card of 16 GB will do too.
"""

import gc

import numpy as np
from measure import DEVICE
from peer import LJSPEECH_SECONDS
from real_trainer import drawn_search

from lightning_tts import UserError
from lightning_tts.config import load_config
from lightning_tts.config.units import AUTO, MB
from lightning_tts.data.sampler import Sharding, make_sampler
from lightning_tts.devices import AUTOCAST_TYPES
from lightning_tts.memory.budget import CUDA_CONTEXT_BYTES, CUDA_HEADROOM, claim_memory
from lightning_tts.memory.failures import release_memory
from lightning_tts.memory.offload import is_offloaded
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.setup import configure_process

# By their gigabytes. Few cards of 4 GB or less have tensor cores.
PRECISIONS = {1: "32-true", 2: "32-true", 4: "32-true", 8: "16-mixed", 11: "16-mixed"}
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
    config = load_config(name, presets, [], sample=False)
    configure_process(config, 1)
    claim_memory(AUTO, DEVICE)
    module = make_module(config, Symbols(["<blank>", *"ab", *map(str, range(num_symbols - 3))]))
    finder = drawn_search(module, durations, pace, devices)
    train, sharding = finder.trials.corpus.train, Sharding(0, devices)
    specs = (sharding.training_shard(x, train) for x in make_sampler(train, config).epoch(0))
    shards = [list(map(finder.trials.estimate, x.utterances, x.speeds)) for x in specs]
    cells = []
    for size, precision in reversed(PRECISIONS.items()):  # What the finder gives up stays so.
        finder.step = finder.step._replace(autocast_type=AUTOCAST_TYPES.get(precision))
        limit_mb = int(CUDA_HEADROOM * (size * 1024 - CUDA_CONTEXT_BYTES / MB))
        try:
            cuts = list(map(finder.find(claim_memory(f"{limit_mb}MB", DEVICE)).split, shards))
        except UserError:
            cells.append("does not fit")
            continue
        recomputed = np.mean([any(recompute for _, recompute in cut) for cut in cuts])
        notes = f" ({recomputed:.0%})" * bool(recomputed) + ", offloaded" * is_offloaded(
            module.model
        )
        cells.append(f"{np.mean(list(map(len, cuts))):.1f}{notes}")
    return [f"`{recipe}` on {devices} cards" if devices > 1 else f"`{recipe}`", *reversed(cells)]


if __name__ == "__main__":
    print("| Recipe |", " | ".join(f"{size} GB, {x}" for size, x in PRECISIONS.items()), "|")
    print("|---" * (len(PRECISIONS) + 1) + "|")
    for case in CASES:
        gc.collect()  # The last model leaves the card.
        release_memory()
        print("|", " | ".join(row(*case)), "|", flush=True)
