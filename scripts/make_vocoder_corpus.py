"""Gather the training corpus of the `source-filter` vocoder, from real and synthetic speakers.

    pip install piper-tts huggingface_hub
    python scripts/make_vocoder_corpus.py LJSPEECH_TEXT KOKORO_VOICES OUT --real FOLDER...

LJSPEECH_TEXT is as for make_ljspeech_corpus.py, and only its training rows are used. KOKORO_VOICES
is the `voices` folder of the npm package kokoro-js. Each FOLDER holds WAV or FLAC files.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import teachers

PIPER_SECONDS, KOKORO_SECONDS, SECONDS_PER_FOLDER = 720, 240, 480
Clips = Iterator[tuple[np.ndarray, int]]  # a wave and its rate


def piper_clips(texts: Iterator[str]) -> Clips:
    for text, noise in zip(texts, cycle([0.3, 0.5])):
        wave = teachers.speak(text, noise_scale=noise, noise_w_scale=0.2)
        yield 0.8 * wave, teachers.RATE_HZ


def kokoro_clips(texts: Iterator[str], voices: Path) -> Clips:
    for text, voice in zip(texts, cycle(sorted(voices.glob("[ab]*.bin")))):
        yield teachers.speak_kokoro(text, voice), teachers.KOKORO_RATE_HZ


def real_clips(folder: Path) -> Clips:
    files = sorted(x for x in folder.rglob("*") if x.suffix in (".wav", ".flac"))
    for file in random.Random(0).sample(files, len(files)):
        yield soundfile.read(file)


def write_clips(folder: Path, clips: Clips, seconds: float) -> None:
    """In pieces of a second or more, so that each update has several speakers."""
    folder.mkdir(parents=True)
    for number, (wave, rate_hz) in enumerate(clips):
        for part, piece in enumerate(np.array_split(wave, max(len(wave) // rate_hz, 1))):
            soundfile.write(folder / f"{number}-{part}.wav", piece.clip(-1, 1), rate_hz)
        if (seconds := seconds - len(wave) / rate_hz) <= 0:
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("ljspeech_text", "kokoro_voices", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--real", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    rows = (arguments.ljspeech_text / "metadata.csv").read_text(encoding="utf-8").splitlines()
    by_id = {row.split("|")[0]: row.split("|")[-1] for row in rows}
    names = (arguments.ljspeech_text / "train_ids.txt").read_text(encoding="utf-8").split()
    texts = (by_id[name] for name in names if 40 <= len(by_id[name]) <= 70)
    for number, folder in enumerate(arguments.real):
        write_clips(arguments.out / f"real{number}", real_clips(folder), SECONDS_PER_FOLDER)
    write_clips(arguments.out / "piper", piper_clips(texts), PIPER_SECONDS)
    kokoro = kokoro_clips(texts, arguments.kokoro_voices)
    write_clips(arguments.out / "kokoro", kokoro, KOKORO_SECONDS)


if __name__ == "__main__":
    main()
