"""How well Whisper understands a voice that was trained on the bundled sample.

    pip install transformers
    python benchmarks/intelligibility.py runs/ljspeech-synthetic-sample

It speaks sentences in the sample's words that the sample does not hold.
"""

import argparse
import random
import sys
from pathlib import Path

import jiwer
import torch
import torch.nn.functional as F
import transformers

from lightning_tts.audio.features import resample
from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.inference import Voice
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
    transformers.logging.set_verbosity_error()

    seen = (SAMPLE_DIR / "ljspeech/metadata.csv").read_text(encoding="utf-8")
    draw = random.Random(args.seed)
    drawn = dict.fromkeys(english_sentence(draw) for _ in range(10 * args.sentences))
    sentences = [text for text in drawn if f"|{text}|" not in seen][: args.sentences]

    voice = Voice.load(args.model)
    processor = transformers.AutoProcessor.from_pretrained(JUDGE)
    judge = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(JUDGE)
    said, heard = [], []
    for text in sentences:
        wave = resample(torch.from_numpy(voice.synthesize(text)), voice.sample_rate_hz, 16_000)
        audio = F.pad(wave, (3200, 3200)).numpy()
        inputs = processor(audio=audio, sampling_rate=16_000, return_tensors="pt")
        tokens = judge.generate(**inputs, language="en", max_new_tokens=24)
        words = processor.batch_decode(tokens, skip_special_tokens=True)[0]
        said.append(normalize(text, "en", keep_punctuation=False))
        heard.append(normalize(words, "en", keep_punctuation=False))
        print(f"{said[-1]:<55}{heard[-1]}", flush=True)
    print(f"WER {100 * jiwer.wer(said, heard):.1f}% on {len(said)} unseen sentences ({JUDGE})")


if __name__ == "__main__":
    main()
