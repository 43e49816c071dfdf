"""A voice's speakers.

Their names are listed among its symbols, as `<speaker NAME>`, so they are stored and inherited
wherever symbols are. No text encodes to one.
"""

from collections.abc import Sequence
from typing import Protocol

from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError
from lightning_tts.log import listed, printable
from lightning_tts.text.symbols import SPEAKER_PREFIX, Symbols

_UNNAMED = "unnamed"  # the speaker of a corpus that names none
_MAX_LISTED = 40


class Spoken(Protocol):
    """An utterance."""

    @property
    def speaker(self) -> str: ...


def speaker_index(symbols: Symbols, utterance: Spoken, default: str | None = None) -> int:
    """A speaker that training never saw is the default one, or gets the index after the last."""
    names = symbols.speakers
    known = (names.index(name) for name in (speaker_of(utterance), default) if name in names)
    return next(known, len(names))


def default_speaker(config: Config) -> str | None:
    """A user's own model may have no such setting."""
    return getattr(config.model, "default_speaker", None)


def speaker_of(utterance: Spoken) -> str:
    """The name that a voice knows its speaker by."""
    return utterance.speaker or _UNNAMED


def speakers_of(utterances: Sequence[Spoken]) -> list[str]:
    """Their names, in order."""
    return sorted(set(map(speaker_of, utterances)))


def speaker_symbol(name: str) -> str:
    """The speaker as it is listed among a voice's symbols."""
    return f"{SPEAKER_PREFIX}{name}>"


def choose_speaker(names: Sequence[str], name: str | None) -> int:
    """The index of the speaker that the user has asked for."""
    if name in names:
        return names.index(name)
    if name is None and len(names) <= 1:
        return 0
    if not names:
        raise UserError(
            f"--speaker {name}: this voice has no speakers to choose from. Leave --speaker out."
        )
    cause = "has several speakers" if name is None else f"has no speaker {name!r}"
    raise UserError(
        f"this voice {cause}. Give --speaker with one of: {printable(listed(names, _MAX_LISTED))}."
    )
