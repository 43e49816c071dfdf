"""Voices beside Piper's `en_US-ljspeech-medium`: naturalness, WER, and speed on one thread.

    pip install ".[phonemes,naturalness,whisper]" piper-tts
    python benchmarks/voices.py piper english english-small runs/mine mine.onnx

Piper speaks a FILE.onnx. The voices take turns, sentence by sentence, so that their times compare.
`english:john` names a speaker. Choose settings with `--texts validation`.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import torch

from lightning_tts import Voice
from lightning_tts.evaluation.naturalness_judge import NaturalnessJudge
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.text.normalization.normalize import normalize

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
import teachers

TEXTS = Path(__file__).parent / "texts"


def load(name: str) -> Callable[[str], np.ndarray]:
    if name == "piper":
        return teachers.speak
    if name.endswith(".onnx"):
        return lambda text: teachers.speak(text, Path(name))
    model, _, speaker = name.partition(":")
    voice = Voice.load(model, device="cpu")
    return lambda text: voice.synthesize(text, speaker=speaker or None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", nargs="+")
    parser.add_argument("--texts", nargs="+", default=["everyday", "names"])
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    voices = {name: load(name) for name in arguments.voices}
    judge, whisper = NaturalnessJudge(), WhisperRecognizer("openai/whisper-base", "en")
    for speak in voices.values():
        speak("This warms it up.")
    for kind in arguments.texts:
        texts = (TEXTS / f"{kind}.txt").read_text(encoding="utf-8").splitlines()
        waves, cpu_seconds = {name: [] for name in voices}, dict.fromkeys(voices, 0.0)
        for text in texts:
            for name, speak in voices.items():
                began = time.process_time()
                waves[name].append(torch.from_numpy(speak(text)))
                cpu_seconds[name] += time.process_time() - began
        said = [normalize(text, "en", keep_punctuation=False) for text in texts]
        for name, spoken in waves.items():
            heard, joined = (
                [whisper.transcribe(x, teachers.RATE_HZ) for x in spoken],
                torch.cat(spoken),
            )
            for pair in (pair for pair in zip(said, heard, strict=True) if pair[0] != pair[1]):
                print("REF {}\nHYP {}".format(*pair), file=sys.stderr)
            print(
                f"{name}, {len(texts)} {kind}: naturalness {judge(joined, teachers.RATE_HZ):.2f}, "
                f"WER {jiwer.wer(said, heard):.1%}, "
                f"{cpu_seconds[name] * teachers.RATE_HZ / len(joined):.3f} CPU s for a second",
                flush=True,
            )


if __name__ == "__main__":
    main()
