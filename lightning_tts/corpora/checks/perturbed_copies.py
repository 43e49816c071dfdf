"""Finds twins: the perturbed copies of one utterance."""

import re
from collections import Counter
from collections.abc import Sequence

from lightning_tts.corpora.corpus import Utterance

_AFFIX = re.compile(
    # lhotse's suffixes, and the random id that it gives a mix
    r"_(?:sp|tp|vp|ln|cl)-?\d+\.\d+|_rs\d{4,6}|_(?:rvb|wpe|nb_mulaw|nb_lpc10)(?![a-z])"
    r"|(?<![^/])[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}(?:_\D\D[\d.]+)*-"
    # Kaldi's prefixes and suffixes
    r"|(?<![^/_-])(?:sp\d\.\d+-|(?:rev|rvb)\d+[_-])|-(?:reverb|noise|music|babble)$"
)


def unperturbed(name: str) -> str:
    """An utterance's id or a speaker's name, without the affixes of a perturbed copy."""
    return _AFFIX.sub("", name)


def copy_groups(utterances: Sequence[Utterance]) -> dict[str, str]:
    """By id, the id before perturbation, for each utterance that has a twin."""
    keys = [(unperturbed(utterance.id), utterance.text) for utterance in utterances]
    sizes = Counter(keys)
    return {u.id: key[0] for u, key in zip(utterances, keys, strict=True) if sizes[key] > 1}
