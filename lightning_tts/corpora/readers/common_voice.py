"""Mozilla Common Voice: one language's `clips/`, and a table for each split.

Its Spontaneous Speech has `audios/`, and one table with a `split` column.
"""

from pathlib import Path

from lightning_tts.corpora.corpus import TRAIN, Corpus
from lightning_tts.corpora.readers.annotations import remove_annotations
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.metadata import read_metadata
from lightning_tts.corpora.readers.splits import assign_splits

# validated.tsv repeats the first three. The others hold clips that listeners have not approved.
_TABLES = ("train.tsv", "dev.tsv", "test.tsv", "validated.tsv", "invalidated.tsv", "other.tsv")
_SPONTANEOUS_TABLES = "ss-corpus-*.tsv"


def is_common_voice(root: Path) -> bool:
    """Whether `root` is one language's folder, of either kind."""
    is_scripted = (root / "clips").is_dir() and any((root / name).is_file() for name in _TABLES)
    return is_scripted or any(root.glob(_SPONTANEOUS_TABLES))


def read_common_voice(root: Path, corpus: Corpus) -> None:
    """Add each row, to the split of its table or its column."""
    clips = Clips(corpus, root)
    spontaneous = dict.fromkeys(sorted(root.glob(_SPONTANEOUS_TABLES)), TRAIN)
    tables = [root / name for name in _TABLES if (root / name).is_file()]
    for table, split in (spontaneous or assign_splits(corpus, tables)).items():
        for row in read_metadata(corpus, table, clips, split).rows:
            text = remove_annotations(corpus, row.place, row.text) if spontaneous else row.text
            corpus.add(row.place, *row.clip, text, split=row.split, speaker=row.speaker)
