"""Draws a validation set for a corpus that has none."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping

from lightning_tts.corpora.checks.perturbed_copies import copy_groups, unperturbed
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Source, Utterance
from lightning_tts.files import digest

_MIN_SPEAKERS = 5  # With fewer, one of them is too much to spare.
_MAX_SPEAKER_FRACTION = 1 / 3


def hold_out(
    utterances: list[Utterance],
    corpus: Corpus,
    *,
    by_speaker: bool,
    seen: Container[str] = (),
    drawn: Mapping[str, str] | None = None,
) -> list[Utterance]:
    """It ignores `seed`, so runs can be compared. Each corpus gives what it would give alone.

    Args:
        by_speaker: Hold out whole speakers, where there are enough.
        seen: The ids that the model has already been trained on, which are never drawn.
        drawn: The split of each id in a run that has begun, which takes the place of a draw.
    """
    if corpus.config.dev is not None or corpus.config.dev_fraction == 0:
        return utterances
    splits: dict[str, str] = {}
    for source in corpus.sources or [Source("", "", corpus.hold_out_speakers)]:
        own = [u for u in utterances if u.id.startswith(source.id_prefix)]
        train = [u for u in own if u.split == TRAIN]
        if any(u.split == DEV for u in own):
            continue
        if drawn is None:
            splits |= _draw(train, source, corpus, by_speaker, seen)
        else:
            splits |= {u.id: drawn[u.id] for u in train if drawn.get(u.id) in (DEV, UNUSED)}
            corpus.explain(DEV, "drawn from train when the run began")
    return [u._replace(split=splits[u.id]) if u.id in splits else u for u in utterances]


def _draw(
    train: list[Utterance], source: Source, corpus: Corpus, by_speaker: bool, seen: Container[str]
) -> dict[str, str]:
    config = corpus.config
    room = min(round(config.dev_fraction * len(train)), config.dev_max_utterances)
    limit = "dev_max_utterances" if room == config.dev_max_utterances else "dev_fraction"
    why = f"{source.reason_prefix}drawn from train by data.{limit}={getattr(config, limit)}"
    twins = copy_groups(train)

    def clip_of(u: Utterance) -> str:
        return twins.get(u.id, u.id).removeprefix(source.id_prefix)

    def speaker_of(u: Utterance) -> str:
        return unperturbed(u.speaker) or clip_of(u)

    num_speakers = len({unperturbed(u.speaker) for u in train} - {""})
    chosen = []
    if source.hold_out_speakers and num_speakers > 1:
        chosen = _fill(_unseen_groups(train, speaker_of, seen), room)
    elif by_speaker and num_speakers >= _MIN_SPEAKERS:
        groups = _unseen_groups(train, speaker_of, seen)
        chosen = _fill([x for x in groups if len(x) <= _MAX_SPEAKER_FRACTION * len(train)], room)
    if chosen and 2 * len(chosen) >= room:
        corpus.explain(DEV, f"{why}, as whole speakers")
        spare = sorted(chosen, key=digest)[config.dev_max_utterances :]
        if spare:
            corpus.explain(UNUSED, "validation's speakers, past data.dev_max_utterances")
        return dict.fromkeys(chosen, DEV) | dict.fromkeys(spare, UNUSED)

    chosen = _fill(_unseen_groups(train, clip_of, seen), room)
    if chosen:
        corpus.explain(DEV, f"{why}, with their perturbed twins" if twins else why)
        if by_speaker and num_speakers:
            corpus.explain(DEV, "its speakers are trained on, since too few can be spared")
    elif any(u.id in seen for u in train):
        corpus.explain(
            TRAIN, "no validation: model.init_from was trained on all of it; set data.dev"
        )
    return dict.fromkeys(chosen, DEV)


def _unseen_groups(
    train: list[Utterance], group_of: Callable[[Utterance], str], seen: Container[str]
) -> list[list[str]]:
    """The ids of each group that could be held out, in the order of a hash of its name."""
    groups = defaultdict(list)
    for utterance in train:
        groups[group_of(utterance)].append(utterance.id)
    ordered = (groups[name] for name in sorted(groups, key=digest))
    return [ids for ids in ordered if len(ids) < len(train) and not any(x in seen for x in ids)]


def _fill(groups: list[list[str]], room: int) -> list[str]:
    """Whole groups that fit in `room` ids, and the smallest other if they fill under half of it."""
    chosen: list[str] = []
    too_large = []
    for ids in groups:
        if len(chosen) + len(ids) <= room:
            chosen += ids
        else:
            too_large.append(ids)
    return chosen if 2 * len(chosen) > room else chosen + min(too_large, key=len, default=[])
