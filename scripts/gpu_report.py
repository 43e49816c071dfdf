"""Checks this project on your GPU, and writes a report to send us.

    pip install -e ".[test]"
    python scripts/gpu_report.py [--voice CORPUS] [--recogniser CORPUS] [-o gpu-report.txt]

Without corpora it uses the bundled synthetic samples. The report holds the commands and their
output, with your corpora's paths and a few of their texts. Without a GPU it rehearses on the CPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch

from lightning_tts import train_recipe
from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.devices import choose_device, choose_precision
from lightning_tts.runs.folder import RunFolder

ROOT = Path(__file__).parents[1]
DEVICE = choose_device(None)
HAS_GPU = DEVICE.type == "cuda"
LIMIT_MB, STEPS, TOLERANCE = 1024, 3, 1e-3
FP16_STEPS = 12  # The first few may overflow while the scaler finds its scale.
BALLAST_VARIABLE = "GPU_REPORT_BALLAST"


def train_with_ballast() -> None:
    """After the first update, a tensor takes most of the room that the finder has counted on."""
    import pytorch_lightning as pl

    class Ballast(pl.Callback):
        def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_) -> None:
            if trainer.global_step == 1:
                torch.cuda.empty_cache()
                room = module.budget_bytes - torch.cuda.memory_allocated(module.device)
                size = int(0.7 * room) if HAS_GPU else 1
                self.held = torch.empty(size, dtype=torch.uint8, device=module.device)

    train_recipe("ljspeech", callbacks=[Ballast()])


def size_mb(process: psutil.Process) -> float:
    """The largest of its children, as the driver sees them, or on a CPU the system. Else 0."""
    with suppress(psutil.Error):
        children = process.children(recursive=True)
        if not HAS_GPU:
            return max((x.memory_info().rss / 2**20 for x in children), default=0)
        if not shutil.which("nvidia-smi"):
            return 0
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        listing = subprocess.run(["nvidia-smi", *query], capture_output=True, errors="replace")
        sizes = dict(row.split(", ") for row in listing.stdout.splitlines() if ", " in row)
        found = (sizes.get(str(x.pid), "") for x in children)  # Windows gives [N/A].
        return max((int(size) for size in found if size.isdecimal()), default=0)
    return 0


class Checks:
    def __init__(self, folder: Path, corpora: dict[str, Path]) -> None:
        self.folder, self.corpora = folder, corpora
        self.transcript: list[str] = []
        self.largest_mb = 0.0  # of the last command

    def run(self, *arguments: object, **variables: str) -> None:
        command, self.largest_mb = [sys.executable, *map(str, arguments)], 0
        with tempfile.TemporaryFile() as output:
            env = os.environ | variables | {"PYTHONIOENCODING": "utf-8"}
            process = psutil.Popen(command, stdout=output, stderr=output, cwd=ROOT, env=env)
            while process.poll() is None:
                self.largest_mb = max(self.largest_mb, size_mb(process))
                time.sleep(0.3)
            output.seek(0)
            self.transcript += [f"\n$ {' '.join(command)}", output.read().decode(errors="replace")]
        if process.returncode:
            raise RuntimeError(f"exit status {process.returncode}")

    def train(self, recipe: str, *settings: str, ballast: bool = False) -> RunFolder:
        run = RunFolder(self.folder / str(len(self.transcript)))
        program = [__file__] if ballast else ["-m", "lightning_tts", "train", recipe]
        common = [
            f"data.root={self.corpora[recipe]}",
            f"run.dir={run.path}",
            "optim.warmup_steps=0",
        ]
        common += [f"trainer.max_steps={STEPS}", "data.dev_max_utterances=2"]
        if not HAS_GPU:
            common += ["--config=small", "data.max_duration=4"]
        self.run(*program, *common, *settings, **{BALLAST_VARIABLE: "1"} if ballast else {})
        return run

    def losses(self, run: RunFolder) -> list[float]:
        lines = [line for line in run.metrics.read() if line["split"] == "train"]
        if any(line.get("skipped") for line in lines):
            raise RuntimeError("an update was skipped")
        if all(line.get("overflow") for line in lines):
            raise RuntimeError("every update overflowed in fp16, and was dropped")
        return [line["loss"] for line in lines]

    def precision(self, recipe: str, name: str) -> str:
        steps = f"trainer.max_steps={FP16_STEPS if name == '16' else STEPS}"
        losses = self.losses(self.train(recipe, f"trainer.precision={name}", steps))
        return f"losses {' '.join(f'{x:.4f}' for x in losses)}"

    def compared(self, *settings: str, ballast: bool = False) -> tuple[RunFolder, str]:
        """An `exact` run against the one with no limit."""
        run = self.train("ljspeech", "--config=exact", *settings, ballast=ballast)
        if not settings:
            self.reference = self.losses(run)
        pairs = zip(self.losses(run), self.reference, strict=True)
        if (difference := max(abs(a / b - 1) for a, b in pairs)) > TOLERANCE:
            raise RuntimeError(f"the losses differ by {difference:.1e}")
        return run, f"losses equal to {difference:.1e}"

    def limit(self) -> str:
        self.compared()
        _, verdict = self.compared(f"memory.limit={LIMIT_MB}MB")
        size = f"{self.largest_mb:.0f}MB" if self.largest_mb else "a size that could not be read"
        return f"{verdict}; the process took {size}, for a limit of {LIMIT_MB}MB"

    def retry(self) -> str:
        run, verdict = self.compared(f"memory.limit={LIMIT_MB}MB", ballast=True)
        count = sum(event["event"] == "oom" for event in run.events.read())
        if HAS_GPU and not count:
            raise RuntimeError("memory never ran out. It takes a --voice of 4 minutes or more")
        return f"{verdict}, after {count} memory errors"

    def all(self) -> dict[str, Callable[[], str | None]]:
        checks = {
            "doctor": partial(self.run, "-m", "lightning_tts", "doctor"),
            "GPU tests": partial(self.run, "-m", "pytest", "-q", "-n0", "-m", "gpu"),
            "The memory limit": self.limit,
            "A real memory error": self.retry,
        }
        has_bf16 = not HAS_GPU or choose_precision("auto", DEVICE) == "bf16-mixed"
        for recipe in self.corpora:
            for name in ["bf16"] * has_bf16 + ["16"]:
                checks[f"{recipe} in {name}"] = partial(self.precision, recipe, name)
        return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", type=Path, default=SAMPLE_DIR / "ljspeech")
    parser.add_argument("--recogniser", type=Path, default=SAMPLE_DIR / "an4")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.txt"))
    args = parser.parse_args()
    lines = [torch.cuda.get_device_name(DEVICE) if HAS_GPU else "No GPU: a rehearsal on the CPU"]
    print(lines[0])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        corpora = {"ljspeech": args.voice.resolve(), "an4": args.recogniser.resolve()}
        checks, has_failed = Checks(Path(folder), corpora), False
        for title, check in checks.all().items():
            began = time.monotonic()
            try:
                verdict = f"ok. {check() or ''}"
            except Exception as error:  # The other checks go on.
                verdict, has_failed = f"FAILED: {error}", True
            lines.append(f"{title} ({time.monotonic() - began:.0f} s): {verdict}")
            print(lines[-1], flush=True)
            args.output.write_text("\n".join([*lines, *checks.transcript]), encoding="utf-8")
    print(f"Wrote {args.output}.")
    sys.exit(has_failed)


if __name__ == "__main__":
    train_with_ballast() if BALLAST_VARIABLE in os.environ else main()
