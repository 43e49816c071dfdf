"""Kaldi data folders: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`.

The root is one such folder, or holds several with names like train, dev and test.
"""

import math
import os
from pathlib import Path

from lightning_tts.corpora.corpus import TRAIN, Corpus, Place, Span
from lightning_tts.corpora.readers.annotations import remove_annotations
from lightning_tts.corpora.readers.commands import audio_from_command, catted_file
from lightning_tts.corpora.readers.splits import assign_splits, split_named
from lightning_tts.corpora.readers.text_files import read_lines

Table = dict[str, tuple[Place, str]]


def is_kaldi(root: Path) -> bool:
    folders = [path.parent.name for path in root.glob("*/wav.scp")]
    return (root / "wav.scp").is_file() or len(folders) > 1 or any(map(split_named, folders))


def read_kaldi(root: Path, corpus: Corpus) -> None:
    if (root / "wav.scp").is_file():
        return _read_folder(root, TRAIN, corpus)
    folders = sorted(path.parent for path in root.glob("*/wav.scp"))
    # Kaldi's recipes leave subsets and perturbed copies of the training set beside it.
    for folder, split in assign_splits(corpus, folders, one_training_set=True).items():
        _read_folder(folder, split, corpus)


def _read_folder(folder: Path, split: str, corpus: Corpus) -> None:
    corpus.watch(folder)
    sources = _read_table(corpus, folder / "wav.scp")
    paths = {name: _audio_path(corpus, folder, *entry) for name, entry in sources.items()}
    has_text = corpus.needs_text or (folder / "text").exists()
    texts = _read_table(corpus, folder / "text") if has_text else {}
    speakers = _read_table(corpus, folder / "utt2spk") if (folder / "utt2spk").exists() else {}
    has_segments = (folder / "segments").exists()
    segments = _read_table(corpus, folder / "segments") if has_segments else sources
    if not corpus.needs_text:
        texts = {name: (place, "") for name, (place, _) in segments.items()} | texts
    for name, (place, text) in texts.items():
        if name not in segments:
            cause = f"{name}: not in {'segments' if has_segments else 'wav.scp'}; add it there"
            corpus.skip(place, "text with no audio", cause, split)
            continue
        recording, span = name, Span()
        if has_segments:
            place, segment = segments[name]
            try:
                recording, span = _parse_segment(segment)
            except ValueError:
                cause = f"{name}: expected `utterance recording start end`, with times like 1.25"
                corpus.skip(place, "bad row", cause, split)
                continue
        if recording not in paths:
            cause = f"{name}: {recording} is not in wav.scp"
            corpus.skip(place, "text with no audio", cause, split)
            continue
        text = remove_annotations(corpus, texts[name][0], text)
        speaker = speakers[name][1] if name in speakers else ""
        corpus.add(place, name, paths[recording], text, split=split, speaker=speaker, span=span)
    for name, (place, _) in segments.items():
        if name not in texts:
            corpus.skip(place, "audio with no text", f"{name}: not in `text`; add it there", split)


def _read_table(corpus: Corpus, path: Path) -> Table:
    table: Table = {}
    file = str(path)
    for number, line in read_lines(corpus, path):
        key, *rest = line.split(maxsplit=1)
        entry = Place(file, number), "".join(rest).strip()
        first = table.setdefault(key, entry)
        if first is not entry:
            how = "" if first[1] == entry[1] else ", differently; delete one of the two"
            cause = f"{key}: already given on line {first[0].line}{how}"
            corpus.note(entry[0], "duplicate", cause, "the first is used")
    return table


def _parse_segment(text: str) -> tuple[str, Span]:
    recording, start, end, *channel = text.split()
    if len(channel) > 1 or not math.isfinite(float(start) + float(end)):
        raise ValueError(text)
    end_seconds = None if float(end) == -1 else float(end)
    return recording, Span(float(start), end_seconds, int(channel[0]) if channel else None)


def _audio_path(corpus: Corpus, folder: Path, place: Place, source: str) -> str:
    if source.endswith("|"):
        source = catted_file(source[:-1]) or source
    # Kaldi resolves relative paths from the recipe's folder, two above the data folder.
    bases = [folder, folder.parent, folder.parent.parent, Path.cwd()]
    words = source.split() if source.endswith("|") else [source.strip('"').replace("\\", "/")]
    relative = [word for word in words if not os.path.isabs(word)]
    base = next((b for b in bases if any(os.path.isfile(b / word) for word in relative)), folder)
    if source.endswith("|"):
        return str(audio_from_command(corpus, place, source[:-1].strip(), base))
    return os.path.normpath(base / words[0])
