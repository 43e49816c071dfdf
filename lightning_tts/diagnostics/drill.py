"""Shows on the user's own hardware that faults change nothing that a run learns."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.devices import survey_cards
from lightning_tts.errors import RunError
from lightning_tts.log import logger
from lightning_tts.runs.folder import RunFolder

FAULTS_VARIABLE = "LIGHTNING_TTS_FAULTS"  # read by training.faults
_STEPS = 12
_TOLERANCE = 1e-3


def drill() -> bool:
    """Print the two runs side by side. Returns whether they agree."""
    num_devices = 1 if len(survey_cards()[0]) == 1 else 2
    last = num_devices - 1
    faults = f"oom-forward@3:{last},oom-backward@5:{last},kill@10:{last}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        logger.info(f"Drill: {_STEPS} updates on one device, undisturbed...")
        undisturbed = _train(Path(folder, "undisturbed"), 1, "")
        logger.info(f"Drill: the same on {num_devices}, with memory errors and a killed rank...")
        disturbed = _train(Path(folder, "disturbed"), num_devices, faults)
        events = disturbed.events.read()
        before, after = (
            [line["loss"] for line in run.metrics.read() if line["split"] == "train"]
            for run in (undisturbed, disturbed)
        )
    for event in events:
        logger.info("  step {step}, rank {rank}: {event}: {cause}".format(**event))
    logger.info("  step  undisturbed    disturbed")
    for step, (a, b) in enumerate(zip(before, after, strict=True), 1):
        logger.info(f"  {step:>4} {a:>12.5f} {b:>12.5f}")
    agree = all(abs(a - b) <= _TOLERANCE * abs(a) for a, b in zip(before, after, strict=True))
    passed = agree and {"oom", "restart"} <= {event["event"] for event in events}
    logger.info("The drill passed: the losses are unchanged." if passed else "The drill FAILED.")
    return passed


def _train(folder: Path, num_devices: int, faults: str) -> RunFolder:
    command = [sys.executable, "-m", "lightning_tts", "train", "an4", f"--devices={num_devices}"]
    command += ["--config=small", "--config=exact", f"data.root={SAMPLE_DIR / 'an4'}"]
    command += [f"run.dir={folder}", f"trainer.max_steps={_STEPS}", "checkpoint.every_n_steps=4"]
    result = subprocess.run(
        [*command, "optim.warmup_steps=10"],
        env=os.environ | {FAULTS_VARIABLE: faults},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if result.returncode:
        raise RunError(f"the drill's run failed:\n{result.stdout[-3000:]}")
    return RunFolder(folder)
