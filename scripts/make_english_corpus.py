"""Speak the training corpus of a shipped voice with synthetic voices.

    pip install piper-tts huggingface_hub
    python scripts/make_english_corpus.py LJSPEECH_TEXT WORDNET OUT --exclude prompts/metadata.csv

LJSPEECH_TEXT is as for make_ljspeech_corpus.py, and only its training rows are used. WORDNET holds
WordNet's `data.noun` and its like (Debian's wordnet-base), whose examples are everyday sentences.

That makes the corpus of `english-small`. `english` has two: `--piper` shares out four hours among
three of Piper's voices, and `--kokoro VOICES` has the voices of the npm package kokoro-js speak
other texts, since they are ten times as slow.
"""

import argparse
import calendar
import os
import random
import re
import string
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import soundfile
from teachers import KOKORO_RATE_HZ, RATE_HZ, speak, speak_kokoro

from lightning_tts.text.normalization.normalize import normalize

CHARACTERS = {"clauses": 190_000, "long": 40_000, "everyday": 85_000}  # about 15 make a second
SINGLE_WORDS = 700
NUMBERS_AND_LETTERS = 350
PIPER_CLIPS, KOKORO_CLIPS = 7500, 560
ALLOWED = set(string.ascii_lowercase + " !\"'(),-.:;?")
# With less of Piper's own randomness, the text explains more of the sound, and it is learnt sooner.
STEADY = {"noise_scale": 0.3, "noise_w_scale": 0.2}


def words_of(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z']+", text))


def spelled_out(text: str) -> str:
    return normalize(text, "en", keep_punctuation=True)


def richest(texts: list[str], characters: int, heard: Counter[str]) -> list[str]:
    """Takes first the texts with the most rarely heard words for their length, and counts them."""
    chosen: dict[str, None] = {}
    for least_gain in (0.6, 0.45, 0.33, 0.25, 0.2, 0.15, 0.1, 0.05, 0):
        for text in texts:
            words = words_of(text)
            gain = sum(0.2 ** heard[word] for word in words) / len(words)
            if gain >= least_gain and text not in chosen and characters > 0:
                chosen[text] = None
                heard.update(words)
                characters -= len(text)
    return list(chosen)


def clauses(sentence: str) -> list[str]:
    parts = re.split(r"(?<=[,;:.]) | (?=and |which |that |but |when |with |for )", sentence)
    return [part for part in parts if 12 <= len(part) <= 90]


def number_or_letters(draw: random.Random) -> str:
    number, letters = draw.randint, string.ascii_lowercase
    month, day = draw.choice(calendar.month_name[1:]), draw.choice(calendar.day_name)
    return draw.choice([
        f"{number(0, 99)}, {number(0, 19)}.",
        f"{day}, {month} {number(1, 28)}, {number(1900, 2040)}.",
        f"Is it {number(1, 12)}:{number(10, 59)} yet?",
        f"That will be ${number(2, 999)}, please.",
        f"Call {' '.join(draw.choices(string.digits, k=4))}!",
        f"The {number(1, 9)}0th of {number(2, 90)} {draw.choice(['thousand', 'million'])}",
        ", ".join(draw.choices(letters, k=number(2, 3))) + ".",
        " ".join(draw.choices(letters[1:], k=number(2, 4))),
    ])  # fmt: skip


def choose_texts(ljspeech: Path, wordnet: Path, excluded: list[Path]) -> list[str]:
    draw = random.Random(0)

    def rows_of(path: Path) -> dict[str, str]:
        rows = path.read_text(encoding="utf-8").splitlines()
        return {row.split("|")[0]: spelled_out(row.split("|")[-1]) for row in rows}

    rows = rows_of(ljspeech / "metadata.csv")
    sentences = [rows.pop(x) for x in (ljspeech / "train_ids.txt").read_text("utf-8").split()]
    held_out = [*rows.values(), *(text for path in excluded for text in rows_of(path).values())]
    unwanted = {(), *map(words_of, held_out)}

    def usable(texts: list[str]) -> list[str]:
        texts = [x for x in dict.fromkeys(texts) if set(x) <= ALLOWED]
        return [x for x in draw.sample(texts, len(texts)) if words_of(x) not in unwanted]

    glosses = "".join(path.read_text("utf-8") for path in sorted(wordnet.glob("data.*")))
    examples = [spelled_out(x) for x in re.findall(r'[;:] "([A-Za-z][^"\n]{11,80})"', glosses)]
    examples = [x + draw.choice(["", ".", "."]) if x[-1:].isalpha() else x for x in examples]
    # A word that three examples use is an everyday word.
    counts = Counter(word for text in examples for word in words_of(text))
    examples = usable([x for x in examples if all(counts[word] >= 3 for word in words_of(x))])
    marked = [text for text in examples if text[-1] in "?!"]

    heard: Counter[str] = Counter()
    texts = richest(usable([x for x in sentences if len(x) > 100]), CHARACTERS["long"], heard)
    texts += richest(
        usable([x for y in sentences for x in clauses(y)]), CHARACTERS["clauses"], heard
    )
    texts += richest(examples, CHARACTERS["everyday"], heard) + marked[:300]
    single = [word + draw.choice(["", "."]) for word, _ in counts.most_common(5000)]
    texts += usable(single)[:SINGLE_WORDS]
    texts += [spelled_out(number_or_letters(draw)) for _ in range(NUMBERS_AND_LETTERS)]
    return usable(texts)


def write_clip(root: Path, number: int, text: str, voice: str | Path) -> float:
    path = root / "wavs" / f"{number}.wav"
    if isinstance(voice, Path):
        wave = speak_kokoro(text, voice)
        soundfile.write(path, 0.8 * wave / abs(wave).max(), KOKORO_RATE_HZ)
    else:
        soundfile.write(path, 0.8 * speak(text, voice, **STEADY), RATE_HZ)
    return soundfile.info(path).duration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("ljspeech_text", "wordnet", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--exclude", type=Path, nargs="*", default=[], help="id|text files")
    parser.add_argument("--piper", action="store_true")
    parser.add_argument("--kokoro", type=Path, metavar="VOICES")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    texts = choose_texts(arguments.ljspeech_text, arguments.wordnet, arguments.exclude)
    voices: list[str] | list[Path] = ["ljspeech"]
    if arguments.piper:
        texts, voices = texts[:PIPER_CLIPS], ["ljspeech", "kristin", "john"]
    elif arguments.kokoro:
        texts = [text for text in texts[PIPER_CLIPS:] if len(text) >= 30][:KOKORO_CLIPS]
        voices = sorted(arguments.kokoro.glob("[ab]*.bin"))
    (arguments.out / "wavs").mkdir(parents=True)
    rows = (
        f"{number}|{Path(voice).stem}|{text}\n"
        for number, (voice, text) in enumerate(zip(cycle(voices), texts))
    )
    (arguments.out / "metadata.csv").write_text("id|speaker|text\n" + "".join(rows), "utf-8")
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(arguments.processes) as pool:
        write = partial(write_clip, arguments.out)
        seconds = sum(pool.map(write, range(len(texts)), texts, cycle(voices), chunksize=20))
    print(f"{arguments.out}: {len(texts)} clips, {seconds / 3600:.2f} h")


if __name__ == "__main__":
    main()
