"""Loads a shard: reads and perturbs its audio, and has the task make the examples."""

import os
import random
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from lightning_tts.audio.features import trim_silence
from lightning_tts.audio.files import AudioError
from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.cuts import load_wave
from lightning_tts.data.examples import Example, MakeExample, build_example
from lightning_tts.data.noise import RoomAndNoise
from lightning_tts.data.sampler import ShardSpec, UpdateInfo
from lightning_tts.files import digest


class Outage(NamedTuple):
    """A whole folder is gone, as when a network disk is away. The shard can be loaded again."""

    folder: str
    spec: ShardSpec


class Shard(NamedTuple):
    update: UpdateInfo | None
    examples: list[Example]
    unusable: dict[str, str]  # the cause, by utterance id
    outage: Outage | None = None


def no_collation(shard: Any) -> Any:
    """A DataLoader's `collate_fn`. Here, so that a spawned worker need not import Lightning."""
    return shard


class ShardDataset(Dataset[Shard]):
    """Indexed by a `ShardSpec`. Features are made on the fly."""

    def __init__(self, config: Config, make_example: MakeExample) -> None:
        self.config = config
        self.make_example = make_example

    @cached_property
    def room_and_noise(self) -> RoomAndNoise:
        """Made on first use, since scoring needs none of its files."""
        return RoomAndNoise(self.config.augment, self.config.features.sample_rate_hz)

    def __getitem__(self, spec: ShardSpec) -> Shard:
        """Never raises for the audio, which would leave the other ranks waiting."""
        shard = Shard(spec.update, [], {})
        parts: Sequence[int | None] = spec.parts or [None] * len(spec.utterances)
        for utterance, speed, part in zip(spec.utterances, spec.speeds, parts, strict=True):
            # Twice, since the corpus may have come back between a failure and the look at it.
            for is_last_try in (False, True):
                try:
                    example = self._example(utterance, speed, spec.update)
                    shard.examples.append(example._replace(part=part))
                    break
                except AudioError as error:
                    augment = self.config.augment
                    others = filter(None, (augment.noise, augment.reverb) if spec.update else ())
                    for folder in (os.path.dirname(utterance.audio.path), *others):
                        if _is_away(folder):
                            return Shard(spec.update, [], {}, Outage(folder, spec))
                    if is_last_try:
                        shard.unusable[utterance.id] = str(error)
        return shard

    def _example(self, utterance: Utterance, speed: float, update: UpdateInfo | None) -> Example:
        config, rate_hz = self.config, self.config.features.sample_rate_hz
        wave = load_wave(utterance, rate_hz, speed)
        if config.data.trim_silence_db is not None:
            wave = trim_silence(wave, rate_hz, config.data.trim_silence_db)
        rng = (
            random.Random(digest([config.seed, update.epoch_start.epoch, utterance.id]))
            if update
            else None
        )
        wave = self.room_and_noise(wave, rng) if rng else wave
        seed = int(digest([config.seed, update and update.step, utterance.id]), 16) >> 1
        return build_example(self.make_example, utterance, wave, rng, config)._replace(seed=seed)


def _is_away(folder: str) -> bool:
    try:
        with os.scandir(folder or ".") as entries:
            return next(entries, None) is None  # a mount point with nothing on it
    except OSError:
        return True
