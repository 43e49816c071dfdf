"""Make the synthetic samples in lightning_tts/samples/ from the sentence patterns below.

    pip install piper-tts huggingface_hub pyopenjtalk==0.4.1
    python scripts/make_samples.py [ljspeech] [an4] [csj]

pyopenjtalk needs a dictionary: install Debian's open-jtalk-mecab-naist-jdic and set
OPEN_JTALK_DICT_DIR=/var/lib/mecab/dic/open-jtalk/naist-jdic.
"""

from __future__ import annotations

import random
import shutil
import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import soundfile
import torch
import torchaudio
from teachers import RATE_HZ, speak

SAMPLES = Path(__file__).parents[1] / "lightning_tts" / "samples"

# Few words, none with a homophone: a small model learns them in minutes and a judge can score them.
ENGLISH = {
    "D": ["the", "my", "this"],
    "A": ["small", "green", "happy", "yellow", "little", "black"],
    "N": ["dog", "cat", "sister", "teacher", "monkey", "rabbit", "doctor"],
    "V": ["likes", "follows", "watches", "finds"],
    "I": ["sleeps", "sings", "is"],
    "T": ["today", "outside", "again"],
    "C": ["and"],
}
ENGLISH_PATTERNS = ["DNVDN", "DANVDN", "DNVDAN", "DANIT", "DNIT", "DNVDNT", "DNCDAN", "TDANVDN"]
DIGITS = "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE".split()
COMMANDS = "ENTER ERASE REPEAT START STOP YES NO HELP".split()
# Words are separated by "/"; "written=said" where the tags make them differ.
JAPANESE = {
    "F": ["(F えー)=えー", "(F あの)=あの", "(F えっと)=えっと", "(D こ)=こ"],
    "T": ["今日/は", "次/に", "最初/に", "ここ/で", "最後/に"],
    "A": ["新しい", "この", "小さい", "大きな", "(? 同じ)=同じ"],
    "N": ["音声", "結果", "方法", "問題", "言葉", "データ", "(A エーアイ;ＡＩ)=エーアイ", "実験"],
    "O": ["を", "も"],
    "P": ["の"],
    "V": ["説明/し/ます", "調べ/まし/た", "使い/ます", "考え/ます", "比べ/まし/た<H>=た"],
}
JAPANESE_PATTERNS = ["TNOV", "FANOV", "NPNOV", "ANOV", "FTNOV", "NOFV"]
TRAINING_TALKS = [f"A01F90{number:02d}" for number in range(1, 13)]
EVAL_TALKS = ["A01M0097", "A01F0001", "S00F0019"]  # the reader knows eval1-3 by these ids


def distinct(make: Callable[[], str], count: int) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < count:
        found[make()] = None
    return list(found)


def english_sentence(draw: random.Random) -> str:
    words = [draw.choice(ENGLISH[slot]) for slot in draw.choice(ENGLISH_PATTERNS)]
    if draw.random() < 0.3:  # Without some free order, the model learns to predict, not to read.
        words = draw.sample(sorted(chain(*ENGLISH.values())), draw.randint(2, 7))
    return " ".join(words).capitalize() + "."


def write_english(path: Path, text: str, rate_hz: int, slowness: float) -> None:
    wave = torch.tensor(speak(text, length_scale=slowness, noise_scale=0.3, noise_w_scale=0.2))
    wave = 0.8 * torchaudio.functional.resample(wave, RATE_HZ, rate_hz)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave.numpy(), rate_hz, compression_level=0.9)


def make_ljspeech(root: Path, draw: random.Random) -> None:
    rows = []
    for number, text in enumerate(distinct(lambda: english_sentence(draw), 300), 1):
        name = f"synthetic-{number:04d}"
        write_english(root / "wavs" / f"{name}.mp3", text, 22_050, slowness=1.0)
        rows.append(f"{name}|{text}|{text}\n")
    (root / "metadata.csv").write_text("".join(rows), encoding="utf-8")


def make_an4(root: Path, draw: random.Random) -> None:
    def command() -> str:
        return " ".join([draw.choice(COMMANDS), *draw.choices(DIGITS, k=draw.randint(1, 4))])

    texts = distinct(command, 90)
    (root / "etc").mkdir(parents=True)
    for part, folder, numbers in [("train", "an4", range(81)), ("test", "an4test", range(81, 90))]:
        ids, lines = [], []
        for number in numbers:
            speaker = f"syn{number // 9:02d}"  # one voice; each "speaker" has its own pace
            name = f"an{number:03d}-{speaker}-b"
            ids.append(f"{folder}_clstk/{speaker}/{name}")
            lines.append(f"{texts[number]} ({name})")
            slowness = 0.9 + 0.05 * (number // 9 % 5)
            write_english(root / "wav" / f"{ids[-1]}.mp3", texts[number].lower(), 16_000, slowness)
        for suffix, rows in [("fileids", ids), ("transcription", lines)]:
            (root / "etc" / f"an4_{part}.{suffix}").write_text("\n".join(rows) + "\n", "utf-8")


def make_csj(root: Path, draw: random.Random) -> None:
    from synthetic_csj import write_talk

    def sentence() -> str:
        return "/".join(draw.choice(JAPANESE[slot]) for slot in draw.choice(JAPANESE_PATTERNS))

    sentences = iter(distinct(sentence, 400))
    for talk in TRAINING_TALKS + EVAL_TALKS:
        units = [next(sentences).split("/") for _ in range(12 if talk in EVAL_TALKS else 21)]
        words = [[(word.split("=")[0], word.split("=")[-1]) for word in unit] for unit in units]
        write_talk(root, talk, words, draw, ".ogg")


if __name__ == "__main__":
    makers = {"ljspeech": make_ljspeech, "an4": make_an4, "csj": make_csj}
    for recipe in sys.argv[1:] or makers:
        shutil.rmtree(SAMPLES / recipe, ignore_errors=True)
        makers[recipe](SAMPLES / recipe, random.Random(0))
