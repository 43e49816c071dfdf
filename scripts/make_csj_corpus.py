"""Make a synthetic CSJ-shaped corpus from Japanese sentences, with tags and a dialogue.

    python scripts/make_csj_corpus.py SENTENCES.tsv OUT [--minutes 70]

SENTENCES.tsv has an id, a sentence and its katakana reading on each line, as the ROHAN corpus has.
The reading is the transcript, since an hour is too little to learn 2,000 kanji from. It needs
pyopenjtalk: see make_samples.py.
"""

import argparse
import random
import re
from pathlib import Path

from synthetic_csj import Word, write_talk

TRAINING_TALKS = [f"A01F90{number:02d}" for number in range(1, 7)]
SHORT_TALKS = ["A01F9007", "D01F9001", "A01M0097", "A01F0001", "S00F0019"]  # the last are eval1-3
SECONDS_PER_CHARACTER = 0.135


def tagged_units(reading: str, draw: random.Random, *, may_span: bool) -> list[list[Word]]:
    """A unit for each phrase. Some get a filler or a doubt, and some sentences are quoted whole."""
    units = [[(phrase, phrase)] for phrase in re.findall("[ァ-ヶー]+", reading)]
    for unit in units:
        if draw.random() < 0.1:
            unit[0] = f"(? {unit[0][0]},ア)<H>", unit[0][1]
        if draw.random() < 0.15:
            unit.insert(0, ("(F エー)", "エー"))
    if draw.random() < 0.1 and may_span:
        units[0][0] = f"(M {units[0][0][0]}", units[0][0][1]
        units[-1][-1] = f"{units[-1][-1][0]})", units[-1][-1][1]
    return units


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=70)
    args = parser.parse_args()
    draw = random.Random(0)
    readings = [line.split("\t")[2] for line in args.sentences.read_text("utf-8").splitlines()]
    draw.shuffle(readings)
    for talk in TRAINING_TALKS + SHORT_TALKS:
        share = 0.85 / len(TRAINING_TALKS) if talk in TRAINING_TALKS else 0.15 / len(SHORT_TALKS)
        room, units = 60 * args.minutes * share / SECONDS_PER_CHARACTER, []
        while room > 0:
            room -= len(readings[-1])
            # A dialogue's units alternate between its sides, and a tag stays on one.
            units += tagged_units(readings.pop(), draw, may_span=not talk.startswith("D"))
        print(f"{talk}: {write_talk(args.out, talk, units, draw, '.wav') / 60:.1f} min", flush=True)
