"""Tells whether libsndfile can read a file in place, and what is wrong with its header."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile

from lightning_tts.files import cache_dir, digest

_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"NIST", b"fLaC")
_APPENDED_TAGS = (b"ID3", b"id3", b"TAG", b"APETAG", b"LIST")
# How FLAC, MP4, AIFF, Wave64 and SPHERE begin. Nothing in them tells that another file follows.
_BEGINNINGS = [
    rb"fLaC[\0\x80]\0\0\x22",
    rb"ftyp(?:M4[AB] |mp4[12]|iso[m2]|3gp\d|qt  )",
    rb"AIF[FC](?:COMM|COMT|FVER|NAME)",
    rb"riff\x2e\x91\xcf\x11",
    rb"NIST_1A\n",
]
_HEAD_BYTES, _BLOCK_BYTES = 16, 2**20
_MIN_UNLISTED_BYTES = 4096
_MIN_PLACEHOLDER_BYTES = 0x7F000000  # a file written to a pipe claims about 2 or 4 GB
_MAX_FLOAT_PEAK = 16.0  # a mix may overshoot 1, but not by 24 dB
_PEAK_PROBES = 32
_PROBE_SAMPLES = 2048


def open_in_place(path: str | Path) -> soundfile.SoundFile | None:
    """None unless the header is finished and libsndfile seeks exactly in this format."""
    if not _has_finished_header(path) or is_joined(path):
        return None
    try:
        # soundfile cannot encode every name that a non-UTF-8 POSIX locale yields.
        file = soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path))
    except (soundfile.SoundFileError, TypeError):
        return None
    if file.frames and file.seekable() and "MPEG" not in file.subtype and _reaches_its_end(file):
        return file
    file.close()
    return None


def is_joined(path: str | Path) -> bool:
    """Whether files were put end to end, as by `cat`, and the header tells only of the first."""
    status = os.stat(path)
    return _begins_again(os.path.abspath(path), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2**14)  # A long recording is opened again for each of its spans.
def _begins_again(path: str, num_bytes: int, changed_ns: int) -> bool:
    with open(path, "rb") as file:
        head, overlap = file.read(_HEAD_BYTES), b""
        if not (beginning := next((x for x in _BEGINNINGS if re.search(x, head)), None)):
            return False
        # Marked in the cache, or each loader would read all of a long recording for one span.
        is_long = num_bytes > _BLOCK_BYTES
        mark = cache_dir("whole") / digest([path, num_bytes, changed_ns]) if is_long else None
        while not (mark and mark.exists()) and (block := file.read(_BLOCK_BYTES)):
            if re.search(beginning, overlap + block):
                return True
            overlap = block[-_HEAD_BYTES:]
    if mark:
        with suppress(OSError):
            mark.touch()
    return False


def is_cut_off(file: soundfile.SoundFile) -> bool:
    """libsndfile shortens such a file to what it holds, and says so only in its log."""
    sizes = re.search(r"(?:data|SSND)\s*: (\d+) \(should be (\d+)\)", file.extra_info)
    return sizes is not None and int(sizes[2]) + 8 < int(sizes[1]) < _MIN_PLACEHOLDER_BYTES


def full_scale(file: soundfile.SoundFile) -> float:
    """1, unless the file holds integer samples that were saved as floats without scaling."""
    if file.subtype not in ("FLOAT", "DOUBLE"):
        return 1.0
    # The same probes on every opening, so that all spans of a recording get one scale.
    peak = 0.0
    for start in range(0, file.frames, max(file.frames // _PEAK_PROBES, _PROBE_SAMPLES)):
        file.seek(start)
        samples = file.read(_PROBE_SAMPLES, dtype="float32")
        peak = np.abs(samples[np.isfinite(samples)]).max(initial=peak)
    file.seek(0)
    if peak <= _MAX_FLOAT_PEAK:
        return 1.0
    return next((2.0**bits for bits in (15, 23) if peak <= 2 ** (bits + 1)), 2.0**31)


def _has_finished_header(path: str | Path) -> bool:
    with open(path, "rb") as file:
        head = file.read(8)
        if not head.startswith(b"RIFF"):
            return head.startswith(_SIGNATURES)
        # A recorder that was killed leaves audio beyond the size that it last wrote.
        file.seek(8 + int.from_bytes(head[4:], "little"))
        tail = file.read(_MIN_UNLISTED_BYTES)
    return len(tail) < _MIN_UNLISTED_BYTES or not any(tail) or tail.startswith(_APPENDED_TAGS)


def _reaches_its_end(file: soundfile.SoundFile) -> bool:
    """A FLAC's length is unchecked: it is unknown after a pipe, and too long after a cut."""
    if file.format != "FLAC":
        return True
    try:
        file.seek(file.frames - 1)
        has_last_sample = len(file.read(1)) == 1
        file.seek(0)
    except soundfile.SoundFileError:
        return False
    return has_last_sample
