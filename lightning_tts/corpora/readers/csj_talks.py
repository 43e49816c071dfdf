"""Which CSJ talks are for testing, and how large the published test sets are."""

import re

from lightning_tts.corpora.corpus import TRAIN, UNUSED

TALK_ID = re.compile(r"[A-Z]\d\d[MF]\d{4}")
_EVAL_TALK_LISTS = {
    "eval1": "A01M0097 A01M0110 A01M0137 A03M0106 A03M0112 A03M0156 A04M0051 A04M0121 A04M0123 A05M0011",  # noqa: E501
    "eval2": "A01F0001 A01F0034 A01F0063 A01M0056 A01M0141 A02M0012 A03F0072 A03M0016 A06F0135 A06M0064",  # noqa: E501
    "eval3": "S00F0019 S00F0066 S00F0148 S00F0152 S00M0008 S00M0070 S00M0079 S00M0112 S00M0213 S01F0105",  # noqa: E501
}
EVAL_TALKS = {name: talks.split() for name, talks in _EVAL_TALK_LISTS.items()}
# They share a speaker with A01M0056 of eval2.
EXCLUDED_TALKS = "D01M0019 D02M0028 D03M0017 D04M0056 R00M0187 S05M0613".split()
HELD_OUT = {talk: name for name, talks in EVAL_TALKS.items() for talk in talks}
HELD_OUT |= dict.fromkeys(EXCLUDED_TALKS, UNUSED)
PUBLISHED_UTTERANCES = {
    "kaldi": {"eval1": 1272, "eval2": 1292, "eval3": 1385},
    "icefall": {"eval1": 1023, "eval2": 1025, "eval3": 865},
}


def split_of(talk: str, training_talks: str) -> str:
    return HELD_OUT.get(talk, TRAIN if training_talks == "icefall" or talk[0] in "AM" else UNUSED)
