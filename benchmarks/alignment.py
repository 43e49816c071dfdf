"""`align`, `segment` and `check --model` on real speech whose true words and times are known.

    python benchmarks/alignment.py DATA align|segment|check [--model MODEL] [--seed 0] [--tuning]

DATA holds fsdd/, ljspeech-sample/ and prompts-en/. --tuning takes other digits than those reported.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner
from torchaudio.functional import forced_align

from lightning_tts import Recognizer, main
from lightning_tts.audio.features import resample
from lightning_tts.audio.files import read_header, read_samples, write_wav
from lightning_tts.text.normalization.normalize import normalize

RATE_HZ = 16_000
REMOVED_FRACTION = 0.1  # of the lines: from the script, and as many from the audio
SWAPPED_FRACTION = 0.05
NUM_TUNING_LINES = 50


def command(*arguments: object) -> str:
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read(path: Path, start: float = 0.0, seconds: float | None = None) -> np.ndarray:
    wave = torch.from_numpy(read_samples(path, start, seconds)[:, 0])
    return resample(wave, read_header(path).rate_hz, RATE_HZ).numpy()


def kaldi_spans(folder: Path) -> dict[Path, list[tuple[float, float, str]]]:
    """By audio file: each segment's start, end and text, in order."""
    lines = (folder / "text").read_text(encoding="utf-8").splitlines()
    texts, spans = dict(line.split(maxsplit=1) for line in lines), defaultdict(list)
    paths = dict(map(str.split, (folder / "wav.scp").read_text(encoding="utf-8").splitlines()))
    for line in (folder / "segments").read_text(encoding="utf-8").splitlines():
        name, recording, start, end = line.split()
        spans[(folder / paths[recording]).resolve()].append((float(start), float(end), texts[name]))
    return {recording: sorted(found) for recording, found in spans.items()}


def align(args: argparse.Namespace) -> None:
    recognizer, hits = Recognizer.load(args.model), []
    for name, spans in kaldi_spans(
        args.data / "fsdd" / ("train" if args.tuning else "dev")
    ).items():
        spans = spans[:NUM_TUNING_LINES] if args.tuning else spans
        path, text = name, " ".join(x[2] for x in spans)
        audio = read(path, 0, spans[-1][1]) if args.tuning else path
        for word, (start, end, _) in zip(
            recognizer.align(audio, text, RATE_HZ), spans, strict=True
        ):
            hits.append(start <= (word.start + word.end) / 2 <= end)
    print(f"{np.mean(hits):.1%} of {len(hits)} word midpoints are inside their segment")


def digit_lines(data: Path, is_tuning: bool) -> list[tuple[np.ndarray, list]]:
    """Each line's samples, and its words with their times."""
    words = kaldi_spans(data / "fsdd" / ("train" if is_tuning else "dev"))
    lines = []
    for name, spans in kaldi_spans(data / f"fsdd/connected{'' if is_tuning else '-dev'}").items():
        for start, end, _ in spans[: NUM_TUNING_LINES // 6] if is_tuning else spans:
            inside = [
                (a - start, b - start, x) for a, b, x in words[name] if start < (a + b) / 2 < end
            ]
            lines.append((read(name, start, end - start), inside))
    return lines


def read_lines(data: Path, recognizer: Recognizer) -> list[tuple[np.ndarray, list]]:
    """LJSpeech has no word times, so torchaudio aligns each clip alone."""
    lines = []
    for row in (data / "ljspeech-sample/metadata.csv").read_text(encoding="utf-8").splitlines():
        name, written, _ = row.split("|")
        wave, words = read(data / f"ljspeech-sample/wavs/{name}.wav"), written.split()
        spelled = [normalize(word, "en", keep_punctuation=False).replace(" ", "") for word in words]
        tokens = [recognizer.symbols.index(letter) for letter in "".join(spelled)]
        log_probs = torch.tensor(recognizer.log_probs(wave, RATE_HZ))
        log_probs[:, 0] = log_probs[:, 0].logaddexp(log_probs[:, recognizer.symbols.index(" ")])
        path = forced_align(log_probs[None], torch.tensor([tokens]))[0][0].numpy()
        times = ((path != 0) & (np.diff(path, prepend=0) != 0)).nonzero()[
            0
        ] * recognizer.step_seconds
        parts = np.split(times, np.cumsum(list(map(len, spelled)))[:-1])
        spans = [
            (x[0], x[-1] + recognizer.step_seconds, w) for x, w in zip(parts, words, strict=True)
        ]
        lines.append((wave, spans))
    return lines


def segment(args: argparse.Namespace) -> None:
    lines = read_lines(args.data, Recognizer.load(args.model)) + digit_lines(args.data, args.tuning)
    draw, count = random.Random(args.seed), round(REMOVED_FRACTION * len(lines))
    removed = draw.sample(range(len(lines)), 2 * count)
    pause = np.random.default_rng(0).normal(0, 3e-4, RATE_HZ * 3 // 10)
    waves, script, words = [], [], []
    for number, (wave, spans) in enumerate(lines):
        is_written, is_spoken = number not in removed[:count], number not in removed[count:]
        if is_written:
            script.append(" ".join(word for _, _, word in spans))
        if is_spoken:
            offset = sum(map(len, waves)) / RATE_HZ
            words += [(offset + a, offset + b, word, is_written) for a, b, word in spans]
            waves += [wave, pause]
    with tempfile.TemporaryDirectory() as folder:
        write_wav(Path(folder, "talk.wav"), waves, RATE_HZ)
        Path(folder, "talk.txt").write_text("\n".join(script), encoding="utf-8")
        command(
            "segment", Path(folder, "talk.wav"), "-o", Path(folder, "out"), "--model", args.model
        )
        rows = Path(folder, "out/clips.jsonl").read_text(encoding="utf-8").splitlines()
    kept_seconds, num_exact = 0.0, 0
    for clip in map(json.loads, rows):
        start, end = clip["offset"], clip["offset"] + clip["duration"]
        inside = [(min(b, end) - max(a, start)) / (b - a) for a, b, *_ in words]
        held = [word for word, part in zip(words, inside, strict=True) if part > 0.5]
        if is_exact := [word[2] for word in held] == clip["text"].split():
            kept_seconds += sum(b - a for a, b, _, is_written in held if is_written)
        else:
            print(f"{start:.1f} s: {clip['text']!r} for {' '.join(word[2] for word in held)!r}")
        num_exact += is_exact
    kept = kept_seconds / sum(b - a for a, b, _, is_written in words if is_written)
    print(f"{kept:.1%} of the matching speech is kept; {num_exact} of {len(rows)} clips are exact")


def check(args: argparse.Namespace) -> None:
    root = (args.data / "prompts-en").resolve()
    rows = [x.split("|") for x in (root / "metadata.csv").read_text(encoding="utf-8").splitlines()]
    chosen = random.Random(args.seed).sample(rows, round(SWAPPED_FRACTION * len(rows)))
    swapped = {row[0]: other[1] for row, other in zip(chosen, chosen[1:] + chosen[:1], strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"{root}/wavs/{name}.flac|{swapped.get(name, text)}\n" for name, text in rows]
        Path(folder, "metadata.csv").write_text("".join(lines), encoding="utf-8")
        settings = f"data.root={folder}", "data.max_lost_fraction=0.5"
        report = json.loads(
            command("check", "ljspeech", *settings, "--model", args.model, "--json")
        )
    files = {u["id"]: Path(u["audio"]).stem for u in report["utterances"]}
    worst = {files[fit["id"]] for fit in report["worst_fits"][: len(rows) // 10]}
    print(f"{len(worst & set(swapped))} of {len(swapped)} swapped texts are in the worst tenth")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["align", "segment", "check"])
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    {"align": align, "segment": segment, "check": check}[arguments.part](arguments)
