"""Reads and filters a corpus once, across ranks and runs, until one of its files changes."""

import dataclasses
import sys
from contextlib import suppress

from filelock import FileLock

from lightning_tts.corpora.corpus import CorpusError, stamp
from lightning_tts.corpora.preparation.filtering import CorpusRules, filter_corpus
from lightning_tts.corpora.preparation.sources import read_sources
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import UserError, warn
from lightning_tts.files import cache_dir, digest, write_bytes


def prepare(task: CorpusRules) -> PreparedCorpus:
    """Never raises for a fault in the corpus: see `refusal` and `problems`."""
    path = cache_dir("corpora") / f"{_cache_key(task)}.json"
    with FileLock(path.with_suffix(".lock")):
        with suppress(UserError):  # a missing or damaged cache is made again
            cached = PreparedCorpus.load(path)
            if all(stamp(file) == before for file, before in cached.stamps.items()):
                return cached
        try:
            corpus = read_sources(task.config.data, needs_text=task.needs_text)
            prepared = filter_corpus(corpus, task)
        except CorpusError as error:
            return PreparedCorpus(problems=[error.problem], refusal=str(error))
        try:
            write_bytes(path, prepared.to_json())
        except OSError as error:
            warn(f"{path}: the prepared corpus could not be cached ({error.strerror}).")
        return prepared


def _cache_key(task: CorpusRules) -> str:
    config = task.config
    data = dataclasses.replace(config.data, max_duration=0, num_workers=None, weights=[])
    settings = data, config.text, config.features, config.augment, config.model, config.recipe.task
    # Upgraded or edited code may treat the same files differently.
    code = [stamp(path) for path in task.source_files()]
    symbols = task.symbols.names or task.inherited_symbols()
    return digest([settings, symbols, code, sys.getfilesystemencoding()])
