"""Which CSJ talks are held out, and how large the published test sets are."""

import re

from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED

TALK_ID = re.compile(r"[A-Z]\d\d[MF]\d{4}")
VALID, EXCLUDED = "valid", "excluded"
_TALK_LISTS = {
    "eval1": """A01M0097 A01M0110 A01M0137 A03M0106 A03M0112 A03M0156 A04M0051 A04M0121 A04M0123
        A05M0011""",
    "eval2": """A01F0001 A01F0034 A01F0063 A01M0056 A01M0141 A02M0012 A03F0072 A03M0016 A06F0135
        A06M0064""",
    "eval3": """S00F0019 S00F0066 S00F0148 S00F0152 S00M0008 S00M0070 S00M0079 S00M0112 S00M0213
        S01F0105""",
    # They share a speaker with A01M0056 of eval2.
    EXCLUDED: "D01M0019 D02M0028 D03M0017 D04M0056 R00M0187 S05M0613",
    # lhotse's choice, on which icefall validates
    VALID: """A01M0264 A01M0377 A01M0776 A01M0891 A03F0109 A04M0899 A05M0420 A07M0318 A07M0912
        A11M0795 A12M0983 D03F0058 R00M0415 R01F0101 R01F0125 R02M0073 R03F0108 R03F0157 S00F0014
        S00M0793 S01F0507 S02F0122 S02F0362 S02M1351 S02M1372 S03F1199 S04F1020 S05F0443 S07F0853
        S07F1333 S07M0827 S08F0717 S08F1340 S09M0619 S10M1090 S10M1275 S11F0578 S11M0864
        S11M1174""",
}
_SET_OF_TALK = {talk: name for name, talks in _TALK_LISTS.items() for talk in talks.split()}
EVAL_TALKS = {name: _TALK_LISTS[name].split() for name in ("eval1", "eval2", "eval3")}
PUBLISHED_UTTERANCES = {
    "kaldi": {"eval1": 1272, "eval2": 1292, "eval3": 1385},
    "icefall": {"eval1": 1023, "eval2": 1025, "eval3": 865},
}


def named_set(utterance_id: str) -> str:
    """lhotse's name for the set that holds the talk with which the id starts, else ""."""
    return _SET_OF_TALK.get(utterance_id.rpartition("/")[2][:8], "")


def split_of(utterance_id: str, recipe: str, stated: str = TRAIN) -> str:
    """Where `recipe`, kaldi or icefall, puts an utterance that its files have in `stated`."""
    name = named_set(utterance_id)
    if name == EXCLUDED and stated in (TRAIN, UNUSED):
        return EXCLUDED if recipe == "icefall" else UNUSED
    if name == VALID and stated == TRAIN:
        return DEV if recipe == "icefall" else TRAIN
    return name if name and stated == TRAIN else stated
