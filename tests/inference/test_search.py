import bz2
import gzip
import itertools
import json
import lzma
import math
import sys
from collections import defaultdict

import pytest
import torch
from support import has_kenlm, invoke, with_baseline_asr

from lightning_tts import UserError, load_config
from lightning_tts.config.schema import Config
from lightning_tts.decoding.ngrams import estimate_arpa
from lightning_tts.decoding.search import _load_kenlm, use_search
from lightning_tts.decoding.vocabulary import find_vocabulary
from lightning_tts.inference import Search
from lightning_tts.models.ctc.network import collapse, greedy_path
from lightning_tts.tasks import CTCTask, make_task
from lightning_tts.text.symbols import Symbols

pytest.importorskip("flashlight.lib.text")
needs_kenlm = pytest.mark.skipif(not has_kenlm(), reason="this flashlight-text has no KenLM")
CHARACTERS = Symbols(["<blank>", " ", "a", "b", "c"])
SUBWORDS = Symbols(["<blank>", " ", " a", " ab", " c", "a", "b", "c"])


def finder(symbols, **options):
    use_search(task := CTCTask(Config(), symbols), None, Search(**options))
    return task.decode


def emissions(symbols, *steps):
    """Each step gives some symbols' chances; the blank is written as an underscore."""
    names = ["_", *symbols.names[1:]]
    return torch.tensor([[step.get(name, 1e-6) for name in names] for step in steps]).log()


def spelled(symbols, path):
    return symbols.decode(collapse(path))


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_a_wide_beam_finds_the_likeliest_text_where_greedy_does_not():
    torch.manual_seed(0)
    search, greedy_misses = finder(Symbols(["<blank>", "a", "b"]), beam=500), 0
    for scores in torch.randn(20, 5, 3).log_softmax(dim=2):
        chances = defaultdict(float)
        for path in itertools.product(range(3), repeat=5):
            chances[tuple(collapse(path))] += scores[range(5), path].sum().exp().item()
        best = list(max(chances, key=chances.get))
        assert collapse(search(scores)) == best
        greedy_misses += collapse(greedy_path(scores)) != best
    assert greedy_misses


def test_a_word_list_mends_spelling_and_keeps_the_times(tmp_path, capsys):
    words = write(tmp_path / "words", "\ufeffAB  EY B\r\n\r\nC\r\nzebra\r\n")
    steps = (
        {"_": 1},
        {"a": 1},
        {"a": 0.6, "b": 0.4},
        {"c": 0.6, "b": 0.4},
        {" ": 1},
        {"c": 1},
        {"c": 1},
    )
    scores = emissions(CHARACTERS, *steps)
    assert spelled(CHARACTERS, greedy_path(scores)) == "ac c"
    search = finder(CHARACTERS, words=words)
    assert search(scores) == [0, 2, 2, 3, 1, 4, 4]
    assert "zebra" in capsys.readouterr().err
    assert search(emissions(CHARACTERS, {"_": 1}, {"_": 1})) == [0, 0]


def test_a_doubled_letter_is_found_within_one_long_spike(tmp_path):
    scores = emissions(CHARACTERS, {"a": 1}, {"b": 1}, {"b": 0.8, "_": 0.2}, {"b": 1})
    assert finder(CHARACTERS, words=write(tmp_path / "words", "abb\nc"))(scores) == [2, 3, 0, 3]


@needs_kenlm
@pytest.mark.parametrize(("weight", "text"), [(0.0, "ab a"), (1.0, "ab c")])
def test_a_language_model_in_capitals_settles_a_doubt(tmp_path, weight, text):
    arpa = write(tmp_path / "my lm.arpa", estimate_arpa([["AB", "C"]] * 9 + [["A"]]))
    scores = emissions(SUBWORDS, {" ab": 1}, {" ab": 1}, {" a": 0.7, " c": 0.3}, {"_": 1})
    assert spelled(SUBWORDS, finder(SUBWORDS, lm=arpa, lm_weight=weight)(scores)) == text


@needs_kenlm
def test_kenlm_finds_that_our_ngrams_sum_to_one(tmp_path):
    sentences = [text.split() for text in ["a b c", "a b", "c", "b b a c", "a b c"]]
    words = ["a", "b", "c", "<unk>"]
    lm = _load_kenlm(write(tmp_path / "lm", estimate_arpa(sentences)), words)
    for history in itertools.product(range(4), repeat=2):
        for length in range(3):
            state = lm.start(False)
            for word in history[:length]:
                state, _ = lm.score(state, word)
            logs = [lm.score(state, word)[1] for word in range(4)] + [lm.finish(state)[1]]
            assert math.isclose(sum(10**x for x in logs), 1, rel_tol=1e-4)


def test_a_build_without_kenlm_is_not_told_to_install_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "flashlight.lib.text.decoder.kenlm", None)
    with pytest.raises(UserError, match=r"kenlm\.dll") as caught:
        finder(CHARACTERS, lm=write(tmp_path / "lm", estimate_arpa([["a"]])))
    assert "pip install" not in str(caught.value)


@needs_kenlm
def test_a_bad_list_or_model_is_named(tmp_path):
    cut = estimate_arpa([["a", "b"]]).partition("\\3-grams")[0]
    for option, text, cause in [
        ("lm", "\\data\\\nngram 1=2", "1-grams"),
        ("lm", "a\0b", "NUL bytes"),
        ("lm", "mmap lm http://kheafield.com/code format version 5\n\0", "KenLM's binary form"),
        ("lm", cut, "sound"),
        ("words", "zz", "no word"),
    ]:
        with pytest.raises(UserError, match=cause):
            finder(CHARACTERS, **{option: write(tmp_path / "file", text)})


@needs_kenlm
@with_baseline_asr
def test_the_commands_search_among_the_training_words(baseline_asr, tones):
    flags = ["--lm=train", "--word-bonus=30", "--beam=3000"]  # An untrained model is unsure of all.
    result = invoke("transcribe", baseline_asr.folder, tones / "wavs/clip0.wav", *flags)
    known = (tones / "metadata.csv").read_text(encoding="utf-8").replace("|", " ").split()
    assert result.stdout.split() and set(result.stdout.split()) <= set(known)
    scores = json.loads(invoke("evaluate", baseline_asr.folder, "--json", *flags).stdout)
    assert "lm train" in scores["decoding"] and scores["words"]["insertions"]
    result = invoke("transcribe", baseline_asr.folder / "model", tones, "--words=train")
    assert result.exit_code == 2 and "run folder" in result.stderr


@needs_kenlm
@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("lm.arpa.gz", lambda arpa: gzip.compress(arpa.encode())),
        ("lm.arpa.bz2", lambda arpa: bz2.compress(arpa.encode())),
        ("LM.XZ", lambda arpa: lzma.compress(arpa.encode())),
        ("text.txt.xz", lambda _: lzma.compress(b"ab c\n" * 9 + b"a")),
        ("bom.arpa", lambda arpa: arpa.replace("\n", "\r\n").encode("utf-8-sig")),
        ("notes.arpa", lambda arpa: f"Made by a tool.\n\n{arpa}".encode()),
        ("spaces.arpa", lambda arpa: arpa.replace("\t", "  ").encode()),
        ("text.txt", lambda _: ("Ab, c!\r\n" * 9 + "A.").encode("utf-16")),
    ],
)
def test_a_language_model_as_people_have_it_gives_the_clean_files_result(tmp_path, name, saved):
    (tmp_path / name).write_bytes(saved(estimate_arpa([["ab", "c"]] * 9 + [["a"]])))
    scores = emissions(SUBWORDS, {" ab": 1}, {" ab": 1}, {" a": 0.7, " c": 0.3}, {"_": 1})
    assert spelled(SUBWORDS, finder(SUBWORDS, lm=tmp_path / name, lm_weight=1)(scores)) == "ab c"


def listed(tmp_path, text):
    task = CTCTask(Config(), Symbols(["<blank>", *" abcdefghijklmnopqrstuvwxyz"]))
    return set(find_vocabulary(task, tmp_path, write(tmp_path / "words", text), None)[0])


@pytest.mark.parametrize(
    "text",
    [
        "in,3\nbeing,5",
        '"in";3\n"being";0.5\n;;\n',
        "2\nin/SM\nbeing/123\tpo:verb",
        ";;; CMUdict\nIN  IH0 N\nIN(2)  IH1 N\nBEING  B IY1 IH0 NG",
        "<eps> 0\n!SIL 1\nin 2\nbeing 3\n#0 4",
        "# my words\nin,\nbeing,",
    ],
)
def test_a_word_list_gives_its_words_alone(tmp_path, text):
    assert listed(tmp_path, text) == {"in", "being"}


@pytest.mark.parametrize("line", ["in/SM", "in,being", "  3 in", "1. in", "3,in", "in|IH N"])
def test_a_line_of_a_word_list_that_could_mean_two_things_is_refused(tmp_path, line):
    with pytest.raises(UserError, match="words:3: expected a word"):
        listed(tmp_path, f"modern\n\n{line}")


def test_a_word_list_on_one_line_is_read_whole(tmp_path):
    search = finder(CHARACTERS, words=write(tmp_path / "words", "ab, cb ca\n"))
    assert spelled(CHARACTERS, search(emissions(CHARACTERS, {"c": 1}, {"a": 1}))) == "ca"


@pytest.mark.parametrize(("chance", "text"), [(0.01, "c abca c"), (1e-9, "c ab ba c")])
def test_a_favoured_word_replaces_only_words_that_sound_like_it(chance, text):
    steps = [{x: 1} for x in "c ab"] + [{" ": 0.9, "_": 0.1}, {"b": 1, "c": chance}]
    scores = emissions(CHARACTERS, *steps, *({x: 1} for x in "a c"))
    assert spelled(CHARACTERS, finder(CHARACTERS, beam=1, favor=["Abca"])(scores)) == text
    with pytest.raises(UserError, match="cannot write"):
        finder(CHARACTERS, favor=["zebra"])


def test_phones_are_the_words_of_a_language_model_even_in_japanese(tmp_path):
    settings = ["text.spaced_units=true", "text.language=ja"]
    task = make_task(load_config("an4", [], settings), Symbols(["<blank>", " a", " sh"]))
    (tmp_path / "phones.txt").write_text("sh a\na sh a\n", encoding="utf-8")
    vocabulary, _ = find_vocabulary(task, tmp_path, None, tmp_path / "phones.txt")
    assert set(vocabulary) == {"a", "sh"}
