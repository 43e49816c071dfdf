"""One recording and its script, as clips and as what is left out of them."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from lightning_tts.alignment.aligner import DOUBT_THE_TEXT, Alignment, align_script
from lightning_tts.alignment.script import ScriptWord
from lightning_tts.audio.files import AudioFile
from lightning_tts.audio.windows import Window, log_energy, read_windows
from lightning_tts.decoding.long_audio import on_one_grid, score_windows
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.segmentation.cutting import Clip, choose_clips
from lightning_tts.segmentation.pauses import BLOCK_SECONDS
from lightning_tts.tasks import CTCTask

_DOUBTFUL_CONFIDENCE = 0.5
_BAR = "{desc}: {percentage:3.0f}% {n:.1f}/{total:.1f} min of audio, {remaining} left"


class Stretch(NamedTuple):
    start: float  # seconds
    end: float
    text: str  # of the script; empty for speech that is not in it
    line: int | None  # in the script, where that text begins
    doubtful_words: tuple[str, ...] = ()


class Segments(NamedTuple):
    audio: AudioFile
    clips: list[Stretch]
    left_out: list[Stretch]


def segment_recording(
    audio: AudioFile,
    script: list[ScriptWord],
    task: CTCTask,
    network: CTCNetwork,
    batcher: MicroBatcher,
) -> Segments:
    levels = np.zeros(max(int(audio.seconds / BLOCK_SECONDS), 1), np.float32)

    def windows(bar: tqdm) -> Iterator[Window]:
        for window in read_windows(audio.path, task.model_config.window_seconds):
            energy = log_energy(window.wave, window.rate_hz // 100).numpy()
            seconds = len(window.wave) / window.rate_hz
            first = round(window.start_seconds / BLOCK_SECONDS)
            part = levels[first : round((window.start_seconds + seconds) / BLOCK_SECONDS)]
            part[:] = energy[np.arange(len(part)) * len(energy) // max(len(part), 1)]
            bar.update(min(seconds / 60, audio.seconds / 60 - bar.n))
            yield window

    name = Path(audio.path).name
    with tqdm(total=audio.seconds / 60, desc=name, bar_format=_BAR, mininterval=2) as bar:
        scored = score_windows(task, network, batcher, windows(bar))
        found = align_script(script, on_one_grid(scored, task.step_seconds), task, DOUBT_THE_TEXT)
    clips = choose_clips(script, found, levels)
    space = " " if task.is_spaced else ""

    def stretch(start: float, end: float, words: slice) -> Stretch:
        text = space.join(word.text for word in script[words])
        pairs = zip(script[words], found.confidences[words], strict=True)
        doubtful = tuple(word.text for word, x in pairs if x < _DOUBTFUL_CONFIDENCE)
        line = script[words.start].line if text else None
        return Stretch(round(start, 3), round(min(end, audio.seconds), 3), text, line, doubtful)

    left_out = _between(clips, found, audio.seconds)
    return Segments(
        audio,
        [stretch(clip.start, clip.end, clip.words) for clip in clips],
        [stretch(gap.start, gap.end, gap.words) for gap in left_out],
    )


def _between(clips: list[Clip], found: Alignment, total_seconds: float) -> Iterator[Clip]:
    """Whatever lies between two clips, if it holds words of the script or speech."""
    num_words = len(found.starts)
    edges = [Clip(slice(0, 0), 0, 0), *clips]
    edges.append(Clip(slice(num_words, num_words), total_seconds, total_seconds))
    for before, after in pairwise(edges):
        first, last = np.searchsorted(found.extra_speech, [before.end, after.start])
        if before.words.stop < after.words.start or first < last:
            words = slice(before.words.stop, after.words.start)
            yield Clip(words, before.end, max(after.start, before.end))
