"""A rank's share of each update: first as a list of utterances, then loaded."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from lightning_tts.audio.features import LogMel, standardize, trim_silence
from lightning_tts.audio.files import AudioError
from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.data.cuts import load_wave
from lightning_tts.data.examples import Example
from lightning_tts.data.plan import Planner, deal, group_by_duration
from lightning_tts.files import digest
from lightning_tts.text.symbols import Symbols


class UpdateFacts(NamedTuple):
    """About the whole update, so the same on every rank."""

    step: int
    epoch: int
    ids: list[str]
    audio_seconds: float
    num_characters: int

    @property
    def update_id(self) -> str:
        return digest(sorted(self.ids))


class Assignment(NamedTuple):
    """All that a loader worker needs, so that no worker holds the corpus."""

    update: UpdateFacts | None  # None in validation, which is not augmented
    utterances: list[Utterance]
    speeds: list[float]


class Share(NamedTuple):
    update: UpdateFacts | None
    examples: list[Example]
    unreadable: dict[str, str]  # the cause, by utterance id


def make_planner(utterances: Sequence[Utterance], config: Config) -> Planner:
    ids, seconds = [u.id for u in utterances], [u.duration for u in utterances]
    return Planner(ids, seconds, config.data.max_duration, config.seed, config.augment.speeds)


def training_assignments(
    utterances: Sequence[Utterance], config: Config, rank: int, num_ranks: int, after_step: int
) -> Iterator[Assignment]:
    for update in make_planner(utterances, config).updates(after_step):
        members = [utterances[index] for index in update.indices]
        facts = UpdateFacts(
            update.step, update.epoch, [u.id for u in members], float(update.seconds.sum()),
            sum(len(u.text) for u in members),
        )  # fmt: skip
        own = deal(update.seconds.tolist(), num_ranks)[rank]
        yield Assignment(facts, [members[i] for i in own], update.speeds[own].tolist())


def scoring_assignments(
    utterances: Sequence[Utterance], config: Config, rank: int, num_ranks: int
) -> list[Assignment]:
    """Every utterance on exactly one rank, and the same number of assignments on each."""
    seconds = np.array([utterance.duration for utterance in utterances])
    assignments = []
    for group in group_by_duration(seconds, np.argsort(-seconds), config.data.max_duration):
        own = group[deal(seconds[group].tolist(), num_ranks)[rank]]
        assignments.append(Assignment(None, [utterances[i] for i in own], [1.0] * len(own)))
    return assignments


def as_it_is(share: Any) -> Any:
    """A DataLoader's `collate_fn`. Here, so that a spawned worker need not import Lightning."""
    return share


class ShareLoader(Dataset[Share]):
    """Indexed by an `Assignment`. Features are made on the fly."""

    def __init__(self, config: Config, symbols: Symbols) -> None:
        self.config, self.symbols, self.log_mel = config, symbols, LogMel(config.features)

    def __getitem__(self, assignment: Assignment) -> Share:
        share = Share(assignment.update, [], {})
        for utterance, speed in zip(assignment.utterances, assignment.speeds, strict=True):
            try:
                share.examples.append(self._example(utterance, speed, assignment.update))
            except AudioError as error:  # Raising would leave the other ranks waiting.
                share.unreadable[utterance.id] = str(error)
        return share

    def _example(self, utterance: Utterance, speed: float, update: UpdateFacts | None) -> Example:
        config, rate_hz = self.config, self.config.features.sample_rate_hz
        wave = load_wave(utterance, rate_hz, speed)
        if config.data.trim_silence_db is not None:
            wave = trim_silence(wave, rate_hz, config.data.trim_silence_db)
        mel = (self.log_mel(wave) if config.is_tts else standardize(self.log_mel(wave))).numpy()
        if update is not None and not config.is_tts:
            draw = random.Random(digest([config.seed, update.epoch, utterance.id]))
            mask_spectrogram(mel, config.augment, config.features.frames_per_second, draw)
        tokens = np.array(self.symbols.encode(utterance.text), dtype=np.int64)
        return Example(utterance.id, utterance.text, mel, tokens)
