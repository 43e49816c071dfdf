"""Assigns a corpus's parts, such as folders or manifests, to splits by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TypeVar

from lightning_tts.config.lists import parse_list
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, CorpusError, Place, kind_of
from lightning_tts.corpora.readers.clips import AUDIO_FOLDERS
from lightning_tts.log import counted, listed

Part = TypeVar("Part", Path, str)

_TEST = re.compile(r"(?<![a-z])(te?st|eval|h[eo]ld[_-]?out)(uation|ing)?(set|data)?(?![a-z]).*")
_MAY_BE_HELD_OUT = re.compile(r"test|eval|(?<![a-z])[de]t\d")  # `testA`, and CHiME's `et05`
_MAY_BE_TRAINING = re.compile(r"(?<![a-z])train|train(?![a-z])")
_WITHOUT_SET = re.compile(  # as in `train_nodev` and `train_without_dev_or_test`
    r"(?<![a-z])(no[nt]?|wo|without|minus|except|excl(uding)?)"
    r"([\W_]?((and|or|in|for)[\W_])?(dev|val|te?st|eval|train|h[eo]ld[_-]?out)[a-z]*)+"
)
_CAMEL_CASE = re.compile(r"(?<=[A-Za-z])(?=[A-Z][a-z])")
_DEV_WORDS = r"(dev|development|val|valid|validation)(set|data)?"
_TRAIN_WORDS = r"(train|training|trn)(set|data)?"
_NOT_FOR_TRAINING = {"invalid", "invalidated", "musan", "noise", "noises", "other", "rir", "rirs"}
_KIND_WORDS = re.compile(r"cuts(?![a-z])|supervisions|manifests?")
_UNASSIGNED = "unassigned"  # Common Voice's word for a row that is in no split
_LOOSE_FILES = "*.*"  # the part that the files in no folder of their own make


def split_named(name: str) -> str | None:
    """`train_dev` is validation data, `dev-clean` too; `x_test-other` is the set `test-other`."""
    name = _WITHOUT_SET.sub("", _CAMEL_CASE.sub("_", name).lower()).strip("_- ")
    words = " ".join(_words(name))
    is_training = re.search(rf"\b{_TRAIN_WORDS}\b(?! {_DEV_WORDS}\b)", words)
    if test := _TEST.search(name):
        return None if is_training else test[0]  # `train_test` could be either, or both
    if is_training:
        return TRAIN
    # Elsewhere in a name, cv is Common Voice, and tr is Turkish.
    if re.search(rf"\b{_DEV_WORDS}\b|\bcv$", words):
        return DEV
    if re.search(r"\b(unused|excluded)\b", words):
        return UNUSED
    return TRAIN if re.fullmatch(r"tr( sp.*)?|csj (non)?core", words) else None


def may_be_trained_on(name: str) -> bool:
    """False for the usual names of noise and of rejected clips, and for a hint of a test set."""
    return _NOT_FOR_TRAINING.isdisjoint(_words(name)) and not _MAY_BE_HELD_OUT.search(name.lower())


def assign_splits(
    corpus: Corpus, parts: Iterable[Path], *, one_training_set: bool = False
) -> dict[Path, str]:
    """The parts to read, with their splits. The rest are reported.

    Training parts come last, so that an id that is repeated stays out of training.
    With `one_training_set`, further training parts are taken for subsets or copies of the first.
    """
    names = {part: re.sub(r"\.(jsonl?|tsv)(\.gz)?$", "", part.name) for part in parts}
    splits = {part: split_named(name) for part, name in names.items()}
    training = [part for part in names if splits[part] == TRAIN]
    if one_training_set:
        training.sort(key=lambda part: (not _WITHOUT_SET.search(names[part]), len(names[part])))
        splits |= dict.fromkeys(training[1:])
    if not training:
        hints = [_MAY_BE_TRAINING.search(name.lower()) for name in names.values()]
        is_unsplit = not (any(splits.values()) or any(hints) or one_training_set)
        for part, name in names.items():
            words = set(_words(name))
            # `my_cuts` beside `my_cuts_dev` adds no word that could name another split.
            is_base_name = all(words <= set(_words(other)) for other in names.values())
            is_allowed = (len(names) == 1 and not _TEST.search(name.lower())) or may_be_trained_on(
                name
            )
            if splits[part] is None and is_allowed and (is_unsplit or is_base_name):
                splits[part] = TRAIN
    splits = _apply_settings(corpus, names, splits)
    for part, name in names.items():
        if splits[part] is None:
            corpus.note(Place(str(part)), "unknown split", _unknown_split(name), "not used")
    ordered = sorted(names, key=lambda part: (splits[part] == TRAIN, part))
    return {part: split for part in ordered if (split := splits[part])}


def splits_by_value(corpus: Corpus, rows: Sequence[tuple[Place, str]]) -> dict[str, str]:
    """The split for each value in a table's `split` column. Rows with no split are not used."""
    firsts = {value: place for place, value in reversed(rows)}
    names = {value: value or _UNASSIGNED for value in sorted(firsts)}
    splits = _apply_settings(corpus, names, {value: split_named(value) for value in names})
    for value, name in names.items():
        if splits[value] is None:
            cause = f"the split {name!r} is {_unknown_split(name)}"
            if name != _UNASSIGNED and not any(asdict(corpus.config.splits).values()):
                raise CorpusError(firsts[value], f"{cause}.")
            count = counted(sum(other == value for _, other in rows), "row")
            corpus.note(firsts[value], "unknown split", cause, f"{count} not used")
    return {value: split for value, split in splits.items() if split}


def splits_by_folder(corpus: Corpus, root: Path, files: Iterable[Path]) -> dict[Path, str]:
    """The split of each file to use, from folders such as `data/test/` or `ann/test/`."""

    @cache
    def part_of(folder: Path) -> Path:
        names = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        candidates = [
            root.joinpath(*names[:depth])
            for depth, name in enumerate(names, 1)
            if name.lower() not in ("data", *AUDIO_FOLDERS)
        ]
        named = [candidate for candidate in candidates if split_named(candidate.name)]
        held_out = [candidate for candidate in named if split_named(candidate.name) != TRAIN]
        return (held_out or named or candidates or [root / _LOOSE_FILES])[0]

    parts = {file: part_of(file.parent) for file in files}
    splits = assign_splits(corpus, set(parts.values()))
    used = {file: splits[part] for file, part in parts.items() if part in splits}
    return dict(sorted(used.items(), key=lambda item: item[1] == TRAIN))  # training comes last


def require_named_parts(corpora: list[Corpus]) -> None:
    """Refuses a name in `data.splits` that none of the corpora has."""
    config = corpora[0].config
    names = sorted(name for corpus in corpora for name in corpus.part_names)
    for setting, patterns in asdict(config.splits).items():
        for pattern in parse_list(patterns or ""):
            if not any(_matches(name, [pattern]) for name in names):
                remedy = (
                    f"none of {listed(names, 20)}. Give one of these names."
                    if names
                    else "nothing, since the corpus has no folders or manifests to choose from. "
                    "Remove the setting, and give other corpora as data.dev and data.test."
                )
                cause = f"{pattern} in data.splits.{setting} matches {remedy}"
                raise CorpusError(Place(config.root or ""), cause)


def _unknown_split(name: str) -> str:
    return (
        "not the training, validation or test set. To use it, set "
        f"data.splits.train={name}, or data.splits.dev or data.splits.test"
    )


def _explain(corpus: Corpus, splits: dict[str, str]) -> None:
    settings = asdict(corpus.config.splits)
    groups = defaultdict(list)
    for name, split in sorted(splits.items()):
        if _matches(name, parse_list(settings.get(kind_of(split)) or "")):
            groups[split, f"by data.splits.{kind_of(split)}"].append(name)
        elif split_named(name):
            groups[split, "by name"].append(name)
        elif name != _LOOSE_FILES:
            groups[split, "since no part is named for training"].append(name)
    for (split, why), names in groups.items():
        corpus.explain(split, f"{listed(names)}, {why}")


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", _KIND_WORDS.sub(" ", name.lower()))


def _apply_settings(
    corpus: Corpus, names: dict[Part, str], inferred: dict[Part, str | None]
) -> dict[Part, str | None]:
    """A split that `data.splits` names has those parts and no others. Records the reasons."""
    splits = dict(inferred)
    for setting, patterns in asdict(corpus.config.splits).items():
        wanted = parse_list(patterns or "")
        chosen = {part for part, name in names.items() if _matches(name, wanted)}
        for part, split in splits.items():
            kind = split and kind_of(split)
            if part in chosen and kind != setting:
                splits[part] = setting
            elif chosen and part not in chosen and kind == setting:
                splits[part] = None
    corpus.part_names.update(set(names.values()) - {_LOOSE_FILES})
    _explain(corpus, {names[part]: split for part, split in splits.items() if split})
    return splits


def _matches(name: str, patterns: list[str]) -> bool:
    """`XL` matches `XL` and `giga_cuts_XL`."""
    return any(fnmatchcase(name, p) or fnmatchcase(name, f"*_{p}") for p in patterns)
