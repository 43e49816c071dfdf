"""The bytes of a mono 16-bit WAV file."""

import struct

import numpy as np

_UNKNOWN_SIZE = 2**32 - 1
_MAX_RIFF_BYTES = 2**32 - 64  # of samples


def wav_header(rate_hz: int, num_bytes: int | None) -> bytes:
    """For that many bytes of samples, or an unknown number. Past 4 GB it is RF64's."""
    layout = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, rate_hz, 2 * rate_hz, 2, 16) + b"data"
    if num_bytes is not None and num_bytes <= _MAX_RIFF_BYTES:
        total, size = struct.pack("<I", 36 + num_bytes), struct.pack("<I", num_bytes)
        return b"RIFF" + total + b"WAVE" + layout + size
    unknown = struct.pack("<I", _UNKNOWN_SIZE)
    if num_bytes is None:
        return b"RIFF" + unknown + b"WAVE" + layout + unknown
    sizes = struct.pack("<IQQQI", 28, 72 + num_bytes, num_bytes, num_bytes // 2, 0)
    return b"RF64" + unknown + b"WAVEds64" + sizes + layout + unknown


def to_pcm(samples: np.ndarray) -> bytes:
    """Floats, clipped to [-1, 1]."""
    return np.rint(samples.clip(-1, 1) * 32767).astype("<i2").tobytes()
