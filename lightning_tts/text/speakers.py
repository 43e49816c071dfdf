"""A voice's speakers.

Their names are listed among its symbols, as `<speaker NAME>`, so they are stored and inherited
wherever symbols are. No text encodes to one.
"""

from collections.abc import Sequence

from lightning_tts.corpora.corpus import Utterance
from lightning_tts.errors import UserError
from lightning_tts.log import printable
from lightning_tts.text.symbols import SPEAKER_PREFIX

_UNNAMED = "unnamed"  # the speaker of a corpus that names none
_MAX_LISTED = 20


def speaker_of(utterance: Utterance) -> str:
    return utterance.speaker or _UNNAMED


def speakers_of(utterances: Sequence[Utterance]) -> list[str]:
    return sorted(set(map(speaker_of, utterances)))


def speaker_symbol(name: str) -> str:
    return f"{SPEAKER_PREFIX}{name}>"


def list_speakers(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return printable(", ".join(names[:_MAX_LISTED]) + more)


def choose_speaker(names: Sequence[str], name: str | None) -> int:
    """The index of the speaker that the user has asked for."""
    if name in names:
        return names.index(name)
    if name is None and len(names) <= 1:
        return 0
    if not names:
        raise UserError(
            f"--speaker {name}: this voice has no speakers to choose from. Leave --speaker out, "
            "or train with --config multispeaker."
        )
    cause = "has several speakers" if name is None else f"has no speaker {name!r}"
    raise UserError(f"this voice {cause}. Give --speaker with one of: {list_speakers(names)}.")
