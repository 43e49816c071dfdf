"""Which training aids bring clear speech soonest: short runs of the small voice, judged by Whisper.

    python scripts/make_ljspeech_corpus.py TEXT_FOLDER data/piper
    python benchmarks/voice_aids.py data/piper [VARIANT ...]

Prints a row of a table for each variant.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from intelligibility import error_percentages

STEPS = 700
JUDGED_SENTENCES = 24
# Spelled out, so that the table keeps its meaning if the preset changes.
BASE = (
    "data.max_duration=32 optim.method=muon optim.learning_rate=3e-3 optim.weight_decay=0.1 "
    "model.guide_weight=0.2 model.reduction_factor=5 model.ssim_weight=0 "
    f"model.differential_weight=0 optim.decay_steps={STEPS} trainer.max_steps={STEPS}"
)
VARIANTS = {
    "base": "",
    "base-seed-1": "seed=1",
    "adamw": "optim.method=adamw optim.learning_rate=2e-3 optim.weight_decay=0.01 "
    "optim.decay_steps=1050 trainer.max_steps=1050",  # as many updates as fit in the same time
    "no-guide": "model.guide_weight=0",
    "strong-guide": "model.guide_weight=1",
    "ddc": "--config ddc",
    "ssim": "model.ssim_weight=0.5",
    "differential": "model.differential_weight=0.5",
    "schedule": "model.reduction_factor=7 model.reduction_schedule=250:5,500:3",
}


def measure(name: str, corpus: Path, run: Path) -> str:
    command = [sys.executable, "-m", "lightning_tts", "train", "ljspeech", "--config", "small"]
    places = [f"data.root={corpus / 'train'}", f"data.dev={corpus / 'dev'}", f"run.dir={run}"]
    settings = f"{BASE} trainer.validate_every_n_steps={STEPS // 2} {VARIANTS[name]}".split()
    subprocess.run([*command, *places, *settings], check=True, stdout=sys.stderr)

    lines = list(map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines()))
    minutes = sum(line.get("step_time", 0) + line.get("loader_time", 0) for line in lines) / 60
    alignments = " / ".join(f"{line['alignment']:.2f}" for line in lines if line["split"] == "dev")
    rows = (corpus / "dev" / "metadata.csv").read_text("utf-8").splitlines()[:JUDGED_SENTENCES]
    wer, cer = error_percentages(run, [row.split("|")[-1] for row in rows])
    return f"| {name} | {minutes:.1f} | {alignments} | {wer:.1f} | {cer:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("variants", nargs="*", help=f"of {', '.join(VARIANTS)}; by default all")
    parser.add_argument("--runs", type=Path, default=Path("runs/aids"))
    args = parser.parse_args()
    print("| Variant | Minutes | Alignment at each validation | WER % | CER % |")
    for name in args.variants or VARIANTS:
        print(measure(name, args.corpus, args.runs / name), flush=True)


if __name__ == "__main__":
    main()
