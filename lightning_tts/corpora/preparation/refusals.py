"""The reasons not to train on a corpus that could be read."""

from collections import Counter
from collections.abc import Container

from lightning_tts.config.schema import TextConfig
from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.checks.language import other_language
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Source, Utterance

# The few longest clips of a sound corpus can hold a sixth of its audio.
_ALWAYS_ALLOWED_AUDIO_FRACTION = 0.2


def for_language(corpus: Corpus, text: TextConfig) -> str | None:
    if text.spaced_units or not (text.normalize or text.phonemes):
        return None
    for source in corpus.sources or [Source("", "", False)]:
        texts = [u.text for u in corpus.utterances.values() if u.id.startswith(source.id_prefix)]
        if found := other_language(texts, text.language):
            guess = f"It reads like text.language={found}. " if found != "other" else ""
            return (
                f"{corpus.config.root}: {source.reason_prefix}the texts are not in text.language "
                f"({text.language}), whose words their numbers and signs would get. {guess}"
                "Set the corpus's own language, or text.language=other to spell nothing out."
            )
    return None


def for_empty_sets(corpus: Corpus, used: list[Utterance]) -> str | None:
    if not any(utterance.split == TRAIN for utterance in used):
        splits = corpus.splits()
        found = "See the problems listed."
        if splits and TRAIN not in {*splits, *corpus.lost}:
            found = f"Its utterances are: {', '.join(sorted(splits))}."
        return f"{corpus.config.root}: nothing is left to train on. {found}"
    if corpus.config.dev is not None and not any(utterance.split == DEV for utterance in used):
        return f"{corpus.config.dev}: nothing is left to validate on. See the problems listed."
    if corpus.config.test is not None and not any(utterance.is_test for utterance in used):
        return f"{corpus.config.test}: nothing is left to test on. See the problems listed."
    return None


def for_losses(corpus: Corpus, usable: Container[str]) -> str | None:
    """The limit holds for each set that the corpus gives, in utterances and in seconds."""
    losses = []
    for split, num_lost in Counter(split for split in corpus.lost if split != UNUSED).items():
        read = [u for u in corpus.utterances.values() if u.split == split]
        count = num_lost + sum(u.id in usable for u in read)
        losses.append((num_lost / count, f"{num_lost:,} of the {count:,} utterances of {split}"))
        seconds = sum(u.duration for u in read)
        lost_seconds = sum(u.duration for u in read if u.id not in usable)
        if lost_seconds > _ALWAYS_ALLOWED_AUDIO_FRACTION * seconds:
            amount = f"{format_seconds(lost_seconds)} of the {format_seconds(seconds)} of {split}"
            losses.append((lost_seconds / seconds, amount))
    fraction, amount = max(losses, default=(0, ""))
    if fraction <= corpus.config.max_lost_fraction:
        return None
    return (
        f"{corpus.config.root}: {amount} ({fraction:.1%}) would be lost. Mend the problems listed, "
        f"or go on without them by setting data.max_lost_fraction={min(fraction + 0.01, 1):.2f}."
    )
