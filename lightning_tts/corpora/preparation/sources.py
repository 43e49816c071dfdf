"""Joins the corpora of `data.root`, `data.dev` and `data.test` into one."""

from collections import Counter
from pathlib import Path

from lightning_tts.config.lists import parse_paths
from lightning_tts.config.schema import DataConfig
from lightning_tts.corpora.corpus import (
    DEV,
    TEST,
    UNUSED,
    Corpus,
    Place,
    Source,
    kind_of,
    source_prefix,
    speaker_name,
)
from lightning_tts.corpora.preparation.speakers import (
    chosen_speakers,
    keep_speakers,
    note_similar_speakers,
    require_speakers,
    speakers_of,
)
from lightning_tts.corpora.readers.layouts import read_corpus
from lightning_tts.corpora.readers.splits import require_named_parts
from lightning_tts.log import counted, listed


def read_sources(data: DataConfig, *, needs_text: bool, root: Corpus | None = None) -> Corpus:
    """All that the settings name. `root` stands in for the corpus of `data.root`."""
    corpus = root or read_roots(data, needs_text=needs_text)
    held_out = {
        kind: _read_held_out(paths, kind, data, needs_text)
        for kind, paths in ((DEV, data.dev), (TEST, data.test))
        if paths is not None
    }
    require_named_parts([corpus, *held_out.values()])
    note_similar_speakers(corpus)
    if data.speakers:
        require_speakers([corpus, *held_out.values()])
        keep_speakers(corpus)
    for kind, other in held_out.items():
        if speakers_of(other) & chosen_speakers(other):
            keep_speakers(other)
        elif data.speakers:
            for split in other.splits():
                other.explain(split, "used whole, since it has none of data.speakers")
        _replace_own_sets(corpus, other, kind)
    return corpus


def read_roots(data: DataConfig, *, needs_text: bool) -> Corpus:
    roots = parse_paths(data.root)
    corpora = [read_corpus(Path(root), data, needs_text=needs_text) for root in roots]
    if len(corpora) > 1:
        _name_speakers(roots, corpora)
    return _join(corpora)


def _name_speakers(roots: list[str], corpora: list[Corpus]) -> None:
    """Two corpora that name no speakers are seldom one person's."""
    names = [speaker_name(Path(root).name) for root in roots]
    seen: set[str] = set()
    for number, (root, name, corpus) in enumerate(zip(roots, names, corpora, strict=True), 1):
        if shared := seen & speakers_of(corpus):
            cause = (
                f"shares {counted(len(shared), 'speaker')} with an earlier corpus "
                f"({listed(sorted(shared))}); rename any who is another person"
            )
            corpus.note(Place(root), "shared speakers", cause, "taken for the same people")
        seen |= speakers_of(corpus)
        speaker = name if names.count(name) == 1 else f"{name}-{number}"
        for key, utterance in corpus.utterances.items():
            if not utterance.speaker:
                corpus.utterances[key] = utterance._replace(speaker=speaker)


def _join(corpora: list[Corpus]) -> Corpus:
    """Ids get their corpus's number, which unlike its name survives a move."""
    if len(corpora) == 1:
        return corpora[0]
    joined = Corpus(corpora[0].config, needs_text=corpora[0].needs_text)
    joined.layout = " + ".join(corpus.layout for corpus in corpora)
    owners = Counter(split for corpus in corpora for split in corpus.splits())
    for number, corpus in enumerate(corpora, 1):
        # Test sets of one name are scored apart.
        clashing = [s for s in corpus.splits() if kind_of(s) == TEST and owners[s] > 1]
        corpus.rename_splits({split: f"{split}-{number}" for split in clashing})
        source = Source(f"corpus {number}: ", source_prefix(number), corpus.hold_out_speakers)
        joined.sources.append(source)
        joined.add_findings(corpus, source.reason_prefix)
        joined.part_names |= corpus.part_names
        for name, utterance in corpus.utterances.items():
            name = source.id_prefix + name
            joined.utterances[name] = utterance._replace(id=name)
    return joined


def _read_held_out(paths: str, kind: str, data: DataConfig, needs_text: bool) -> Corpus:
    corpora = [read_corpus(Path(root), data, needs_text=needs_text) for root in parse_paths(paths)]
    for corpus in corpora:
        _reduce_to(corpus, kind)
    return _join(corpora)


def _reduce_to(corpus: Corpus, kind: str) -> None:
    """Keep its own sets of that kind, else its validation set, else all of it."""
    splits = corpus.splits()
    own = {split for split in splits if kind_of(split) == kind}
    chosen = own or splits & {DEV} or splits | set(corpus.lost)
    corpus.utterances = {name: u for name, u in corpus.utterances.items() if u.split in chosen}
    corpus.lost = [split for split in corpus.lost if split in chosen]
    corpus.reasons = {}
    for split in sorted(chosen & splits):
        part = "all" if chosen >= splits else f"the {split} set"
        corpus.explain(split, f"{part} of data.{kind}")
    if not own:
        corpus.rename_splits(dict.fromkeys(chosen, kind))


def _replace_own_sets(corpus: Corpus, other: Corpus, kind: str) -> None:
    own = sorted(split for split in corpus.splits() if kind_of(split) == kind)
    for split in own:
        corpus.reasons[split] = [f"the {split} set of data.root, which data.{kind} replaces"]
    corpus.rename_splits(dict.fromkeys(own, UNUSED))
    for name, utterance in other.utterances.items():
        while name in corpus.utterances and corpus.utterances[name].split != UNUSED:
            name = f"{kind}/{name}"
        corpus.utterances[name] = utterance._replace(id=name)
    corpus.add_findings(other)
    if "CSJ" in other.layout and other.layout not in corpus.layout:  # its scores name their rule
        corpus.layout += f" + {other.layout}"
