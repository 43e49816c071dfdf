"""Writes speech as it is made: to a file in its suffix's format, or as WAV down a pipe."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from lightning_tts.audio.files import write_wav
from lightning_tts.audio.wav import to_pcm, wav_header
from lightning_tts.errors import UserError
from lightning_tts.files import atomic_write

_BLOCK_SAMPLES = 2**15  # libsndfile's Vorbis encoder overflows its stack on a long write


def write_audio(path: Path, chunks: Iterable[np.ndarray], rate_hz: int) -> float:
    """Mono WAV, FLAC, Ogg Vorbis or MP3. Returns the length in seconds."""
    kind = path.suffix[1:].upper()
    if kind == "WAV":
        return write_wav(path, chunks, rate_hz)
    try:
        with (
            atomic_write(path) as file,
            soundfile.SoundFile(file.fileno(), "w", rate_hz, 1, format=kind, closefd=False) as out,
        ):
            for chunk in chunks:
                for start in range(0, len(chunk), _BLOCK_SAMPLES):
                    out.write(chunk[start : start + _BLOCK_SAMPLES].clip(-1, 1))
            return out.frames / rate_hz
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{path}: cannot be written as {kind} at {rate_hz} Hz "
            f"({error.error_string.rstrip('.')}). Check the disk's space, or write a .wav file."
        ) from None


def pipe_wav(stream: IO[bytes], chunks: Iterable[np.ndarray], rate_hz: int) -> None:
    """Each chunk is flushed, for a player to start on. The header has no length, as FFmpeg's."""
    header = wav_header(rate_hz, None)
    for chunk in chunks:
        stream.write(header + to_pcm(chunk))
        stream.flush()
        header = b""  # It goes with the first chunk, so that a refused text writes nothing.
