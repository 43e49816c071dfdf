"""Speak LJSpeech's text with a synthetic voice, as three corpora in LJSpeech's layout.

    pip install piper-tts huggingface_hub
    python scripts/make_ljspeech_corpus.py TEXT_FOLDER OUT [--hours 2.5]

TEXT_FOLDER holds LJSpeech's metadata.csv, and NVIDIA's split as train_ids.txt, val_ids.txt and
test_ids.txt. OUT/train takes short rows, which a CPU trains on fastest. OUT/dev and OUT/test take
the first rows of their lists, whatever their length.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import soundfile
from teachers import RATE_HZ, speak

MAX_TRAINING_CHARACTERS = 75
DEV_ROWS = 40
TEST_ROWS = 100


def write_corpus(root: Path, texts: dict[str, str], max_seconds: float = float("inf")) -> None:
    (root / "wavs").mkdir(parents=True)
    rows, seconds = [], 0.0
    for name, text in texts.items():
        if seconds >= max_seconds:
            break
        wave = 0.8 * speak(text)
        soundfile.write(root / "wavs" / f"{name}.wav", wave, RATE_HZ)
        rows.append(f"{name}|{text}\n")
        seconds += len(wave) / RATE_HZ
    (root / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    print(f"{root}: {len(rows)} clips, {seconds / 3600:.2f} h")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text_folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--hours", type=float, default=2.5)
    arguments = parser.parse_args()
    rows = (arguments.text_folder / "metadata.csv").read_text(encoding="utf-8").splitlines()
    texts = {row.split("|")[0]: row.split("|")[-1] for row in rows}

    def listed(part: str, count: int | None = None) -> dict[str, str]:
        names = (arguments.text_folder / f"{part}_ids.txt").read_text(encoding="utf-8").split()
        return {name: texts[name] for name in names[:count]}

    short = {
        name: text for name, text in listed("train").items() if len(text) <= MAX_TRAINING_CHARACTERS
    }
    write_corpus(arguments.out / "train", short, 3600 * arguments.hours)
    write_corpus(arguments.out / "dev", listed("val", DEV_ROWS))
    write_corpus(arguments.out / "test", listed("test", TEST_ROWS))


if __name__ == "__main__":
    main()
