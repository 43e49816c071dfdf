"""Reads and filters a corpus once, across ranks and runs, until one of its files changes."""

import dataclasses
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from lhotse import CutSet

from lightning_tts.corpora.corpus import DEV, TEST, TRAIN, Corpus, CorpusError, Place, stamp
from lightning_tts.corpora.preparation.earlier_runs import runs_behind
from lightning_tts.corpora.preparation.filtering import CorpusRules, filter_corpus
from lightning_tts.corpora.preparation.sources import read_sources
from lightning_tts.corpora.prepared import CORPUS_FILE, PreparedCorpus
from lightning_tts.corpora.readers.cuts import CutReader
from lightning_tts.corpora.readers.layouts import apply_conventions
from lightning_tts.errors import UserError, warn
from lightning_tts.files import cache_dir, digest, write_bytes
from lightning_tts.registry import source_files


def prepare(task: CorpusRules) -> PreparedCorpus:
    """Never raises for a fault in the corpus: see `refusal` and `problems`."""
    path = cache_dir("corpora") / f"{_cache_key(task)}.json"
    with FileLock(path.with_suffix(".lock")):
        with suppress(UserError):  # a missing or damaged cache is made again
            cached = PreparedCorpus.load(path)
            if cached.is_current():
                return cached
        prepared = read_again(task)
        try:
            if prepared.stamps:  # Without them, nothing would show that the corpus was mended.
                write_bytes(path, prepared.to_json())
        except OSError as error:
            warn(f"{path}: the prepared corpus could not be cached ({error.strerror}).")
        return prepared


def read_again(
    task: CorpusRules, begun: PreparedCorpus | None = None, *, redraw: bool = False
) -> PreparedCorpus:
    """As `prepare`, without the cache. The other arguments are those of `filter_corpus`."""
    try:
        corpus = read_sources(task.config.data, needs_text=task.needs_text)
        return filter_corpus(corpus, task, begun, redraw=redraw)
    except CorpusError as error:
        return PreparedCorpus(problems=[error.problem], refusal=str(error))


def prepare_cuts(
    task: CorpusRules, train: CutSet, dev: CutSet | None = None, test: CutSet | None = None
) -> PreparedCorpus:
    """As `prepare`, with lhotse's cuts in place of `data.root`. Each set is iterated once.

    Audio and arrays that are in memory are written to the cache. A problem's place is its set and
    the number of its cut.
    """
    data = dataclasses.replace(task.config.data, root="the cuts")
    corpus = Corpus(data, needs_text=task.needs_text, layout="lhotse cuts")
    try:
        # Training comes last, so that an id that is repeated stays out of it.
        for split, cuts in ((TEST, test), (DEV, dev), (TRAIN, train)):
            reader = CutReader(corpus, Path.cwd(), split)
            for number, cut in enumerate(() if cuts is None else cuts, 1):
                with reader.skipping(place := Place(f"the {split} cuts", number)):
                    reader.add_cut(place, cut)
        apply_conventions(corpus)
        return filter_corpus(read_sources(data, needs_text=task.needs_text, root=corpus), task)
    except CorpusError as error:
        return PreparedCorpus(problems=[error.problem], refusal=str(error))


def _cache_key(task: CorpusRules) -> str:
    config = task.config
    data = dataclasses.replace(config.data, max_duration=0, num_workers=None, weights=[])
    settings = data, config.text, config.features, config.augment, config.model, config.recipe.task
    # Upgraded or edited code may treat the same files differently.
    code = [stamp(path) for path in source_files(type(task))]
    symbols = task.symbols.names or task.inherited_symbols()
    runs = [stamp(run / CORPUS_FILE) for run in runs_behind(config.model.init_from)]
    return digest([settings, symbols, code, runs, sys.getfilesystemencoding()])
