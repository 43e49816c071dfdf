"""A recogniser's WER with silence and noise added to AN4, and how well its confidence finds errors.

    python benchmarks/robustness.py RUN [--model MODEL] [--split test] [--write-noise FOLDER]

RUN gives the clips, and the model unless there is another. The noise is synthetic: coloured noise,
and babble made of training clips. --write-noise saves other draws of it, for `augment.noise`.
"""

import argparse
from pathlib import Path

import jiwer
import numpy as np

from lightning_tts import Recognizer
from lightning_tts.audio.files import write_wav
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.cuts import load_wave
from lightning_tts.scoring.edit_distance import align

RATE_HZ = 16_000
SNR_DB = 10
TALKERS = 8


def room_noise(wave: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A second with the spectrum and level of the clip's quietest fifth of a second."""
    size = RATE_HZ // 5
    quietest = min(wave[: len(wave) // size * size].reshape(-1, size), key=np.var)
    spectrum = abs(np.fft.rfft((quietest - quietest.mean()) * np.hanning(size), RATE_HZ))
    noise = np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))))
    return noise * quietest.std() / noise.std() + quietest.mean()


def make_noise(size: int, speech: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.5:
        talkers = (speech[index] for index in rng.integers(len(speech), size=TALKERS))
        noise = sum(np.resize(np.roll(x / x.std(), rng.integers(len(x))), size) for x in talkers)
    else:
        slope = np.maximum(np.fft.rfftfreq(size, 1 / RATE_HZ), 50) ** -rng.uniform(0, 1)
        noise = np.fft.irfft(np.fft.rfft(rng.normal(size=size)) * slope, size)
    return noise / noise.std()


def confidence_auc(texts: list[str], transcripts: list) -> str:
    """The chance that a right word has a higher confidence than a wrong one."""
    right, wrong = [], []
    for text, transcript in zip(texts, transcripts, strict=True):
        pairs = [pair for pair in align(text, transcript.text, by_words=True) if pair[1]]
        for (reference, hypothesis), word in zip(pairs, transcript.words, strict=True):
            (right if reference == hypothesis else wrong).append(word.confidence)
    auc = (np.sign(np.subtract.outer(right, wrong)).mean() + 1) / 2
    return f"{auc:.3f} ({len(wrong)} wrong words)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="*", help="the beginnings of the rows to measure")
    parser.add_argument("--write-noise", type=Path)
    args = parser.parse_args()
    corpus = PreparedCorpus.load(args.run / "corpus.json")
    if args.write_noise:
        speech, rng = (
            [load_wave(u, RATE_HZ).numpy() for u in corpus.train[::8]],
            np.random.default_rng(1),
        )
        for number in range(40):
            noise = 0.05 * make_noise(10 * RATE_HZ, speech, rng)
            write_wav(args.write_noise / f"{number}.wav", [noise], RATE_HZ)
        return
    speech, rng = (
        [load_wave(u, RATE_HZ).numpy() for u in corpus.train[4::8]],
        np.random.default_rng(0),
    )
    clips = [u for u in corpus.utterances if u.split == args.split]
    waves, texts = [load_wave(u, RATE_HZ).numpy() for u in clips], [u.text for u in clips]
    zeros = np.zeros(RATE_HZ)
    in_room = [np.concatenate([room_noise(x, rng), x, room_noise(x, rng)]) for x in waves]
    in_zeros = [np.concatenate([zeros, x, zeros]) for x in waves]
    noisy = [x + make_noise(len(x), speech, rng) * x.std() / 10 ** (SNR_DB / 20) for x in waves]
    twice = [f"{text} {text}" for text in texts]
    rows = {
        "As recorded": (waves, texts),
        "Room noise around": (in_room, texts),
        "Zeros around": (in_zeros, texts),
        "Twice in a file": ([np.tile(x, 2) for x in waves], twice),
        "Twice in a file, with room noise": ([np.tile(x, 2) for x in in_room], twice),
        "Twice in a file, with zeros": ([np.tile(x, 2) for x in in_zeros], twice),
        "All in one file": ([np.concatenate(waves)], [" ".join(texts)]),
        "All in one file, with room noise": ([np.concatenate(in_room)], [" ".join(texts)]),
        "All in one file, with zeros": ([np.concatenate(in_zeros)], [" ".join(texts)]),
        f"Noise at {SNR_DB} dB": (noisy, texts),
    }
    recognizer = Recognizer.load(args.model or args.run)
    print("| Audio | WER % | Confidence AUC |\n|---|---|---|")
    for title, (audio, references) in rows.items():
        if not args.only or title.startswith(tuple(args.only)):
            found = recognizer.transcribe_many(audio, RATE_HZ)
            wer = 100 * jiwer.wer(references, [x.text for x in found])
            print(f"| {title} | {wer:.2f} | {confidence_auc(references, found)} |", flush=True)


if __name__ == "__main__":
    main()
