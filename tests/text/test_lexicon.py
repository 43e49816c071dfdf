import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts import UserError
from lightning_tts.text.lexicon import parse_lexicon, respell


@pytest.mark.parametrize(
    "content",
    [
        "Siobhan,shiv awn",
        "Siobhan ,shiv awn,",
        "Siobhan; shiv awn\n;;",
        '"Siobhan","shiv awn"',
        '"Siobhan" = "shiv awn"',
        "Siobhan: 'shiv awn'",
        "Siobhan = shiv awn  # Irish: a name",
        "Word,Pronunciation\nSiobhan,shiv awn",
        "written\tspoken\nSiobhan\tshiv awn\t",
    ],
)
def test_a_lexicon_as_people_save_it_is_read_as_meant(content):
    assert parse_lexicon(content, "x") == {"siobhan": "shiv awn"}


@pytest.mark.parametrize(
    ("line", "written", "spoken"),
    [
        ("C# = see sharp", "C#", "see sharp"),
        ("1,000 a thousand", "1,000", "a thousand"),
        ("12:30 half past", "12:30", "half past"),
        ("Lee, Jr. = lee, junior", "lee, jr.", "lee, junior"),
        ("'n' = and", "'n'", "and"),
        ("New York,nu york", None, None),
        ("Siobhan\tshiv awn\tIrish", None, None),
        ("Siobhan,shiv awn,Irish", None, None),
        ('"Siobhan","shiv awn","Irish"', None, None),
        ('"Siobhan = shiv awn"', None, None),
        ("Siobhan -> shiv awn", None, None),
        ("Siobhan => shiv awn", None, None),
        ("Siobhan = shiv awn // Irish", None, None),
        ("SIOBHAN  SH IH0 V AO1 N", None, None),
    ],
)
def test_a_line_has_its_one_meaning_or_is_refused(line, written, spoken):
    if written:
        assert parse_lexicon(line, "x") == {written: spoken}
    else:
        with pytest.raises(UserError, match="x:2: expected a word"):
            parse_lexicon(f"\n{line}", "x")


@given(
    st.sets(st.text("ab+ ", min_size=1, max_size=4).filter(lambda x: x.split(" ") == x.split())),
    st.text("ab+ ", max_size=20),
)
def test_respelling_is_what_trying_each_entry_at_each_place_gives(keys, text):
    lexicon = {key: f"<{key}>" for key in keys}
    patterns = [" +".join(map(re.escape, x.split())) for x in sorted(keys, key=len, reverse=True)]
    pattern = rf"(?<!\w)(?:{'|'.join(patterns) or '(?!)'})(?!\w)"
    expected = re.sub(pattern, lambda match: lexicon[" ".join(match[0].split())], text)
    assert respell(text, lexicon, "en") == expected
