"""What `--config reproducible` and dropout cost, in CPU time for an update on one thread.

python benchmarks/reproducible.py [--rounds 2]
"""

import argparse
import time
from itertools import count

import numpy as np
import torch
from real_trainer import CHARACTERS_PER_SECOND, drawn_search

from lightning_tts import load_config
from lightning_tts.data.sampler import Sharding, make_sampler, resolve_part_seconds
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.gradients import FixedPointSum, GradientSum
from lightning_tts.training.setup import configure_process

# The recipe, its corpus's longest utterance, and the clips of a middling update, in seconds.
MODELS = {"Conformer": ("csj", 18, [5.0] * 8), "Tacotron2": ("ljspeech", 10, [4.0] * 8)}
VARIANTS = {
    "No dropout": ["model.use_dropout=false"],
    "The default": [],
    "Reproducible": ["trainer.reproducible=true"],
    "Reproducible, in parts of 40 s": ["trainer.reproducible=true", "trainer.part_seconds=40"],
}


def timer(recipe: str, longest: float, clips: list[float], overrides: list[str]):
    config = load_config(recipe, [], ["augment.speeds=[1]", *overrides], sample=False)
    configure_process(config, 1)
    module = make_module(config, Symbols(["<blank>", *"ab", *map(str, range(100))]))
    search = drawn_search(module, [longest, *clips], CHARACTERS_PER_SECOND[recipe])
    train, step = search.trials.corpus.train, search.step
    sharding = Sharding(part_seconds=resolve_part_seconds(config, train))
    update = make_sampler(train[1:], config).epoch(0)[0]
    examples = search.trials.dataset[sharding.training_shard(update, train[1:])].examples
    one, seeds = torch.tensor(1 / 1000), count()
    total = (
        FixedPointSum(step, one, len(clips), 1) if sharding.part_seconds else GradientSum(step, one)
    )

    def seconds() -> float:
        began = time.process_time()
        MicroBatcher().run(examples, total.add, lambda: total.clear(next(seeds)))
        total.reduce()
        return time.process_time() - began

    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="the best counts")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print("| Model |", " | ".join(VARIANTS), "|\n|---" + "|---" * len(VARIANTS) + "|")
    for title, case in MODELS.items():
        timers = [timer(*case, overrides) for overrides in VARIANTS.values()]
        times = np.min([[seconds() for seconds in timers] for _ in range(rounds)], axis=0)
        print(f"| {title} |", " | ".join(f"{x:.2f} s" for x in times), "|", flush=True)
