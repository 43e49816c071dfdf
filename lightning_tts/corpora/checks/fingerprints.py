"""Tells whether a file still holds what it did, wherever it has moved to."""

import hashlib
import os
from contextlib import suppress

from lightning_tts.audio.files import AUDIO_SUFFIXES
from lightning_tts.corpora.prepared import PreparedCorpus

_NUM_BLOCKS = 8
_BLOCK_BYTES = 512


def fingerprint(path: str, *, is_audio: bool) -> str | None:
    """A hash of a whole transcript, or of a few kilobytes of audio. None for what is no file."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        hashed = hashlib.sha256(str(size).encode())
        if is_audio:
            for block in range(_NUM_BLOCKS):
                file.seek(size * (2 * block + 1) // (2 * _NUM_BLOCKS))
                hashed.update(file.read(_BLOCK_BYTES))
        else:
            while chunk := file.read(2**20):
                hashed.update(chunk)
        return hashed.hexdigest()[:16]
    return None


def take_fingerprints(corpus: PreparedCorpus) -> dict[str, str]:
    audio = {utterance.audio.path for utterance in corpus.utterances}
    found = {
        path: fingerprint(path, is_audio=path in audio or has_audio_suffix(path))
        for path in corpus.stamps
    }
    return {path: value for path, value in found.items() if value}


def has_audio_suffix(path: str) -> bool:
    return path.lower().endswith(AUDIO_SUFFIXES)
