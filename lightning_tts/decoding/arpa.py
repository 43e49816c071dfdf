"""ARPA language models as people have them. The files may hold gigabytes, so none is read whole."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lightning_tts.corpora.corpus import stamp
from lightning_tts.decoding.ngrams import START, STOP, UNKNOWN
from lightning_tts.errors import UserError
from lightning_tts.files import atomic_write, cache_dir, digest
from lightning_tts.reading import is_compressed, open_bytes

_HEADER = b"\\data\\"
_BOM = b"\xef\xbb\xbf"
_KENLM_BINARY = b"mmap lm "
_HEAD_BYTES = 2**16


def clean_arpa(path: Path) -> Path | None:
    """The file, or a copy in the cache in the one form that KenLM reads. None if it is not ARPA."""
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_KENLM_BINARY):
        raise UserError(f"{path}: is in KenLM's binary form. Give the ARPA file it was built from.")
    if _HEADER not in head.removeprefix(_BOM).split():
        return None
    if head.lstrip().startswith(_HEADER) and b"\t" in head and not is_compressed(path):
        return path
    copy = cache_dir("language-models") / f"{digest([str(path.resolve()), stamp(path)])}.arpa"
    if not copy.exists():
        with open_bytes(path) as file, atomic_write(copy) as out:
            order = None  # before the header
            for line in file:
                fields = line.removeprefix(_BOM).split()
                if fields[:1] == [_HEADER]:
                    order = 0
                elif len(fields) == 1 and fields[0].endswith(b"-grams:") and order is not None:
                    order += 1
                elif order and len(fields) > order:
                    words = b" ".join(fields[1 : order + 1])
                    fields = [b"\t".join([fields[0], words, *fields[order + 1 :]])]
                if order is not None:
                    out.write(b" ".join(fields) + b"\n")
    return copy


def unigrams(arpa: Path) -> Iterator[str]:
    with arpa.open("rb") as file:
        lines = (line.decode("utf-8", "replace").split() for line in file)
        if ["\\1-grams:"] not in islice(lines, _HEAD_BYTES):
            raise UserError(f"{arpa}: has no `\\1-grams:` line. Make the ARPA file again.")
        for fields in lines:
            if fields and fields[0].startswith("\\"):
                return
            if len(fields) > 1 and fields[1].lower() not in (START, STOP, UNKNOWN):
                yield fields[1]
