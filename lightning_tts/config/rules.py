"""Refuses a wrong value before any work is done."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from unicode_rbnf import RbnfEngine

from lightning_tts.config.lists import parse_paths
from lightning_tts.config.schema import CONFIG_FORMAT_VERSION, Config, Rule
from lightning_tts.config.units import parse_batch_limit, parse_memory, parse_seconds
from lightning_tts.errors import UserError, require_format

RULES: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "least": (lambda value, bound: value >= bound, "at least {}"),
    "above": (lambda value, bound: value > bound, "above {}"),
    "most": (lambda value, bound: value <= bound, "at most {}"),
    "below": (lambda value, bound: value < bound, "below {}"),
    "multiple_of": (lambda value, factor: value % factor == 0, "a multiple of {}"),
    "odd": (lambda value, _: value % 2 == 1, "odd"),
    "choices": (lambda value, choices: value in choices, "one of {}"),
}


def settings_of(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    """Every leaf of a config: its dotted key, its value and its field."""
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from settings_of(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, value, field


def describe_rule(name: str, argument: Any) -> str:
    return RULES[name][1].format(", ".join(argument) if name == "choices" else argument)


def check_config(config: Config) -> None:
    require_format(config.format_version, CONFIG_FORMAT_VERSION, "the config")
    values = {}
    for key, value, field in settings_of(config):
        values[key] = value
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, float) and not math.isfinite(item):
                raise UserError(f"{key}={value}: must be a finite number.")
            for name, argument in field.metadata.items():
                if name in RULES and item is not None and not RULES[name][0](item, argument):
                    raise UserError(f"{key}={value}: must be {describe_rule(name, argument)}.")
    for key, parse in _PARSERS.items():
        try:
            if values.get(key) is not None:
                parse(values[key])
        except (ValueError, LookupError) as error:
            raise UserError(f"{key}={values[key]}: {error}.") from None
    for key, holds, remedy in _relations(config):
        if not holds:
            raise UserError(f"{key}={values[key]}: {remedy}.")


def has_number_words(language: str) -> bool:
    """Whether digits can be spelt out in it."""
    return language in RbnfEngine.get_supported_languages()


def _check_limits(text: str) -> None:
    if re.search(r"(^|,)\s*\d+,\d+\s*[a-z]", text.lower()):
        raise ValueError("a comma separates the limits of several devices; write 1.5GB or 1500MB")
    for part in text.split(","):
        parse_memory(part, 1)


def canonical_language(code: str) -> str:
    """`EN`, `en-US` and `pt-pt` as unicode-rbnf names them: `en`, `en` and `pt_PT`."""
    known = {name.lower(): name for name in ("other", *RbnfEngine.get_supported_languages())}
    name = code.lower().replace("-", "_")
    return known.get(name) or known.get(name.partition("_")[0], code)


_PARSERS: dict[str, Callable[[str], object]] = {
    "memory.limit": _check_limits,
    "trainer.max_time": parse_seconds,
    "trainer.limit_val_batches": parse_batch_limit,
    "data.encoding": "x".encode,
}


def _relations(config: Config) -> Iterator[Rule]:
    data, features, language = config.data, config.features, config.text.language
    yield (
        "text.language",
        language == "other" or has_number_words(language) or config.model.has_own_languages,
        "give a language code such as en, es or ja, or `other` to keep digits",
    )
    yield (
        "trainer.strategy",
        config.trainer.strategy in ("auto", "ddp", "ddp_find_unused_parameters_true"),
        "must be auto or ddp. The supervisor starts the ranks, and each must be able to redo its "
        "shard with no collective, which sharded strategies rule out",
    )
    yield "augment.speeds", bool(config.augment.speeds), "list at least one speed, as in [1.0]"
    snr_db = config.augment.noise_snr_db
    is_range = len(snr_db) == 2 and snr_db[0] <= snr_db[1]
    yield "augment.noise_snr_db", is_range, "give the lowest and the highest, as in [5,20]"
    yield (
        "data.weights",
        len(data.weights) in (0, len(parse_paths(data.root))),
        "give one weight for each corpus, as in data.root=[A,B] data.weights=[1,3]",
    )
    yield (
        "data.max_utterance_seconds",
        data.max_utterance_seconds > data.min_utterance_seconds,
        "must be above data.min_utterance_seconds",
    )
    yield (
        "features.max_frequency_hz",
        features.max_frequency_hz <= features.sample_rate_hz / 2,
        "must be at most half of features.sample_rate_hz",
    )
    yield (
        "features.hop_samples",
        features.hop_samples <= features.n_fft / 2,
        "must be at most half of features.n_fft",
    )
    yield from config.model.rules(config)
