"""A `metadata.csv` beside its audio: LJSpeech's layout, Piper's, and Hugging Face's audiofolder."""

from pathlib import Path

from lightning_tts.corpora.corpus import TRAIN, Corpus, Place
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.metadata import read_metadata
from lightning_tts.corpora.readers.splits import splits_by_folder

METADATA_NAMES = ("metadata.csv", "metadata.tsv", "metadata.txt")


def is_ljspeech(root: Path) -> bool:
    return any((root / name).is_file() for name in METADATA_NAMES)


def read_ljspeech(root: Path, corpus: Corpus) -> None:
    path = next(root / name for name in METADATA_NAMES if (root / name).is_file())
    clips = Clips(corpus, root)
    table = read_metadata(corpus, path, clips, TRAIN)
    files = [row.clip.path for row in table.rows]
    is_audiofolder = "filename" in table.headings
    splits = (
        splits_by_folder(corpus, root, files) if is_audiofolder else dict.fromkeys(files, TRAIN)
    )
    for row in table.rows:
        if split := splits.get(row.clip.path):
            corpus.add(row.place, *row.clip, row.text, split=split, speaker=row.speaker)
    for name, audio in clips.paths.items():
        if name not in table.listed_ids:
            corpus.note(Place(str(audio)), "audio with no text", f"not in {path.name}", "not used")
