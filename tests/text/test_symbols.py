import random

import pytest

from lightning_tts import UserError
from lightning_tts.text.subwords import learn_subwords
from lightning_tts.text.symbols import Symbols


def test_symbols_round_trip_and_name_what_they_lack():
    symbols = Symbols.from_texts(["ab c"], with_end=False)
    assert symbols.decode(symbols.encode("ca b")) == "ca b"
    assert symbols.unknown("abz!") == ["!", "z"]


@pytest.mark.parametrize("is_spaced", [True, False])
def test_subwords_shorten_texts_and_lose_nothing(is_spaced):
    draw, words = random.Random(0), ["seven", "seventy", "it's", "<blank>", "宇宙", "です"]
    texts = [(" " * is_spaced).join(draw.choices(words, k=5)) for _ in range(60)]
    subwords = learn_subwords(texts, 50, is_spaced=is_spaced)
    symbols = Symbols.from_texts(texts, with_end=False, subwords=subwords)
    assert len(symbols) <= 51 and len(symbols.encode("seventy")) <= 2
    for text in [*texts, "yes宙<"]:
        assert 0 not in symbols.encode(text) and symbols.decode(symbols.encode(text)) == text
    with pytest.raises(UserError, match="characters"):
        learn_subwords(texts, 8, is_spaced=is_spaced)
