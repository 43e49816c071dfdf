import csv
import io
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import invoke, prepared, problems, texts, tone, tone_corpus, write_audio

from lightning_tts.config import load_config
from lightning_tts.config.schema import DataConfig
from lightning_tts.corpora.corpus import CorpusError
from lightning_tts.corpora.readers.layouts import read_corpus
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.sampler import ShardSpec
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

CLEAN = {"a": "one, two", "b": "three", "c": "four"}


@pytest.fixture
def voice(tmp_path):
    for name in "abc":
        write_audio(tmp_path / f"wavs/{name}.wav", tone(1, 22_050), 22_050)

    def with_metadata(text, encoding="utf-8"):
        (tmp_path / "metadata.csv").write_bytes(text.encode(encoding))
        return tmp_path

    return with_metadata


def mels(root):
    corpus = prepared(root)
    config = load_config("ljspeech")
    loader = ShardDataset(config, make_task(config, Symbols(corpus.symbols)).make_example)
    share = loader[ShardSpec(corpus.train, [1.0] * len(corpus.train))]
    return corpus, {example.id: example.arrays["features"] for example in share.examples}


@pytest.mark.parametrize(
    "metadata",
    [
        "\ufeffwavs/a.wav|One, two\r\nwavs/b.wav|Three\r\nwavs/c.wav|Four\r\n",
        "a|1, 2|One, two\nb|3|Three\nc|4|Four",
        "a|One, two|\nb|Three|Three\nc||Four",
        " a | One, two \r\rb | Three\rc|Four\r",
        "wavs\\a.wav|One, two\nC:\\Users\\me\\wavs\\B.WAV|Three\n/old/wavs/c.wav|Four",
        "My voice\n\nID|Transcription\na|One, two\nb|Three\nc|Four\n||\n",
        "speaker|text|file_name\nme|One, two|a\nme|Three|b\nme|Four|c",
        "a\tOne, two\nb\tThree\nc\tFour",
        'id,text\na,"One, two"\nb,Three\nc,Four',
        "a;One, two\nb;Three\nc;Four",
        '"a|One, two"\nb|Three\n"c"|"Four"',
        "a|One, two\nb|Three\nb.wav|Three\nc|Four",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_ordinary_file_gives_the_clean_result(voice, metadata, encoding):
    corpus = prepared(voice(metadata, encoding))
    assert (texts(corpus), corpus.refusal) == (CLEAN, None)


def test_a_quote_that_is_never_closed_swallows_nothing(voice):
    corpus = prepared(voice('a|"One, two\nb|Three\nc|Four\n\n'))
    assert texts(corpus) == CLEAN | {"a": '"one, two'}


def test_pipers_speaker_column_is_recognised_and_reported(voice):
    corpus = prepared(voice("a|me|One, two\nb|me|Three\nc|me|Four"))
    assert texts(corpus) == CLEAN and {u.speaker for u in corpus.train} == {"me"}
    assert "data.text_column=2" in problems(corpus, "speaker column")[0].cause


@pytest.mark.parametrize("delimiter", ",;")
def test_a_spreadsheets_padding_is_removed_and_reported(voice, delimiter):
    texts = {"a": "One, two; three, four; five", "b": 'Say "six", then; stop', "c": "Modern."}
    cells = [f"{name}|{text}|{text}".split(delimiter) for name, text in texts.items()]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([*row, *[""] * 5][:5] for row in cells)
    corpus = read_corpus(voice(saved.getvalue()), DataConfig())
    assert {u.id: u.text for u in corpus.utterances.values()} == texts
    assert [problem.kind for problem in corpus.problems] == ["spreadsheet padding"]


def test_a_texts_own_last_comma_is_kept(voice):
    assert texts(prepared(voice("a|One, two,\nb|Three,\nc|Four")))["b"] == "three,"


@pytest.mark.parametrize(
    ("metadata", "column"),
    [("a|ann|One, two\nb|bob|Three\nc|cy|Four", 3), ("a|One, two|0\nb|Three|0\nc|Four|1", 2)],
)
def test_an_unclear_speaker_column_is_not_guessed(voice, metadata, column):
    root = voice(metadata)
    assert (
        "metadata.csv:1" in prepared(root).refusal and "data.text_column" in prepared(root).refusal
    )
    assert texts(prepared(root, f"data.text_column={column}")) == CLEAN


@pytest.mark.skipif(not sys.prefix.isascii(), reason="Python could not load its own extensions")
def test_the_locale_has_no_say_and_a_code_page_is_not_guessed(voice):
    row = "a|One\nb|Für”\n"
    command = [sys.executable, "-m", "lightning_tts", "check", "ljspeech"]
    command += [f"data.root={voice(row)}"]
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    result = subprocess.run([*command, "--json"], env=env, capture_output=True, check=True)
    assert json.loads(result.stdout)["utterances"][1]["text"] == 'für"'

    result = invoke("check", "ljspeech", f"data.root={voice(row, 'cp1252')}", "--json")
    (problem,) = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["line"]) == (2, 2)
    assert "data.encoding=cp1252" in problem["cause"]
    assert texts(prepared(voice(row, "cp1252"), "data.encoding=cp1252"))["b"] == 'für"'


@pytest.mark.parametrize(
    ("text", "saved_as", "named"),
    [
        ("こんにちは", "iso2022_jp", "iso2022_jp"),
        ("こんにちは", "utf-8", "cp932"),
        ("Für", "utf-8", "cp1252"),
        ("Für", "latin-1", "ISO-8859-1"),
        ("One", "utf-16-le", "utf-16-le"),
        ("Für", "utf-32", None),
    ],
)
def test_a_file_is_read_in_the_named_encoding_unless_it_is_unicode(voice, text, saved_as, named):
    corpus = read_corpus(voice(f"a|{text}\n", saved_as), DataConfig(encoding=named))
    assert corpus.utterances["a"].text == text


def test_copies_in_other_formats_give_the_same_features(tmp_path):
    wave = np.random.default_rng(0).normal(0, 0.1, 22_050)
    copies = {
        "plain.wav": (wave, {}),
        "stereo.wav": (np.stack([wave, wave], 1), {}),
        "deep.wav": (wave, {"subtype": "PCM_24"}),
        "float.wav": (wave, {"subtype": "FLOAT"}),
        "flac.flac": (wave, {}),
        "sphere.sph": (wave, {"format": "NIST"}),
        "lossy1.mp3": (wave, {}),
        "lossy2.ogg": (wave, {}),
    }
    for name, (samples, options) in copies.items():
        write_audio(tmp_path / "wavs" / name, samples, 22_050, **options)
    (tmp_path / "metadata.csv").write_text("".join(f"{name}|Hiss\n" for name in copies), "utf-8")
    corpus, found = mels(tmp_path)
    assert len(found) == len(copies)
    for name, mel in found.items():
        assert abs(mel - found["plain"]).mean() < (0.3 if "lossy" in name else 1e-3)
    (downmix,) = problems(corpus, "several channels")
    assert downmix.place.file.endswith("stereo.wav") and "downmix" in downmix.action


def test_clips_at_other_rates_are_resampled_and_named(tmp_path):
    rates = 16_000, 22_050, 48_000
    for rate in rates:
        write_audio(tmp_path / f"wavs/{rate}.wav", tone(1, rate), rate)
    (tmp_path / "metadata.csv").write_text("".join(f"{rate}|Beep\n" for rate in rates), "utf-8")
    corpus, found = mels(tmp_path)
    assert [len(mel) for mel in found.values()] == [86] * 3
    assert len({mel.mean(0).argmax() for mel in found.values()}) == 1
    assert [problem.cause for problem in problems(corpus, "other rate")] == ["16000 Hz", "48000 Hz"]


@pytest.mark.parametrize("role", ["data.root", "data.dev"])
def test_bad_clips_are_skipped_and_named(tmp_path, tones, role):
    root = tone_corpus(tmp_path, 9)
    write_audio(root / "wavs/clip0.wav", tone(220 / 16_000))
    (root / "wavs/clip1.wav").write_bytes(b"")
    (root / "wavs/clip2.wav").unlink()
    (root / "wavs/clip3.wav").write_bytes((root / "wavs/clip3.wav").read_bytes()[:9000])
    (root / "wavs/clip4.wav").write_bytes(b"not audio")
    corpus = prepared(tones, f"{role}={root}")
    skipped = sorted(
        (p.place.line, p.cause.removeprefix("dev/")[:5])
        for p in corpus.problems
        if p.action == "skipped"
    )
    assert skipped == [(line + 1, f"clip{line}") for line in range(5)]
    assert len(corpus.train if role == "data.root" else corpus.dev) == 4
    advice = corpus.refusal.rpartition(" ")[2].rstrip(".")
    assert advice.startswith("data.max_lost_fraction=")
    assert prepared(tones, f"{role}={root}", advice).refusal is None


def test_doubtful_clips_are_kept_with_a_warning(tmp_path):
    root = tone_corpus(tmp_path, 12)
    write_audio(root / "wavs/clip0.wav", (tone(1) * 9).clip(-1, 1))
    write_audio(root / "wavs/clip2.wav", tone(15))
    write_audio(root / "wavs/clip3.wav", tone(0.06))
    result = invoke("check", "ljspeech", f"data.root={root}", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, len(report["utterances"])) == (0, 12)
    kept = {
        p["line"]: p["kind"] for p in report["problems"] if p["action"] == "kept" and p["line"] < 5
    }
    assert kept == {
        1: "clipping",
        3: "text too short for its audio",
        4: "text too long for its audio",
    }


def test_whole_recordings_are_recognised(voice):
    root = voice("a|A whole chapter\n")
    write_audio(root / "wavs/a.wav", np.zeros(8000 * 200), 8000)
    result = invoke("check", "ljspeech", f"data.root={root}")
    assert result.exit_code == 2 and "`segments` file" in result.output


def test_a_line_over_the_limit_is_refused(voice):
    assert "metadata.csv:2: the line has" in prepared(voice("a|One\nb|" + "x" * 10**6)).refusal


@pytest.mark.parametrize(("limit", "cause"), [(10**9, "csv:2: the line"), (10**6, "csv: has 50,")])
def test_a_huge_line_or_file_is_refused_without_being_read(voice, monkeypatch, limit, cause):
    monkeypatch.setattr("lightning_tts.corpora.readers.text_files.MAX_FILE_BYTES", limit)
    root = voice("a|One\nb|")
    os.truncate(root / "metadata.csv", 50 * 10**6)
    tracemalloc.start()
    with pytest.raises(CorpusError, match=cause):
        read_corpus(root, DataConfig())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10**7


def test_text_cannot_steer_the_terminal(voice):
    result = invoke("check", "ljspeech", f"data.root={voice('a|One' + chr(0x9B) + '2J')}")
    assert result.exit_code == 0 and "one\\x9b" in result.output


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tone_corpus(tmp_path_factory.mktemp("fuzz"), 2)


PIECES = ["clip0", "clip1", "id", "text", "wavs/", "..", "é", "x" * 300, *'|||\n\n\r\t,;" \\/#\0:']


@given(
    st.lists(st.sampled_from(PIECES), max_size=25), st.sampled_from(["utf-8", "cp1252", "utf-16"])
)
def test_any_metadata_is_parsed_or_has_its_line_named(scratch, pieces, encoding):
    text = "".join(pieces)
    (scratch / "metadata.csv").write_bytes(text.encode(encoding))
    try:
        corpus = read_corpus(scratch, DataConfig())
    except CorpusError as error:
        assert error.problem.place.line
        return
    named = {item.place.line for item in [*corpus.utterances.values(), *corpus.problems]}
    assert len(named - {None}) >= sum(any(map(str.isalnum, line)) for line in text.splitlines())


def test_real_corpora_load_as_they_are(real_speech):
    assert len(prepared(real_speech / "ljspeech-sample").train) == 32
    prompts = prepared(real_speech / "prompts-en")
    assert prompts.refusal is None and len(prompts.utterances) == 551  # one is `[sound of ...]`
    assert not any(map(str.isdigit, prompts.symbols))
    assert any("demo-instruct" in problem.cause for problem in problems(prompts, "too long"))
    an4 = prepared(real_speech / "an4", "data.dev_fraction=0.05", recipe="an4")
    test = [utterance for utterance in an4.utterances if utterance.is_test]
    assert (len(an4.train + an4.dev), sum(len(u.text.split()) for u in test)) == (948, 773)
    assert an4.dev and not {u.speaker for u in an4.dev} & {u.speaker for u in an4.train}
    fsdd = prepared(real_speech / "fsdd", recipe="an4")
    assert len(fsdd.train) > 2300
    assert len(fsdd.dev) == 300 + 49  # dev and connected-dev


@pytest.mark.parametrize("text", ["one <unk> two", "one <SPOKEN_NOISE>two", "<i>one</i> two"])
def test_a_mark_in_angle_brackets_is_removed_and_named(voice, text):
    corpus = prepared(voice(f"a|{text}\nb|x < y\nc|four"), recipe="an4")
    assert texts(corpus)["a"] == "one two"
    assert [problem.place.line for problem in problems(corpus, "bracketed note")] == [1]
