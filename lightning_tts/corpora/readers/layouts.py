"""Detects a corpus's layout, and calls its reader."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lightning_tts.config.schema import DataConfig, SplitsConfig
from lightning_tts.corpora.corpus import TRAIN, Corpus, CorpusError, Place, speed_of
from lightning_tts.corpora.readers import (
    an4,
    common_voice,
    csj,
    json_lines,
    kaldi,
    librispeech,
    ljspeech,
    manifests,
    sidecars,
    vctk,
)
from lightning_tts.corpora.readers.splits import assign_splits, split_named

Reader = Callable[[Path, Corpus], None]
_SPEED_AFFIX = re.compile(r"_[st]p\d\.\d+|(?<![^/_-])sp\d\.\d+-")  # lhotse's, and Kaldi's

# In the order tried; the last two search subfolders, so they are slower.
LAYOUTS: dict[str, tuple[Callable[[Path], bool], Reader]] = {
    "lhotse manifests": (manifests.is_manifests, manifests.read_manifests),
    "LJSpeech": (ljspeech.is_ljspeech, ljspeech.read_ljspeech),
    "AN4": (an4.is_an4, an4.read_an4),
    "Kaldi": (kaldi.is_kaldi, kaldi.read_kaldi),
    "NeMo manifests": (json_lines.is_nemo, json_lines.read_nemo),
    "audiofolder": (json_lines.is_audiofolder, json_lines.read_audiofolder),
    "Common Voice": (common_voice.is_common_voice, common_voice.read_common_voice),
    "VCTK": (vctk.is_vctk, vctk.read_vctk),
    "LibriSpeech": (librispeech.is_librispeech, librispeech.read_librispeech),
    "CSJ": (csj.is_csj, csj.read_csj),
}


def read_corpus(root: Path, config: DataConfig, *, needs_text: bool = True) -> Corpus:
    """Read the corpus at `root`. Unless `needs_text`, a missing transcript is read as ""."""
    if not root.exists():
        raise CorpusError(Place(str(root)), "does not exist. Correct the path to the corpus.")
    corpus = Corpus(config, needs_text=needs_text)
    try:
        _read(root, corpus)
    except OSError as error:
        place = Place(str(error.filename or root))
        raise CorpusError(place, f"cannot be read ({error.strerror}).") from None
    splits = corpus.splits()
    for split in splits - corpus.reasons.keys():
        why = "the corpus names no other split" if splits == {TRAIN} else "the corpus's own set"
        corpus.explain(split, why)
    apply_conventions(corpus)
    return corpus


def apply_conventions(corpus: Corpus) -> None:
    """Act on what ids say in any layout: CSJ's talks, and copies at another speed."""
    csj.apply_csj_rules(corpus)
    originals = {name: _SPEED_AFFIX.sub("", name) for name in corpus.utterances}
    perturbed = {
        originals[name]
        for name, u in corpus.utterances.items()
        if originals[name] != name or speed_of(u.transforms) != 1
    }
    for name, u in corpus.utterances.items():
        if originals[name] in perturbed:
            corpus.utterances[name] = u._replace(keeps_speed=True)
            corpus.explain(u.split, "augment.speeds is not applied to clips that come perturbed")


def _layout_of(root: Path) -> str | None:
    if root.is_file() and json_lines.is_nemo(root):  # any other JSON file is taken for lhotse's
        return "NeMo manifests"
    return next((name for name, (matches, _) in LAYOUTS.items() if matches(root)), None)


def _read(root: Path, corpus: Corpus) -> None:
    corpus.watch(root)
    if layout := _layout_of(root):
        corpus.layout = layout
        return LAYOUTS[layout][1](root, corpus)
    # An archive unpacks into a folder of its own.
    inside = [path for path in root.glob("[!.]*") if path.name != "__MACOSX"]
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
        return _read(inside[0], corpus)
    for parent in (root, root / "data"):
        folders = [path for path in sorted(parent.glob("[!.]*")) if path.is_dir()]
        is_split = any(vars(corpus.config.splits).values())
        if any((is_split or split_named(path.name)) and _layout_of(path) for path in folders):
            corpus.watch(parent)
            return _read_split_folders(folders, corpus)
    if sidecars.is_sidecars(root):
        corpus.layout = "sidecar transcripts"
        return sidecars.read_sidecars(root, corpus)
    raise CorpusError(
        Place(str(root)),
        "is not a corpus in a known layout. Give the folder that holds metadata.csv or "
        "metadata.jsonl, wav.scp (Kaldi), lhotse's or NeMo's manifests, audio files beside .txt, "
        ".lab, .srt or .vtt files of the same name, or a copy of AN4, Common Voice, CSJ, "
        "LibriSpeech, LibriTTS or VCTK.",
    )


def _read_split_folders(folders: list[Path], corpus: Corpus) -> None:
    """Folders such as train/ and test/, each a corpus of its own."""
    parts = list(filter(_layout_of, folders))
    for folder in folders:
        if folder not in parts and split_named(folder.name):
            corpus.note(Place(str(folder)), "audio with no text", "in no known layout", "not used")
    for folder, split in assign_splits(corpus, parts).items():
        # data.splits has named the folders, and does not apply inside them.
        part = Corpus(replace(corpus.config, splits=SplitsConfig()), needs_text=corpus.needs_text)
        _read(folder, part)
        corpus.layout = part.layout
        if split != TRAIN:
            part.rename_splits(dict.fromkeys(part.splits() | set(part.lost), split))
        corpus.add_findings(part, f"{folder.name}: ")
        for name, utterance in part.utterances.items():
            first = corpus.utterances.get(name)
            if first and (first.audio, first.start) != (utterance.audio, utterance.start):
                name = f"{folder.name}/{name}"
            corpus.insert(utterance._replace(id=name))
