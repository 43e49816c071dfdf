"""How natural each vocoder sounds to Distill-MOS, on recordings' own mels.

    pip install ".[naturalness]"
    python benchmarks/naturalness.py FOLDER...

It takes files that are evenly spread over each folder, joins them, and scores windows of 7.68 s.
"""

import argparse
from pathlib import Path

import soundfile
import torch

from lightning_tts.audio.features import LogMel, resample
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.evaluation.naturalness_judge import NaturalnessJudge
from lightning_tts.vocoders.loading import load_vocoder

FEATURES = FeatureConfig()


def recordings(folder: Path, count: int) -> list[torch.Tensor]:
    files = sorted(x for x in folder.rglob("*") if x.suffix in (".wav", ".flac"))
    clips = (
        soundfile.read(x, dtype="float32") for x in files[:: max(len(files) // count, 1)][:count]
    )
    return [resample(torch.from_numpy(x), rate_hz, FEATURES.sample_rate_hz) for x, rate_hz in clips]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--vocoders", nargs="+", default=["source-filter", "griffin-lim"])
    parser.add_argument("--count", type=int, default=100)
    args, judge, log_mel = parser.parse_args(), NaturalnessJudge(), LogMel(FEATURES)

    def report(name: str, waves: list[torch.Tensor], rate_hz: int) -> None:
        print(f"{name}: {judge(torch.cat(waves), rate_hz):.2f} on {len(waves)} clips", flush=True)

    for folder in args.recordings:
        report(str(folder), waves := recordings(folder, args.count), FEATURES.sample_rate_hz)
        for name in args.vocoders:
            vocoder = load_vocoder(name, FEATURES, torch.device("cpu"))
            report(
                f"{folder}, {name}", [vocoder(log_mel(x)) for x in waves], FEATURES.sample_rate_hz
            )


if __name__ == "__main__":
    main()
