"""The audio of lhotse Shar, where `recording.000000.tar` lies beside `cuts.000000.jsonl.gz`."""

import tarfile
from pathlib import Path

from lightning_tts.corpora.corpus import Corpus, CorpusError, Place, stamp
from lightning_tts.files import cache_dir, digest, write_bytes


def unpack_shard(corpus: Corpus, cuts: Path) -> dict[str, Path]:
    """Each cut's audio file. Training reads in its own order, so they are copied to the cache."""
    archive = cuts.with_name(cuts.name.replace("cuts", "recording").partition(".json")[0] + ".tar")
    corpus.watch(archive)
    folder = cache_dir("audio") / digest([archive.absolute(), stamp(archive)])
    files = {}
    try:
        with tarfile.open(archive) as members:
            for index, member in enumerate(members):
                cut_id, _, suffix = member.name.rpartition(".")
                if suffix in ("json", "nodata", "nometa") or not member.isfile():
                    continue
                # Named by number, since an id may hold anything.
                files[cut_id] = folder / f"{index}.audio"
                if not files[cut_id].exists() and (source := members.extractfile(member)):
                    write_bytes(files[cut_id], source.read())
    except (tarfile.TarError, FileNotFoundError) as error:
        cause = f"this shard of audio is missing or damaged ({error}). Copy it again."
        raise CorpusError(Place(str(archive)), cause) from None
    return files
