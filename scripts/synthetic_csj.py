"""Speak Japanese sentences with Open JTalk and lay them out as CSJ talks: audio and SDB rows."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopenjtalk
import soundfile
import torch
import torchaudio

RATE_HZ = 16_000
# A word as the SDB writes it, tags included, and the text that the voice says for it.
Word = tuple[str, str]


def speak(text: str, speed: float, half_tone: float) -> np.ndarray:
    wave, rate_hz = pyopenjtalk.tts(text, speed=speed, half_tone=half_tone)
    wave = torchaudio.functional.resample(torch.tensor(wave / 32768).float(), rate_hz, RATE_HZ)
    loud = np.flatnonzero(wave.abs().numpy() > 0.004)
    return 0.7 * wave.numpy()[max(loud[0] - 400, 0) : loud[-1] + 400]


def write_talk(
    root: Path, talk: str, units: Sequence[Sequence[Word]], draw: random.Random, suffix: str
) -> float:
    """Write one talk in the USB layout; a D talk alternates two sides. Returns its seconds."""
    sides = "LR" if talk.startswith("D") else "L"
    voices = {side: (draw.uniform(1.0, 1.15), draw.uniform(-2, 2)) for side in sides}
    rows: list[str] = []
    pieces, position = [], RATE_HZ // 4
    for number, words in enumerate(units, 1):
        side = sides[number % len(sides)]
        wave = speak("".join(said for _, said in words), *voices[side])
        times = f"{position / RATE_HZ:09.3f}-{(position + len(wave)) / RATE_HZ:09.3f}"
        for index, (written, said) in enumerate(words, 1):
            unit = f"{number:04d} {times} {side}:-{index:03d}-001"
            fields = [len(rows) + 1, "", talk, unit, "", written, "", "", "", said, "", "名詞"]
            rows.append("\t".join(map(str, fields)) + "\n")
        pieces.append((sides.index(side), position, wave))
        # One gap in five is short enough for the reader to merge the units around it.
        position += len(wave) + int(RATE_HZ * (0.25 if draw.random() < 0.2 else 0.55))
    audio = np.zeros((position, len(sides)), dtype=np.float32)
    for channel, start, wave in pieces:
        audio[start : start + len(wave), channel] = wave
    audio_path = root / "WAV/noncore" / f"{talk}{suffix}"
    sdb_path = root / "MORPH/SDB/noncore" / f"{talk}.sdb"
    for path in (audio_path, sdb_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    lossy = {"compression_level": 1.0} if suffix == ".ogg" else {}
    with soundfile.SoundFile(audio_path, "w", RATE_HZ, len(sides), **lossy) as file:
        for start in range(0, position, RATE_HZ):  # libsndfile's Vorbis crashes on long writes
            file.write(audio[start : start + RATE_HZ])
    sdb_path.write_bytes("".join(rows).encode("cp932"))
    return position / RATE_HZ
