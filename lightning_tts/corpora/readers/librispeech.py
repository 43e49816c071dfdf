"""LibriSpeech and LibriTTS: `subset/speaker/chapter/` holds clips and one list of their texts.

A line is `id TEXT` in LibriSpeech's `.trans.txt`, and `id, original, normalized` with tabs in
LibriTTS's `.trans.tsv`.
"""

import re
from pathlib import Path

from lightning_tts.corpora.corpus import Corpus, Place
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.splits import splits_by_folder
from lightning_tts.corpora.readers.text_files import read_lines

_PATTERN = "[!.]*.trans.t[xs][tv]"


def is_librispeech(root: Path) -> bool:
    return any(next(root.glob("*/" * depth + _PATTERN), None) for depth in range(4))


def read_librispeech(root: Path, corpus: Corpus) -> None:
    chapters = [path for path in corpus.walk(root) if path.match(_PATTERN)]
    for path, split in splits_by_folder(corpus, root, chapters).items():
        _read_chapter(corpus, path, split)


def _read_chapter(corpus: Corpus, path: Path, split: str) -> None:
    clips = Clips(corpus, path.parent)
    for number, line in read_lines(corpus, path):
        place = Place(str(path), number)
        name, *rest = line.split(maxsplit=1)
        text = "".join(rest).strip()
        if path.suffix == ".tsv":
            text = text.split("\t")[:2][-1]
        if clip := clips.find(name):
            corpus.add(place, *clip, text, split=split, speaker=re.split("[-_]", clip.id)[0])
        else:
            cause = f"{name[:200]}: the audio file is missing from {path.parent}"
            corpus.skip(place, "unreadable audio", f"{cause}; add it or correct the line", split)
