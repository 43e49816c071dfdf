"""Draws a validation set for a corpus that has none."""

from collections import Counter

from lightning_tts.corpora.checks.perturbed_copies import copy_groups
from lightning_tts.corpora.corpus import DEV, TRAIN, Corpus, Source, Utterance
from lightning_tts.files import digest


def hold_out(utterances: list[Utterance], corpus: Corpus) -> list[Utterance]:
    """It ignores `seed`, so runs can be compared. Each corpus gives what it would give alone."""
    if corpus.config.dev is not None or corpus.config.dev_fraction == 0:
        return utterances
    chosen: set[str] = set()
    for source in corpus.sources or [Source("", "", corpus.hold_out_speakers)]:
        own = [u for u in utterances if u.id.startswith(source.id_prefix)]
        if not any(u.split == DEV for u in own):
            chosen |= _draw([u for u in own if u.split == TRAIN], source, corpus)
    return [u._replace(split=DEV) if u.id in chosen else u for u in utterances]


def _draw(train: list[Utterance], source: Source, corpus: Corpus) -> set[str]:
    if source.hold_out_speakers and len({u.speaker for u in train}) > 1:
        groups = [u.speaker for u in train]
        how = ", as whole speakers"
    else:
        twins = copy_groups(train)
        groups = [twins.get(u.id, u.id).removeprefix(source.id_prefix) for u in train]
        how = ", with their perturbed twins" if twins else ""
    sizes = Counter(groups)
    if len(sizes) < 2:
        return set()
    config = corpus.config
    room = min(round(config.dev_fraction * len(train)), config.dev_max_utterances)
    limit = "dev_max_utterances" if room == config.dev_max_utterances else "dev_fraction"
    chosen = set()
    for name in sorted(sizes, key=digest):
        if sizes[name] <= room:
            chosen.add(name)
            room -= sizes[name]
    chosen = chosen or {min(sizes, key=lambda name: (sizes[name], digest(name)))}
    why = f"drawn from train by data.{limit}={getattr(config, limit)}{how}"
    corpus.explain(DEV, source.reason_prefix + why)
    return {u.id for u, group in zip(train, groups, strict=True) if group in chosen}
