"""Finds, reads and writes audio files: in place through libsndfile, or else through FFmpeg."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import soundfile
from filelock import FileLock

from lightning_tts.audio.decoding import DecodeError, Decoder, open_decoder
from lightning_tts.audio.headers import full_scale, is_cut_off, is_joined, open_in_place
from lightning_tts.audio.wav import to_pcm, wav_header
from lightning_tts.errors import UserError, warn
from lightning_tts.files import atomic_write, cache_dir, digest

# In order of preference, for a clip that comes in several formats.
AUDIO_SUFFIXES = tuple(
    ".wav .flac .sph .ogg .opus .mp3 .aiff .aif .aifc .au .caf .w64 .wv .ape .m4a .m4b .aac .oga "
    ".mka .wma .amr .mp2 .ac3 .webm .mp4 .mkv .mov .3gp .avi".split()
)
MAX_HOURS = 100  # of one file. A decoded copy takes about a gigabyte an hour.
_MAX_UNCACHED_SECONDS = 30  # a clip is decoded on each use, and a long recording only once
_CHUNK_SAMPLES = 2**15
_INVERTED_CORRELATION = -0.8
_POLARITY_STRIDE = 13  # a correlation needs few samples; no usual test tone has this period
_MOVED_BYTES = 2**22
_COPY_MARK = "lightning-tts decoded copy"  # whose comment is the original's sample format
_CUT_OFF = "the audio file is cut off or damaged: its header promises more samples"
_JOINED = "several audio files were joined into this one byte by byte; use them one by one"


class AudioError(UserError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


class AudioFile(NamedTuple):
    path: str
    rate_hz: int
    num_samples: int
    num_channels: int
    sample_format: str

    @property
    def seconds(self) -> float:
        return self.num_samples / self.rate_hz


class AudioStream(NamedTuple):
    rate_hz: int
    num_channels: int
    sample_format: str
    chunks: Iterator[np.ndarray]  # float32, of shape (samples, channels)


def find_audio_files(folder: Path) -> list[Path]:
    """The audio files below `folder`, sorted. Hidden ones, such as macOS's `._a.wav`, are not."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
        and is_audio(path)
    )


def is_audio(path: Path) -> bool:
    """Whether the file is named as audio, or else decodes as audio."""
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    try:
        with stream_audio(path):
            return True
    except AudioError:
        return False


@contextmanager
def stream_audio(path: str | Path, *, allow_cut_off: bool = False) -> Iterator[AudioStream]:
    """Open for one pass from the start, which needs no cache. Failures are `AudioError`s."""

    def checked(chunks: Iterable[np.ndarray], is_short: Callable[[], bool]) -> Iterator[np.ndarray]:
        yield from chunks
        if is_short():
            if not allow_cut_off:
                raise AudioError(path, _CUT_OFF)
            warn(f"{path}: {_CUT_OFF}. What it holds is used.")

    with _explained(path):
        if (file := open_in_place(path)) is not None:
            with file:
                _require_length(path, file.frames / file.samplerate)
                scale = full_scale(file)
                blocks = file.blocks(_CHUNK_SAMPLES, dtype="float32", always_2d=True)
                chunks = checked((block / scale for block in blocks), lambda: is_cut_off(file))
                yield AudioStream(file.samplerate, file.channels, file.subtype, chunks)
        else:
            with open_decoder(path) as decoder:
                if decoder.codec != "flac" and is_joined(path):  # FFmpeg reads on only in FLAC.
                    raise AudioError(path, _JOINED)
                chunks = checked(_within_limit(path, decoder), lambda: decoder.is_cut_off)
                yield AudioStream(decoder.rate_hz, decoder.num_channels, decoder.codec, chunks)


@contextmanager
def open_audio(path: str | Path) -> Iterator[soundfile.SoundFile]:
    """Open the file, or a decoded copy, for exact seeking. Failures are `AudioError`s."""
    with _explained(path):
        if (file := open_in_place(path)) is not None:
            with file:
                if is_cut_off(file):
                    raise AudioError(path, _CUT_OFF)
                _require_length(path, file.frames / file.samplerate)
                if full_scale(file) == 1:
                    yield file
                    return
        with _decoded_copy(path) as copy, soundfile.SoundFile(copy) as file:
            yield file


def _within_limit(path: str | Path, decoder: Decoder) -> Iterator[np.ndarray]:
    """A compressed file's length is known only as it is decoded."""
    num_samples = 0
    for chunk in decoder:
        num_samples += len(chunk)
        _require_length(path, num_samples / decoder.rate_hz)
        yield chunk


def _require_length(path: str | Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise AudioError(path, f"the audio is over the limit of {MAX_HOURS} hours; split the file")


@contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    if not os.path.isfile(path):
        raise AudioError(path, "the audio file is missing")
    if os.path.getsize(path) == 0:
        raise AudioError(path, "the audio file is empty")
    try:
        yield
    except (soundfile.SoundFileError, DecodeError, OSError) as error:
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        raise AudioError(
            path, f"the audio cannot be read ({cause}); copy or export it again"
        ) from None


def _decoded_copy(path: str | Path) -> IO[bytes]:
    status = os.stat(path)
    key = digest([os.path.abspath(path), status.st_size, status.st_mtime_ns])
    cached = cache_dir("audio") / f"{key}.wav"
    if not cached.exists():
        with stream_audio(path) as stream:
            head = []
            num_samples = 0
            for chunk in stream.chunks:
                head.append(chunk)
                num_samples += len(chunk)
                if num_samples > _MAX_UNCACHED_SECONDS * stream.rate_hz:
                    break
            else:
                copy = io.BytesIO()
                _write_copy(copy, stream, head)
                copy.seek(0)
                return copy
            with FileLock(cached.with_suffix(".lock")):
                if not cached.exists():  # another loader may have written it meanwhile
                    _cache_copy(cached, stream, chain(head, stream.chunks))
    return cached.open("rb")


def _cache_copy(cached: Path, stream: AudioStream, chunks: Iterable[np.ndarray]) -> None:
    try:
        with atomic_write(cached) as file:
            _write_copy(file.fileno(), stream, chunks)
    except (soundfile.SoundFileError, OSError) as error:
        # Not an AudioError, which would be cached as a fault of the corpus.
        raise UserError(
            f"{cached}: the decoded audio cannot be written ({error}). Free some space, or set "
            "LIGHTNING_TTS_CACHE to another folder."
        ) from None


def _write_copy(target: IO[bytes] | int, stream: AudioStream, chunks: Iterable[np.ndarray]) -> None:
    shape = stream.rate_hz, stream.num_channels
    with soundfile.SoundFile(target, "w", *shape, "FLOAT", format="RF64", closefd=False) as copy:
        copy.software = _COPY_MARK
        copy.comment = stream.sample_format
        for chunk in chunks:
            copy.write(chunk)


def read_header(path: str | Path) -> AudioFile:
    """The true length, which for a compressed file takes decoding it."""
    with open_audio(path) as file:
        sample_format = file.comment if file.software.startswith(_COPY_MARK) else file.subtype
        return AudioFile(str(path), file.samplerate, file.frames, file.channels, sample_format)


def read_samples(
    path: str | Path, start_seconds: float = 0.0, seconds: float | None = None
) -> np.ndarray:
    """Only the span asked for, as float32 of shape (samples, channels)."""
    with open_audio(path) as file:
        file.seek(min(round(start_seconds * file.samplerate), file.frames))
        count = file.frames if seconds is None else round(seconds * file.samplerate)
        return file.read(count, dtype="float32", always_2d=True)


def to_mono(samples: np.ndarray) -> np.ndarray:
    """The mean of (samples, channels). One that would cancel the first is flipped."""
    if samples.shape[1] == 1 or len(samples) == 0:
        return samples[:, 0]
    # NumPy is many times slower along the short axis of interleaved samples.
    channels = np.ascontiguousarray(samples.T)
    probes = channels[:, ::_POLARITY_STRIDE]
    centred = probes - probes.mean(axis=1, keepdims=True)
    products = np.einsum("cs,s->c", centred, centred[0])
    norms = np.sqrt(np.einsum("cs,cs->c", centred, centred))
    is_inverted = products < _INVERTED_CORRELATION * norms[0] * norms
    if is_inverted.any():
        channels = np.where(is_inverted[:, None], -channels, channels)
    return channels.mean(axis=0)


def write_wav(path: Path, chunks: Iterable[np.ndarray], rate_hz: int) -> float:
    """Write mono audio, a chunk at a time. Returns the length in seconds."""
    # Not soundfile, whose callbacks turn a full disk into tracebacks.
    with atomic_write(path) as file:
        start = file.write(wav_header(rate_hz, 0))
        num_bytes = sum(file.write(to_pcm(chunk)) for chunk in chunks)
        header = wav_header(rate_hz, num_bytes)
        if len(header) > start:  # The samples move up, the last ones first, to make room.
            for offset in reversed(range(0, num_bytes, _MOVED_BYTES)):
                file.seek(start + offset)
                block = file.read(min(_MOVED_BYTES, num_bytes - offset))
                file.seek(len(header) + offset)
                file.write(block)
        file.seek(0)
        file.write(header)
    return num_bytes / 2 / rate_hz
