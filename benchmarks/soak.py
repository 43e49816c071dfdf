"""Puts seeded faults through a reproducible run on AN4, which must end with a calm run's weights.

    python benchmarks/soak.py PATH_TO_AN4 [--faults 1000] [--seed 0] [--cold] [KEY=VALUE]...

Memory errors, and kills in validation, are injected inside the ranks. All else comes from outside,
at a random moment or while a file is being written. After a stop, the device count changes.
As in the tests, processes are forked from one that has imported torch, unless --cold is given,
which takes four times as long. It needs Linux.
"""

import argparse
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from lightning_tts.runs.folder import RunFolder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from warm_python import WarmPython

# Of 100 faults. Those that cost a restart are rarer, but each kind comes at least once.
INJECTED = {"oom-forward": 29, "oom-backward": 34, "oom-validation": 16, "kill-validation": 1}
FROM_OUTSIDE = {
    "corpus away briefly": 7,
    "disk full": 6,
    "kill": 1,
    "kill while saving": 1,
    "kill while exporting": 1,
    "kill the supervisor": 0.6,
    "freeze": 0.6,
    "stop": 0.6,
    "output closed": 0.8,
    "damaged checkpoint": 0.8,
    "corpus away for long": 0.6,
}
STEPS, VALIDATE_EVERY = 1500, 5  # as many steps as `--config small` takes
SETTINGS = [
    "--config=reproducible",
    "data.dev_max_utterances=13",
    "checkpoint.every_n_steps=2",
    f"trainer.validate_every_n_steps={VALIDATE_EVERY}",
]
OUTAGE_SECONDS = 4
HANG_SECONDS = 240


class Soak:
    def __init__(
        self, corpus: Path, folder: Path, settings: list[str], is_cold: bool, injected: str = ""
    ) -> None:
        self.is_cold = is_cold
        self.run = RunFolder(folder / "run")
        self.corpus = shutil.copytree(corpus, folder / "corpus")
        self.log = folder / "log"
        self.env = os.environ | {"LIGHTNING_TTS_FAULTS": injected}
        self.settings = [
            "--config=small",
            *settings,
            f"data.root={self.corpus}",
            f"run.dir={self.run.path}",
            "supervisor.stall_seconds=10",
            "supervisor.max_restarts=20",
            f"supervisor.outage_seconds={OUTAGE_SECONDS}",
        ]

    def launch(self, devices: int) -> None:
        """Its output passes through `cat`, as through a terminal that can be closed."""
        command = [sys.executable, "-m", "lightning_tts", "train", "an4", f"--devices={devices}"]
        with self.log.open("ab") as log:
            self.terminal = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log)
        command += self.settings
        if self.is_cold:
            output = self.terminal.stdin
            self.process = subprocess.Popen(command, env=self.env, stdout=output, stderr=output)
        else:
            self.process = WarmPython(command, self.env, output=f"/proc/{self.terminal.pid}/fd/0")

    def lines(self, split: str) -> list[dict]:
        return [line for line in self.run.metrics.read() if line["split"] == split]

    def step(self) -> int:
        return max((line["step"] for line in self.run.metrics.read(2000)), default=0)

    def wait_for(self, condition: Callable[[], object], poll_seconds: float = 0.02) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                sys.exit(f"FAILED: the run hung or ended early. See {self.log}")
            time.sleep(poll_seconds)

    def wait_for_event(self, name: str) -> None:
        since = time.time()
        self.wait_for(
            lambda: any(
                e["event"] == name and e["time"] >= since - 0.05 for e in self.run.events.read(5000)
            )
        )

    def wait_for_steps(self, count: int) -> None:
        """Steps that running ranks make from now on, whatever a restart has yet to take back."""
        for _ in range(count):
            before = self.step()
            self.wait_for(lambda: self.step() != before)  # noqa: B023

    def expect_exit(self, status: int) -> None:
        if (found := self.process.wait(HANG_SECONDS)) != status:
            sys.exit(f"FAILED: exit status {found}, not {status}. See {self.log}")

    def ranks(self) -> list[psutil.Process]:
        return sorted(psutil.Process(self.process.pid).children(), key=psutil.Process.create_time)

    def inject(self, kind: str, rng: random.Random) -> None:
        if kind.startswith("corpus away"):
            has_ended = self._take_corpus_away(is_brief=kind.endswith("briefly"))
        elif kind == "disk full":
            has_ended = self._fill_disk()
        elif kind in ("kill", "freeze") or kind.startswith("kill while"):
            has_ended = self._hit_a_rank(kind, rng)
        else:
            has_ended = self._end_launch(kind, rng)
        if has_ended:
            self.launch(rng.choice([1, 1, 1, 2, 2, 3]))

    def _take_corpus_away(self, is_brief: bool) -> bool:
        away = self.corpus.rename(self.corpus.with_name("away"))
        self.wait_for_event("outage") if is_brief else self.expect_exit(1)
        away.rename(self.corpus)
        return not is_brief

    def _fill_disk(self) -> bool:
        """The logs still fit, so that they can be compared; no checkpoint does."""
        room = max(
            path.stat().st_size
            for path in self.run.path.rglob("*")
            if "events" in path.name or path.suffix == ".jsonl"
        )
        first = self.ranks()[0]
        with suppress(psutil.NoSuchProcess):
            first.rlimit(psutil.RLIMIT_FSIZE, (room + 100_000, psutil.RLIM_INFINITY))
            self.wait_for_event("checkpoint")
            first.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        return False

    def _hit_a_rank(self, kind: str, rng: random.Random) -> bool:
        choice = rng.random()
        if kind.startswith("kill while"):
            folder = self.run.checkpoints.folder if kind.endswith("saving") else self.run.model
            self.wait_for(lambda: any(folder.glob("*.partial")), 0.0005)
            choice = 0
        ranks = self.ranks()
        victim = ranks[int(choice * len(ranks))]
        victim.suspend() if kind == "freeze" else victim.kill()
        self.wait_for(lambda: not any(rank.is_running() for rank in ranks))
        self.wait_for_event("limit")
        return False

    def _end_launch(self, kind: str, rng: random.Random) -> bool:
        if kind == "kill the supervisor":
            self.process.kill()
            self.expect_exit(-signal.SIGKILL)
            return True
        if kind == "output closed":
            self.terminal.kill()
            self.wait_for_steps(3)
        self.process.send_signal(signal.SIGHUP if kind == "output closed" else signal.SIGTERM)
        self.expect_exit(130)
        # A rank may meet an injected kill on its way to the stop, and then cannot save.
        if self.run.events.read(5000)[-1]["event"] == "crash":
            self.launch(1)
            self.wait_for_steps(2)
            return self._end_launch(kind, rng)
        if self.run.checkpoints.steps()[-1] != self.step():
            sys.exit(f"FAILED: a stop did not save. See {self.log}")
        if kind == "damaged checkpoint":
            newest = self.run.checkpoints.path(self.step())
            content = bytearray(newest.read_bytes())
            start = rng.randrange(len(content) // 4, len(content) // 2)
            content[start : start + 999] = rng.randbytes(999)
            newest.write_bytes(content)
        return True


def schedule(
    count: int, last_step: int, validate_every: int, rng: random.Random
) -> list[tuple[int, str]]:
    """The step and kind of each fault, spread evenly."""
    weights = INJECTED | FROM_OUTSIDE
    kinds = [*weights, *rng.choices(list(weights), list(weights.values()), k=count - len(weights))]
    rng.shuffle(kinds)
    faults = []
    for number, kind in enumerate(kinds, 1):
        step = 3 + number * (last_step - 3) // count
        faults.append((step + -step % validate_every if "validation" in kind else step, kind))
    return faults


def compare(found: Soak, expected: Soak) -> bool:
    def course(soak: Soak) -> list[tuple]:
        return [
            (x["step"], x["update_id"], x["learning_rate"], "skipped" in x)
            for x in soak.lines("train")
        ]

    validated = [[line["step"] for line in soak.lines("dev")] for soak in (found, expected)]
    is_same = course(found) == course(expected) and validated[0] == validated[1]
    events = Counter(event["event"] for event in found.run.events.read())
    print(f"Events: {dict(events)}")
    print(f"{len(course(found))} updates and their validations, as undisturbed: {is_same}")
    checksums = set()
    for name, soak in (("With faults", found), ("Undisturbed", expected)):
        checksum = hashlib.sha256((soak.run.model / "model.safetensors").read_bytes()).hexdigest()
        checksums.add(checksum)
        print(f"{name}: final loss {soak.lines('train')[-1]['loss']:.6f}, SHA-256 {checksum}")
    return is_same and not events["skip"] and len(checksums) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--cold", action="store_true", help="start every process from nothing")
    args = parser.parse_intermixed_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the runs would ignore it too.
    rng, began = random.Random(args.seed), time.monotonic()
    settings, last_fault_step = [*SETTINGS, *args.overrides], STEPS - 60
    faults = schedule(args.faults, last_fault_step, VALIDATE_EVERY, rng)
    # Rank 0 is the one rank that always exists.
    injected = [f"{kind}@{step}:0" for step, kind in faults if kind in INJECTED]
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    undisturbed = Soak(args.corpus, folder / "undisturbed", settings, args.cold)
    disturbed = Soak(args.corpus, folder / "disturbed", settings, args.cold, ",".join(injected))
    undisturbed.launch(1)
    disturbed.launch(2)
    for number, (step, kind) in enumerate(faults, 1):
        if kind not in INJECTED:
            disturbed.wait_for_steps(2)
            while disturbed.step() < step:
                disturbed.wait_for_steps(1)
            time.sleep(rng.uniform(0, 0.1))
            print(
                f"fault {number} of {args.faults}, at step {disturbed.step()}: {kind}", flush=True
            )
            disturbed.inject(kind, rng)
    for soak in (disturbed, undisturbed):
        while soak.process.poll() is None and soak.step() < last_fault_step:
            soak.wait_for_steps(1)
        soak.process.wait(10 * HANG_SECONDS)
        soak.expect_exit(0)

    print(f"Faults: {dict(Counter(kind for _, kind in faults))}")
    num_injected = len(list((disturbed.run.path / ".faults").iterdir()))
    print(f"Injected inside the ranks: {num_injected} of {len(injected)}")
    if not (compare(disturbed, undisturbed) and num_injected == len(injected)):
        sys.exit(f"FAILED. See {folder}")
    print(f"Passed in {(time.monotonic() - began) / 60:.0f} min.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
