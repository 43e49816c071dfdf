"""Scores a recording a few windows at a time, so that memory does not grow with its length."""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from lightning_tts.audio.features import resample
from lightning_tts.audio.files import AudioFile
from lightning_tts.audio.silence import with_silence, without_silence
from lightning_tts.audio.windows import Pause, Window, is_background
from lightning_tts.corpora.corpus import TEST, Place, Utterance
from lightning_tts.data.examples import Example, build_example, collate
from lightning_tts.decoding.whisper_words import find_whisper_words
from lightning_tts.decoding.words import Word, find_words
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.models.layers import device_of
from lightning_tts.models.whisper.network import WhisperNetwork
from lightning_tts.tasks import CTCTask, Task, Transcribes, WhisperTask
from lightning_tts.text.normalization.normalize import has_spaced_words

_GROUP_SECONDS = 120  # of windows that are read ahead, to be batched
_MIN_FILL = 0.85  # the shortest window of a batch, against its longest


def windows_for(task: Task, read: Callable[[float], Iterable[Window]]) -> Iterator[Window]:
    """What a recogniser is given at once. `read(max_seconds)` cuts a recording at its pauses."""
    seconds = getattr(task.config.model, "window_seconds", task.config.data.max_utterance_seconds)
    if not isinstance(task, WhisperTask):
        yield from read(seconds)
        return
    # Whisper gains from context, and any window costs it as much as a full one.
    held, seconds = None, min(seconds, task.max_seconds)
    for window in read(seconds):
        is_speech = not isinstance(held, Pause) and not isinstance(window, Pause)
        if held and is_speech and len(held.wave) + len(window.wave) <= seconds * window.rate_hz:
            held = held._replace(wave=torch.cat([held.wave, window.wave]))
        else:
            yield from [held] if held else []
            held = window
    yield from [held] if held else []


def transcribe_windows(
    task: Task, network: nn.Module, batcher: MicroBatcher, windows: Iterable[Window]
) -> Iterator[list[Word]]:
    """Each window's words in turn. A text that comes with no times spans its window as one word."""
    if isinstance(task, CTCTask):
        for window, log_probs in score_windows(task, cast(CTCNetwork, network), batcher, windows):
            yield find_words(task, log_probs, task.decode(log_probs), window.start_seconds)
        return

    @torch.no_grad()
    def find(examples: list[Example], recompute: bool) -> list[list[Word]]:
        batch = collate(examples, device_of(network))
        if isinstance(task, WhisperTask):
            (decoded,) = task.decode(cast(WhisperNetwork, network), batch)
            return [find_whisper_words(task, decoded, wave, start)]
        text = cast(Transcribes, task).transcribe(network, batch)[0].strip()
        space = " " * has_spaced_words(task.config.text)
        word = Word(text, round(start, 3), round(start + seconds, 3), space=space)
        return [[word] if text else []]

    rate_hz = task.config.features.sample_rate_hz
    for window in windows:
        wave, start = resample(window.wave, window.rate_hz, rate_hz), window.start_seconds
        seconds = len(wave) / rate_hz
        if isinstance(window, Pause) or not wave.any() or is_background(wave, rate_hz):
            yield []
            continue
        audio = AudioFile("", rate_hz, len(wave), 1, "FLOAT")
        utterance = Utterance(_name(window), TEST, audio, start, seconds, None, "", "", Place(""))
        example = build_example(task.make_example, utterance, wave, None, task.config)
        yield batcher.map([example], find)[0]


def score_windows(
    task: CTCTask, network: CTCNetwork, batcher: MicroBatcher, windows: Iterable[Window]
) -> Iterator[tuple[Window, Tensor]]:
    """Each window in turn, with its (steps, symbols) log-probabilities on the CPU."""
    group: list[Window] = []
    seconds = 0.0
    for window in windows:
        group.append(window)
        seconds += len(window.wave) / window.rate_hz
        if seconds >= _GROUP_SECONDS:
            yield from _score_group(task, network, batcher, group)
            group, seconds = [], 0.0
    yield from _score_group(task, network, batcher, group)


def on_one_grid(scored: Iterable[tuple[Window, Tensor]], step_seconds: float) -> Iterator[Tensor]:
    """Log-probabilities to be joined end to end: row n of the whole is at n steps of time."""
    num_steps = 0
    for window, log_probs in scored:
        missing = round(window.start_seconds / step_seconds) - num_steps
        # Windows meet in pauses, so a step more or less there is a blank.
        filler = log_probs[:1].expand(max(missing, 0), -1)
        part = torch.cat([filler, log_probs[max(-missing, 0) :]])
        num_steps += len(part)
        yield part


@torch.no_grad()
def _score_group(
    task: CTCTask, network: CTCNetwork, batcher: MicroBatcher, windows: list[Window]
) -> list[tuple[Window, Tensor]]:
    features = task.config.features
    examples, kept_steps = {}, []
    for number, window in enumerate(windows):
        wave = resample(window.wave, window.rate_hz, features.sample_rate_hz)
        kept_steps.append(is_kept := task.steps_to_keep(wave))
        if isinstance(window, Pause) or is_background(wave, features.sample_rate_hz):
            is_kept[:] = False
        else:
            wave = without_silence(wave, task.step_samples, is_kept)
            arrays = {"features": task.make_features(wave, None)}
            examples[number] = Example(_name(window), "", arrays, len(wave) // features.hop_samples)

    def score(batch: list[Example], recompute: bool) -> list[Tensor]:
        encoding = network(collate(batch, device_of(network)), recompute)
        rows = zip(encoding.states, encoding.num_steps.tolist(), strict=True)
        return [network.log_probs(states[:steps]).cpu() for states, steps in rows]

    scores: dict[int, Tensor] = {}
    while examples:
        shortest = _MIN_FILL * max(example.num_frames for example in examples.values())
        alike = [number for number, x in examples.items() if x.num_frames >= shortest]
        scores.update(zip(alike, batcher.map(list(map(examples.pop, alike)), score), strict=True))
    unscored = torch.zeros(1, len(task.symbols))
    return [
        (window, with_silence(scores.get(number, unscored), is_kept))
        for number, (window, is_kept) in enumerate(zip(windows, kept_steps, strict=True))
    ]


def _name(window: Window) -> str:
    return f"the window at {window.start_seconds:.0f} s"
