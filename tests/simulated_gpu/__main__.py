"""Runs a command on simulated cards."""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import simulated_gpu

parser = argparse.ArgumentParser(
    "python tests/simulated_gpu",
    description=simulated_gpu.__doc__,
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument(
    "--cards", default="4096:7.5,4096:7.5", help="MEGABYTES:CAPABILITY[:NAME],... (%(default)s)"
)
parser.add_argument("--dry", action="store_true", help="skip the arithmetic on large tensors")
parser.add_argument("program")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
args = parser.parse_args()
if reason := simulated_gpu.why_unavailable():
    sys.exit(f"Not run: {reason}.")
variables = os.environ | simulated_gpu.environment(args.cards, args.dry)
os.execvpe(args.program, [args.program, *args.arguments], variables)
