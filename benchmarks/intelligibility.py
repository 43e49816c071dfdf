"""How well Whisper understands a voice, on texts that it was not trained on.

    pip install ".[whisper]"
    python benchmarks/intelligibility.py runs/ljspeech-synthetic-sample
    python benchmarks/intelligibility.py runs/digits --texts digits
    python benchmarks/intelligibility.py runs/mine --texts other-corpus/metadata.csv

It draws sentences in the bundled sample's words or strings of digits, or takes a file's first rows.
"""

import argparse
import random
import sys
from pathlib import Path

import jiwer
import torch

from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.inference import Voice
from lightning_tts.runs.folder import RunFolder
from lightning_tts.text.normalization.normalize import normalize

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from make_samples import DIGITS, english_sentence

JUDGE = "openai/whisper-base"


def digit_string(draw: random.Random) -> str:
    return " ".join(draw.choices(DIGITS, k=draw.randint(3, 7))).lower()


def words(text: str) -> str:
    return normalize(text, "en", keep_punctuation=False)


def error_percentages(run: Path, texts: list[str], int8: bool = False) -> tuple[float, float]:
    """WER and CER. Prints each reference and hypothesis."""
    voice, whisper, hypothesis = Voice.load(run, int8=int8), WhisperRecognizer(JUDGE, "en"), []
    for text in texts:
        hypothesis.append(
            whisper.transcribe(torch.from_numpy(voice.synthesize(text)), voice.sample_rate_hz)
        )
        print(f"REF {words(text)}\nHYP {hypothesis[-1]}", file=sys.stderr, flush=True)
    reference = [words(text) for text in texts]
    return 100 * jiwer.wer(reference, hypothesis), 100 * jiwer.cer(reference, hypothesis)


def unseen_texts(run: Path, source: str, count: int, seed: int) -> list[str]:
    if write := {"sample": english_sentence, "digits": digit_string}.get(source):
        draw = random.Random(seed)
        texts = [write(draw) for _ in range(10 * count)]
    else:
        texts = [row.split("|")[-1] for row in Path(source).read_text("utf-8").splitlines()]
    corpus = RunFolder(run).corpus_file  # A saved model has none.
    seen = (
        {words(u.text) for u in PreparedCorpus.load(corpus).utterances} if corpus.exists() else ()
    )
    return [text for text in dict.fromkeys(texts) if words(text) not in seen][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--texts", default="sample", metavar="sample|digits|FILE")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1, help="draws the texts")
    parser.add_argument("--int8", action="store_true")
    args = parser.parse_args()
    texts = unseen_texts(args.run, args.texts, args.count, args.seed)
    wer, cer = error_percentages(args.run, texts, args.int8)
    print(f"WER {wer:.1f}%, CER {cer:.1f}% on {len(texts)} unseen texts ({JUDGE})")


if __name__ == "__main__":
    main()
