"""lhotse's files: cuts, recordings with supervisions, or Shar; JSON lines or JSON, zipped or not.

lhotse parses each entry. The lines are read here, since lhotse decodes them in the locale's
encoding and does not number them.
"""

import gzip
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lhotse.serialization import deserialize_item
from lhotse.shar import TarIterator

from lightning_tts.corpora.corpus import TRAIN, Corpus, CorpusError, Place
from lightning_tts.corpora.readers.csj_manifests import Talks, is_csj_unit
from lightning_tts.corpora.readers.cuts import CutReader
from lightning_tts.corpora.readers.splits import assign_splits, may_be_trained_on, split_named
from lightning_tts.corpora.readers.text_files import require_size_limit
from lightning_tts.log import listed

MAX_MANIFEST_LINE_BYTES = 64 * 1024**2  # a cut of a whole talk holds all its supervisions
_SUFFIX = re.compile(r"\.jsonl?(\.gz)?$")
_SHARD = re.compile(r"cuts(\.\d+)\.jsonl")


def _manifests(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if _SUFFIX.search(root.name) else []
    files = sorted(path for path in root.glob("[!.]*") if _SUFFIX.search(path.name))
    cuts = [path for path in files if "cuts" in path.name]
    if any(split_named(path.name) or may_be_trained_on(path.name) for path in cuts):
        return cuts
    return cuts + [path for path in files if "supervisions" in path.name]


def is_manifests(root: Path) -> bool:
    """Whether `root` is a manifest, or a folder of them."""
    return bool(_manifests(root))


def read_manifests(root: Path, corpus: Corpus) -> None:
    """Add the supervisions of each manifest, to the split that its name gives."""
    paths = _manifests(root)
    # icefall keeps the cuts that it has rewritten.
    if backups := [path for path in paths if path.name.startswith("bak.") and path != root]:
        cause = f"{listed([path.name for path in backups], 2)}: earlier copies of manifests"
        corpus.note(Place(str(root)), "backup", cause, "not used")
    paths = [path for path in paths if path not in backups]
    for path, split in ({root: TRAIN} if root.is_file() else assign_splits(corpus, paths)).items():
        read = _read_supervisions if "supervisions" in path.name else _read_cuts
        read(CutReader(corpus, path.parent, split), path)


def _read_supervisions(reader: CutReader, path: Path) -> None:
    beside = path.with_name(path.name.replace("supervisions", "recordings"))
    recordings, talks = {item.id: item for _, item in _items(reader, beside)}, Talks()
    for place, part in _items(reader, path):
        with reader.skipping(place):
            recording = recordings[part.recording_id]
            if is_csj_unit(part):
                (source,) = recording.sources
                talks.collect(place, part, reader.local_file(place, source.type, source.source))
            else:
                reader.add_supervision(place, part, recording)
    talks.add_to(reader.corpus, path, reader.split)


def _read_cuts(reader: CutReader, path: Path) -> None:
    shard = _SHARD.match(path.name)
    files = path.parent.glob(f"[!.]*{shard[1]}.*") if shard else ()
    fields = {file.name.partition(".")[0]: _shard_values(reader.corpus, file) for file in files}
    for place, cut in _items(reader, path):
        with reader.skipping(place):
            for name in fields.keys() - {"cuts", "features"}:
                setattr(cut, name, next(value for id, value in fields[name] if id == cut.id))
            reader.add_cut(place, cut)


def _items(reader: CutReader, path: Path) -> Iterator[tuple[Place, Any]]:
    for place, entry in _entries(reader.corpus, path):
        with reader.skipping(place):
            yield place, deserialize_item(entry)


def _entries(corpus: Corpus, path: Path) -> Iterator[tuple[Place, Any]]:
    corpus.watch(path)
    place = Place(str(path))
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            if ".jsonl" not in path.name:
                require_size_limit(path)
                yield from ((place, entry) for entry in json.load(file))
                return
            lines = iter(lambda: file.readline(MAX_MANIFEST_LINE_BYTES), b"")
            for number, line in enumerate(lines, 1):
                place = Place(place.file, number)
                if len(line) == MAX_MANIFEST_LINE_BYTES:
                    raise ValueError(f"the line is over the limit of {len(line):,} bytes")
                if line.strip():
                    yield place, json.loads(line)
    except (OSError, EOFError, ValueError, TypeError, RecursionError, zlib.error) as error:
        raise CorpusError(
            place, f"not a whole lhotse manifest ({error}). Write it again with lhotse."
        ) from None


def _shard_values(corpus: Corpus, path: Path) -> Iterator[tuple[str, Any]]:
    """Each cut's id and its value, from a file such as `recording.000000.tar`."""
    corpus.watch(path)
    try:
        if path.suffix == ".tar":
            members = TarIterator(path.absolute())
            yield from ((name.with_suffix("").as_posix(), value) for value, name in members)
        else:
            field = path.name.partition(".")[0]
            yield from ((row["cut_id"], row.get(field)) for _, row in _entries(corpus, path))
        raise EOFError("it ends before its cuts do")
    except (tarfile.TarError, EOFError, RuntimeError) as error:
        cause = f"this shard is damaged ({error}). Copy it again."
        raise CorpusError(Place(str(path)), cause) from None
