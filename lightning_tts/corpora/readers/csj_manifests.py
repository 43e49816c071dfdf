"""CSJ in lhotse's manifests, whose supervisions keep the tagged words in `custom.raw`."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from lightning_tts.corpora.corpus import Corpus, Place
from lightning_tts.corpora.readers.csj import add_talk
from lightning_tts.corpora.readers.csj_tags import DELETED, WORD_BREAK, parse_units
from lightning_tts.corpora.readers.csj_talks import TALK_ID
from lightning_tts.corpora.readers.csj_units import Unit, with_mask

SUPERVISIONS_LAYOUT = "lhotse's CSJ supervisions"  # units, which `data.csj.merging` merges
CUTS_LAYOUT = "lhotse's CSJ cuts"  # taken as they were cut
_UNIT_ID = re.compile(rf"({TALK_ID.pattern})(?:-([LR]))?_\d+")


def is_csj_supervision(part: Any) -> bool:
    """Whether lhotse's CSJ recipe made it."""
    return bool(TALK_ID.match(part.id) and {"raw", "disfluent"} & (part.custom or {}).keys())


def is_csj_unit(part: Any) -> bool:
    """Whether it is still as that recipe wrote it: not perturbed, and with its tagged words."""
    return bool(_UNIT_ID.fullmatch(part.id)) and "raw" in (part.custom or {})


def cut_text(part: Any, mode: str) -> str:
    """icefall's reference. Its finished cuts have no `text`, and a custom field for each mode."""
    known = part.custom | ({"disfluent": part.text} if part.text else {})
    if mode in known:
        return str(known[mode])
    (parsed,) = parse_units([_tagged_text(part)], fluent=mode == "fluent", as_lhotse=True)
    return parsed.text.replace(DELETED, "")


class Talks:
    """Collects the units of one manifest, to make the utterances that the corpus itself gives."""

    def __init__(self) -> None:
        self._units: dict[str, list[Unit]] = defaultdict(list)
        self._recordings: dict[str, Path] = {}

    def collect(self, place: Place, part: Any, audio: str) -> None:
        """`part` is a supervision for which `is_csj_unit` holds."""
        talk, side = part.id[:8], "R" if "-R_" in part.id else "L"
        start_ms, end_ms = round(part.start * 1000), round(part.end * 1000)
        self._units[talk].append(Unit(start_ms, end_ms, side, place.line or 0, _tagged_text(part)))
        # With no transcript folder, lhotse gives both sides of a dialogue the left channel.
        is_one_side = part.recording_id.endswith(("-L", "-R"))
        self._recordings[f"{talk}-{side}" if is_one_side else talk] = Path(audio)

    def add_to(self, corpus: Corpus, manifest: Path, split: str) -> None:
        """Merge each talk's units, and add the utterances."""
        for talk, units in self._units.items():
            corpus.layout = SUPERVISIONS_LAYOUT
            add_talk(corpus, talk, manifest, units, self._recordings, split)


def _tagged_text(part: Any) -> str:
    """A word is `written+part of speech+pronounced`, with `_` for a space."""
    words = (with_mask(word.partition("+")[0], word) for word in part.custom["raw"].split(" "))
    return WORD_BREAK.join(filter(None, words)).replace("_", " ")
