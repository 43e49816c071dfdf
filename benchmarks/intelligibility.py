"""How well Whisper understands a voice that was trained on the bundled sample.

    pip install ".[whisper]"
    python benchmarks/intelligibility.py runs/ljspeech-synthetic-sample

It speaks sentences in the sample's words that the sample does not hold.
"""

import argparse
import random
import sys
from pathlib import Path

import jiwer
import torch

from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.inference import Voice
from lightning_tts.inference.listener import Listener
from lightning_tts.text.normalize import normalize

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from make_samples import english_sentence

JUDGE = "openai/whisper-base"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--sentences", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1, help="draws the sentences")
    args = parser.parse_args()

    seen = (SAMPLE_DIR / "ljspeech/metadata.csv").read_text(encoding="utf-8")
    draw = random.Random(args.seed)
    drawn = dict.fromkeys(english_sentence(draw) for _ in range(10 * args.sentences))
    sentences = [text for text in drawn if f"|{text}|" not in seen][: args.sentences]

    voice, judge, said, heard = Voice.load(args.model), Listener(JUDGE, "en"), [], []
    for text in sentences:
        said.append(normalize(text, "en", keep_punctuation=False))
        heard.append(judge.hear(torch.from_numpy(voice.synthesize(text)), voice.sample_rate_hz))
        print(f"{said[-1]:<55}{heard[-1]}", flush=True)
    print(f"WER {100 * jiwer.wer(said, heard):.1f}% on {len(said)} unseen sentences ({JUDGE})")


if __name__ == "__main__":
    main()
