"""What `models/cpu_matmul.py` gains on this CPU: training steps with it, and with torch's own.

python benchmarks/cpu_matmul.py
"""

from unittest import mock

import torch
from contestants import ours, random_batch, step
from measure import Work, paired_seconds

from lightning_tts.models import cpu_matmul

STEPS = {
    "Tacotron2 step, 16 x 400 x 75": ("ljspeech", 16, 400, 75),
    "Conformer step, 10 x 10 s": ("csj", 10, 1000, 40),
}


def without(work: Work, **replaced: object) -> Work:
    return mock.patch.multiple(cpu_matmul, **replaced)(work)


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(f"oneDNN's operators are used here: {cpu_matmul.PREFERS_ONEDNN}\n")
    print("| Work | Plain torch | With narrow panels | With oneDNN too |\n|---|---|---|---|")
    for title, (recipe, rows, frames, tokens) in STEPS.items():
        work = step(ours(recipe), random_batch([frames] * rows, [tokens] * rows))
        panels = without(work, PREFERS_ONEDNN=False)
        times = paired_seconds([without(panels, _MIN_PANELLED_WEIGHTS=2**62), panels, work], 3)
        print(f"| {title} |", " | ".join(f"{x:.2f} s" for x in times), "|", flush=True)
