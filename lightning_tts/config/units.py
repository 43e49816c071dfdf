"""Amounts of memory, times and schedules as people write them."""

import math
import re
from itertools import pairwise

MB = 1024**2
AUTO = "auto"  # as a memory limit: most of what is free, for a process that we own
_BYTES = {"k": 1024, "m": MB, "g": 1024**3, "t": 1024**4}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def parse_memory(text: str, total_bytes: int) -> int:
    """Bytes in `2GB`, `1500MB`, or a fraction of `total_bytes` such as `0.8`."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    if not match or float(match[1]) == 0 or (not match[2] and float(match[1]) > 1):
        raise ValueError("write a size such as 2GB or 1500MB, or a fraction such as 0.8")
    return int(float(match[1]) * (_BYTES[match[2]] if match[2] else total_bytes))


def parse_seconds(text: str) -> float:
    """Seconds in Lightning's `DD:HH:MM:SS`, in `HH:MM:SS`, or in `90m`."""
    seconds = 0.0
    if match := re.fullmatch(_NUMBER + r"\s*([smhd])", text.strip()):
        seconds = float(match[1]) * _SECONDS[match[2]]
    elif re.fullmatch(r"\d+(:\d+){2,3}", text.strip()):
        parts = zip(reversed(text.split(":")), _SECONDS.values(), strict=False)
        seconds = sum(int(part) * unit for part, unit in parts)
    if not seconds:
        raise ValueError("write a time such as 00:01:30:00 (DD:HH:MM:SS), 01:30:00 or 90m")
    return seconds


def format_bytes(count: float) -> str:
    if count >= 10 * 1024**3:
        return f"{count / 1024**3:.1f}GB"
    return f"{count / MB:.0f}MB" if count >= 10 * MB else f"{count / MB:.2g}MB"


def format_seconds(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.3g} s"


def parse_schedule(text: str) -> list[tuple[int, int]]:
    """The (step, value) pairs of `2000:3,8000:2`."""
    if not re.fullmatch(r"\d+:\d+(,\d+:\d+)*", text.replace(" ", "")):
        raise ValueError("write steps and factors such as 2000:3,8000:2")
    pairs = [(int(step), int(value)) for step, value in re.findall(r"(\d+) *: *(\d+)", text)]
    if any(a[0] >= b[0] or a[1] <= b[1] for a, b in pairwise([*pairs, (math.inf, 0)])):
        raise ValueError("the steps must rise, and the factors fall to no less than 1")
    return pairs


def parse_batch_limit(text: str) -> int | float:
    """As in Lightning, `1` is one batch and `1.0` is all of them."""
    if not re.fullmatch(r"\d+|0?\.\d+|1\.0*", text):
        raise ValueError("give a number of batches, or a fraction of them such as 0.25")
    return int(text) if text.isdecimal() else float(text)
