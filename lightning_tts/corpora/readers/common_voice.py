"""Mozilla Common Voice: one language's `clips/`, and a table for each split."""

from pathlib import Path

from lightning_tts.corpora.corpus import Corpus
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.metadata import read_metadata
from lightning_tts.corpora.readers.splits import assign_splits

# validated.tsv repeats the first three. The others hold clips that listeners have not approved.
_TABLES = ("train.tsv", "dev.tsv", "test.tsv", "validated.tsv", "invalidated.tsv", "other.tsv")


def is_common_voice(root: Path) -> bool:
    return (root / "clips").is_dir() and any((root / name).is_file() for name in _TABLES)


def read_common_voice(root: Path, corpus: Corpus) -> None:
    clips = Clips(corpus, root)
    tables = [root / name for name in _TABLES if (root / name).is_file()]
    for table, split in assign_splits(corpus, tables).items():
        for row in read_metadata(corpus, table, clips, split).rows:
            corpus.add(row.place, *row.clip, row.text, split=split, speaker=row.speaker)
