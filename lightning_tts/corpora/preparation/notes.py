"""Finds the notes in a transcript, which are not speech."""

import re

_SOUND = (
    r"\s*(?:applause|beep|breath|chuckle|clears throat|click|cough|gasp|giggle|groan|laugh|music"
    r"|noise|pause|sigh|silence|sneeze|sniff|笑)(?:e?s|ing|ter)?\s*"
)
# Sounds such as [laughs] or (coughs), signs such as [@], and marks such as <unk>.
UNSPOKEN = re.compile(
    rf"\[{_SOUND}\]|\({_SOUND}\)|<{_SOUND}>|\*{_SOUND}\*|（{_SOUND}）|\[[^\]\w]*\]"
    r"|</?[^\W\d][^\s<>]*>",
    re.IGNORECASE,
)
# Any other words in square brackets are said by some readers, as in LJSpeech, and not by others.
DOUBTFUL = re.compile(r"\[[^\]]*\]")
