"""Join the Free Spoken Digit Dataset's clips into strings of 1 to 12 digits.

    python scripts/make_digit_corpus.py free-spoken-digit-dataset/recordings OUT

Takes 0 to 9 of each digit go to OUT/dev, and the others to OUT/train. Each speaker has a folder
there, of audio beside its text.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
from make_samples import DIGITS

RATE_HZ, DEV_TAKES, MAX_DIGITS = 8000, 10, 12
GAP_SECONDS, GAP_LEVEL = (0.15, 0.25), 1e-4  # faint noise, since no room is wholly silent


def write_strings(folder: Path, clips: list[Path]) -> None:
    draw = np.random.default_rng(0)
    folder.mkdir(parents=True)
    clips = [clips[index] for index in draw.permutation(len(clips))]
    while clips:
        count, parts = draw.integers(1, MAX_DIGITS + 1), []
        string, clips = clips[:count], clips[count:]
        for clip in string:
            gap = draw.normal(0, GAP_LEVEL, int(draw.uniform(*GAP_SECONDS) * RATE_HZ))
            parts += [soundfile.read(clip)[0], gap]
        path = folder / f"{folder.name}-{string[0].stem}.wav"
        soundfile.write(path, np.concatenate(parts[:-1]), RATE_HZ)
        text = " ".join(DIGITS[int(clip.name[0])] for clip in string).lower()
        path.with_suffix(".txt").write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, help="holds DIGIT_SPEAKER_TAKE.wav")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    if args.out.exists():
        sys.exit(f"{args.out}: exists. Name a new folder.")
    folders = defaultdict(list)
    for clip in sorted(args.recordings.glob("[0-9]_*_*.wav")):
        _, speaker, take = clip.stem.split("_")
        folders[args.out / ("dev" if int(take) < DEV_TAKES else "train") / speaker].append(clip)
    if not folders:
        sys.exit(f"{args.recordings}: holds no clip such as 7_jackson_32.wav.")
    for folder, clips in folders.items():
        write_strings(folder, clips)
        print(f"{folder}: {len(clips)} digits")


if __name__ == "__main__":
    main()
