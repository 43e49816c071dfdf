"""The full-size recipes on simulated cards, with no `memory.limit` and no other advice.

    python tests/simulated_gpu --cards 1024:7.5,1024:7.5,1024:7.5,1024:7.5 \\
        python benchmarks/gpu_cases.py [--an4 CORPUS] [CASE]...

Those cards are only counted, and each case gives its ranks their own. All cases but `deepspeech2`
skip the arithmetic, so they show that the memory suffices and not what is learned.
"""

import argparse
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import simulated_gpu
import soundfile
import torch
import warm_python
from simulated_gpu import mishaps

from lightning_tts.cli import main
from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.launch import supervisor
from lightning_tts.runs.folder import RunFolder

STEPS = 3
RATE_HZ, TALK_SECONDS = 16_000, 3600


def train(folder: Path, cards: str, *arguments: str, is_dry: bool = True, **more: str) -> RunFolder:
    run = RunFolder(tempfile.mkdtemp(dir=folder))
    variables = {simulated_gpu.CARDS_VARIABLE: cards, simulated_gpu.DRY_VARIABLE: "1" * is_dry}
    settings = f"run.dir={run.path}", f"trainer.max_steps={STEPS}", "trainer.limit_val_batches=1"
    with mock.patch.dict(os.environ, variables | more):
        status = main(["train", *arguments, *settings], standalone_mode=False)
    if status or len(updates(run)) != STEPS or any(line.get("skipped") for line in updates(run)):
        raise SystemExit(f"It did not train: {arguments} on {cards}")
    return run


def updates(run: RunFolder) -> list[dict]:
    return [line for line in run.metrics.read() if line["split"] == "train"]


def summary(run: RunFolder) -> str:
    kinds = [event["event"] for event in run.events.read()]
    return (
        f"micro-batches {', '.join(str(line['micro_batches']) for line in updates(run))}; "
        f"{kinds.count('oom')} memory errors; {kinds.count('restart')} restarts"
    )


def tacotron2(folder: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    # Not at the top: it starts CUDA, and a rank imports this file before it is given its cards.
    from real_trainer import noise_corpus

    root = noise_corpus(folder / "clips", "ljspeech", [10.0] * 22)
    for megabytes, capability in [(2048, 7.5), (8192, 8.6)]:
        half_taken = mishaps.plan(folder / "mishap", after_updates=1, taken_mb=megabytes // 2)
        settings = f"data.root={root}", "data.dev_max_utterances=1"
        run = train(folder, f"{megabytes}:{capability}", "ljspeech", *settings, **half_taken)
        yield f"Tacotron2 on {megabytes // 1024} GB, half taken after an update", summary(run)


def deepspeech2(folder: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    settings = "an4", "--config=deepspeech2", "--config=exact", f"data.root={args.an4}"
    on_card = train(folder, "1024:7.5", *settings, is_dry=False)
    on_cpu = train(folder, "", *settings, "trainer.accelerator=cpu")
    pairs = zip(updates(on_card), updates(on_cpu), strict=True)
    difference = max(abs(a["loss"] / b["loss"] - 1) for a, b in pairs)
    yield "DeepSpeech2 on 1 GB", f"{summary(on_card)}; the CPU's losses to {difference:.0e}"


def write_talk(root: Path, talk: str) -> None:
    """An hour of noise in CSJ's layout, with texts drawn from 3,000 characters."""
    draw, rows, start = random.Random(talk), [], 0.5
    shift_jis = (bytes([a, b]) for a in range(0x89, 0x99) for b in range(0x40, 0xFD) if b != 0x7F)
    characters = [x for code in shift_jis if (x := code.decode("cp932", "ignore")) > "\u4e00"]
    while (end := start + min(max(draw.gammavariate(2, 2.7), 0.5), 18)) < TALK_SECONDS:
        drawn = draw.choices(characters, k=round(3 * (end - start)))
        text = "".join(kanji + draw.choice("のはをにがでと") for kanji in drawn)
        unit = f"{len(rows) + 1:04d} {start:09.3f}-{end:09.3f} L:-001-001"
        rows.append(f"{len(rows) + 1}\t\t{talk}\t{unit}\t\t{text}\t\t\t\tア\t\t名詞\n")
        start = end + 0.6
    audio, sdb = root / f"WAV/noncore/{talk}.wav", root / f"MORPH/SDB/noncore/{talk}.sdb"
    for path in (audio, sdb):
        path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(-3000, 3000, RATE_HZ, dtype=np.int16)
    soundfile.write(audio, np.tile(noise, TALK_SECONDS), RATE_HZ)
    sdb.write_text("".join(rows), encoding="cp932")


def csj(folder: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    for number in range(3):
        write_talk(folder / "talks", f"A01F900{number}")
    settings = "csj", "--devices=4", f"data.root={folder / 'talks'}", "data.dev_max_utterances=8"
    cases = {
        "four cards of 11 GB": ",".join(["11264:7.5"] * 4),
        "11, 8, 4 and 2 GB of three generations": "11264:7.5,8192:8.6,4096:7.5:GTX 1650,2048:8.9",
    }
    for title, cards in cases.items():
        yield f"CSJ on {title}", summary(train(folder, cards, *settings))


CASES = {case.__name__: case for case in (tacotron2, deepspeech2, csj)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--an4", type=Path, default=SAMPLE_DIR / "an4", help="(the sample)")
    arguments, results = parser.parse_args(), []
    torch.cuda.init()  # The supervisor is this process, which keeps the cards that it has now.
    supervisor.subprocess = warm_python.subprocess_stand_in("forkserver")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or CASES:
            results += CASES[name](Path(scratch), arguments)
    print("\n| Case | Result |\n|---|---|")
    for title, result in results:
        print(f"| {title} | {result} |")
