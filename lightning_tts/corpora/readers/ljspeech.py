"""A `metadata.csv` beside its audio: LJSpeech's layout, Piper's, and Hugging Face's audiofolder."""

from pathlib import Path

from lightning_tts.corpora.corpus import TRAIN, Corpus, Place
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.metadata import read_metadata
from lightning_tts.corpora.readers.splits import splits_by_folder

_NAMES = ("metadata.csv", "metadata.tsv", "metadata.txt")  # in order of preference


def _tables(root: Path) -> list[Path]:
    found = [path for path in sorted(root.glob("[mM]*.*")) if path.is_file()]
    return [path for name in _NAMES for path in found if path.name.lower() == name]


def is_ljspeech(root: Path) -> bool:
    """Whether `root` holds such a table, with its name in any case."""
    return bool(_tables(root))


def read_ljspeech(root: Path, corpus: Corpus) -> None:
    """Add each row, to the split that its column or an audiofolder's folder gives it."""
    path = _tables(root)[0]
    clips = Clips(corpus, root)
    table = read_metadata(corpus, path, clips, TRAIN)
    files = [row.clip.path for row in table.rows if row.split == TRAIN]
    is_audiofolder = "filename" in table.headings
    splits = (
        splits_by_folder(corpus, root, files) if is_audiofolder else dict.fromkeys(files, TRAIN)
    )
    for row in table.rows:
        if split := splits.get(row.clip.path) if row.split == TRAIN else row.split:
            corpus.add(row.place, *row.clip, row.text, split=split, speaker=row.speaker)
    for name, audio in clips.paths.items():
        if name not in table.listed_ids:
            corpus.note(Place(str(audio)), "audio with no text", f"not in {path.name}", "not used")
