"""What is held out, what is left out, and when a corpus is refused."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile
from support import (
    invoke,
    prepared,
    problems,
    texts,
    tone,
    tone_corpus,
    with_baseline_asr,
    write_audio,
)

from lightning_tts.config import load_config
from lightning_tts.corpora.preparation import filtering
from lightning_tts.corpora.preparation.prepare import prepare, read_again
from lightning_tts.corpora.preparation.resuming import resume_corpus
from lightning_tts.runs.folder import RunFolder
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

DUTCH = ["Ik heb 25 boeken.", "Het is koud.", "Dat kost 3 euro.", "Wij gaan naar huis."]


def clips(root, rows, speakers=None, seconds=1.0):
    """A clip `cN` of its own for each text."""
    lines = ["file_name|speaker|text" if speakers else "file_name|text"]
    for number, text in enumerate(rows):
        write_audio(root / f"c{number}.wav", tone(seconds))
        lines.append("|".join([f"c{number}.wav", *(speakers or [])[number : number + 1], text]))
    (root / "metadata.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return root


def spans(root, audio, times):
    root.mkdir()
    (root / "wav.scp").write_text(f"talk {audio}\n", "utf-8")
    (root / "segments").write_text("".join(f"{k} talk {x}\n" for k, x in times.items()), "utf-8")
    (root / "text").write_text("".join(f"{name} abc\n" for name in times), "utf-8")
    return root


def ids(utterances):
    return [utterance.id for utterance in utterances]


def evaluated(*arguments):
    result = invoke("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(
    ("rows", "language", "advice"),
    [
        (DUTCH, "en", "nl"),
        (DUTCH[:1], "en", "nl"),
        (["У меня 25 книг.", "Сегодня очень холодно."], "en", "ru"),
        (["今日は3冊の本を読みました。"], "en", "ja"),
        (["I have read 25 of these books.", "It was cold outside."], "es", "en"),
    ],
)
def test_a_corpus_in_another_language_is_refused_with_the_setting(tmp_path, rows, language, advice):
    root = clips(tmp_path, rows, seconds=2)
    assert f"text.language={advice}." in prepared(root, f"text.language={language}").refusal
    for remedy in (f"text.language={advice}", "text.language=other", "text.normalize=false"):
        assert prepared(root, remedy).refusal is None


def test_a_second_corpus_in_another_language_is_refused(tmp_path):
    english, dutch = clips(tmp_path / "en", ["The end."] * 9), clips(tmp_path / "nl", DUTCH)
    assert "corpus 2: the texts are not in" in prepared(f"[{english},{dutch}]").refusal


@pytest.mark.parametrize(
    "rows",
    [
        ["rubout g m e f three nine", "p i t t s b u r g h", "enter 5", "no", "go", "erase a b"],
        ["Zoë met José at 5.", "Café Müller opens late.", "Call Søren, please."],
        ["zero", "seven seven", "six"],
    ],
)
def test_english_commands_and_names_are_english(tmp_path, rows):
    assert prepared(clips(tmp_path, rows)).refusal is None


def drawn(root, *settings, recipe="an4"):
    return prepared(root, "data.dev_fraction=0.1", *settings, recipe=recipe)


@pytest.mark.parametrize("sizes", [[4] * 6, [1] * 30, [12, 12, 12, 12, 1]])
def test_a_recogniser_is_validated_on_speakers_that_it_has_not_heard(tmp_path, sizes):
    speakers = [f"s{number}" for number, size in enumerate(sizes) for _ in range(size)]
    corpus = drawn(clips(tmp_path, ["abc"] * len(speakers), speakers, 0.5))
    assert len(corpus.dev) >= 2 and len(corpus.train + corpus.dev) == len(speakers)
    assert {u.speaker for u in corpus.dev}.isdisjoint(u.speaker for u in corpus.train)


def test_a_large_speaker_stays_out_of_training_and_validation_keeps_its_cap(tmp_path):
    root = clips(tmp_path, ["abc"] * 20, list("abcde" * 4), 0.5)
    corpus = drawn(root, "data.dev_max_utterances=3")
    assert Counter(u.split for u in corpus.utterances) == {"train": 16, "dev": 3, "unused": 1}
    assert len({u.speaker for u in corpus.train}) == 4
    assert len({u.speaker for u in drawn(root, recipe="ljspeech").train}) == 5


def test_too_few_speakers_are_all_trained_on_which_is_said(tmp_path):
    corpus = drawn(clips(tmp_path, ["abc"] * 20, ["ann", "bob"] * 10, 0.5))
    assert len(corpus.dev) == 2 and "speakers are trained on" in corpus.reasons["dev"][-1]


@pytest.mark.parametrize("role", ["dev", "test"])
def test_training_gives_up_each_kind_of_copy_of_a_held_out_clip(tmp_path, role):
    root, held = clips(tmp_path / "root", ["abc"] * 5), clips(tmp_path / "held", ["cba"] * 2)
    shutil.copy(root / "c1.wav", held / "c1.wav")
    write_audio(held / "c2.flac", soundfile.read(root / "c2.wav", dtype="int16")[0])
    with (held / "metadata.csv").open("a", encoding="utf-8") as file:
        file.write(f"c2.flac|cba\n{root / 'c3.wav'}|cba\n")
    corpus = prepared(root, f"data.{role}={held}")
    assert ids(corpus.train) == ["c0", "c4"] and len(getattr(corpus, role)) == 4
    assert corpus.refusal is None and len(problems(corpus, "in two splits")) == 3


def test_a_held_out_span_is_found_in_a_copy_of_its_recording_and_in_a_clip_cut_from_it(tmp_path):
    talk = write_audio(tmp_path / "talk.wav", tone(9))
    root = spans(tmp_path / "root", talk, {"a": "0 2", "b": "2 5", "c": "5 7", "d": "7 9"})
    test = spans(tmp_path / "test", shutil.copy(talk, tmp_path / "copy.wav"), {"x": "3 5.2"})
    dev = clips(tmp_path / "dev", ["abc"])
    write_audio(dev / "c0.wav", soundfile.read(talk, start=7 * 16_000, dtype="int16")[0])
    assert ids(prepared(root, f"data.test={test}", f"data.dev={dev}").train) == ["a", "c"]


def test_padded_clips_that_differ_in_few_samples_are_no_copies(tmp_path):
    for name in ("train", "test"):
        write_audio(clips(tmp_path / name, ["a"]) / "c0.wav", np.pad(tone(0.02), (0, 15_680)))
    assert len(prepared(tmp_path / "train", f"data.test={tmp_path / 'test'}").train) == 1


@pytest.mark.parametrize("role", ["dev", "test"])
def test_the_limit_on_loss_holds_for_a_small_set_beside_a_large_one(tmp_path, tones, role):
    (clips(tmp_path, ["abc"] * 3) / "c0.wav").unlink()
    refusal = prepared(tones, f"data.{role}={tmp_path}").refusal
    assert f"1 of the 3 utterances of {role}" in refusal
    assert prepared(tones, f"data.{role}={tmp_path}", refusal.split()[-1][:-1]).refusal is None


@pytest.mark.parametrize("wave", [tone(40), np.zeros(16_000 * 15)], ids=["long", "silent"])
def test_one_clip_that_is_most_of_the_audio_is_too_much_to_lose(tmp_path, wave):
    write_audio(clips(tmp_path, ["abc"] * 25, seconds=0.2) / "c0.wav", wave)
    refusal = prepared(tmp_path).refusal
    assert "s of train" in refusal and prepared(tmp_path, refusal.split()[-1][:-1]).refusal is None


def test_silence_that_has_a_text_is_skipped_and_quiet_or_late_speech_is_not(tmp_path):
    root, zeros = clips(tmp_path / "clips", ["abc"] * 5), np.zeros(48_000)
    dither = np.random.default_rng(0).integers(-1, 2, 16_000).astype(np.int16)
    waves = zeros, dither, zeros + 0.01, tone(1) / 300, np.concatenate([zeros, tone(1)])
    for number, wave in enumerate(waves):
        write_audio(root / f"c{number}.wav", wave)
    corpus = prepared(root)
    assert ids(corpus.train) == ["c3", "c4"] and "would be lost" in corpus.refusal
    root = spans(tmp_path / "spans", root / "c4.wav", {"silent": "0 2", "late": "2 4"})
    assert ids(prepared(root).train) == ["late"]


def test_no_note_is_learnt_as_speech(tmp_path):
    rows = ["Well [laughs] no.", "(Coughing) Yes.", "At [@] *sighs*", "He [Oswald] had", "(Or not)"]
    corpus = prepared(clips(tmp_path, rows))
    assert texts(corpus) == {"c0": "well no.", "c1": "yes.", "c2": "at", "c4": "(or not)"}
    assert "[Oswald]" in problems(corpus, "words in brackets")[0].cause
    assert texts(prepared(tmp_path, "text.normalize=false"))["c3"] == rows[3]


@with_baseline_asr
@pytest.mark.parametrize("rows", [["abc", "", "[music]"], ["..."]])
def test_words_heard_in_an_empty_test_clip_are_insertions(
    baseline_asr, tmp_path, monkeypatch, rows
):
    monkeypatch.setattr(Symbols, "decode", lambda *_: "abc")
    result, _ = evaluated(baseline_asr.folder, "--data", clips(tmp_path, rows))
    assert result["words"]["insertions"] == len(rows) - rows.count("abc")
    assert result["utterances"] == len(rows) and np.isfinite(result["words"]["interval"]).all()


def stored_run(folder, root, *settings):
    config = load_config("an4", [], [f"data.root={root}", "data.dev_fraction=0.2", *settings])
    corpus = read_again(make_task(config))
    folder.mkdir()
    RunFolder(folder).store(config, corpus)
    return config, corpus


def started_from(source, root, *settings):
    config = load_config("an4", [], [f"data.root={root}", "data.dev_fraction=0.2", *settings])
    config.model.init_from = str(source)
    return config, prepare(make_task(config, Symbols(["_", *"abc"])))


@pytest.mark.parametrize(
    "source", ["first", "first/model", "first/checkpoints/step-1.ckpt", "next"]
)
def test_validation_holds_nothing_that_an_earlier_run_trained_on(tmp_path, source):
    root = clips(tmp_path / "root", ["abc"] * 30, ["ann", "bob"] * 15, 0.5)
    _, first = stored_run(tmp_path / "first", root)
    (tmp_path / "next").mkdir()
    RunFolder(tmp_path / "next").store(*started_from(tmp_path / "first", clips(tmp_path, ["abc"])))
    moved = root.rename(tmp_path / "moved")
    for speaker in ("ann", "bob"):
        settings = f"data.speakers=[{speaker}]", "data.dev_fraction=0.5"
        _, corpus = started_from(tmp_path / source, moved, *settings)
        assert ids(corpus.dev) == [u.id for u in first.dev if u.speaker == speaker]
    _, corpus = started_from(tmp_path / source, tmp_path, f"data.dev={moved}")
    assert ids(corpus.dev) == ids(first.dev) and len(problems(corpus, "already trained on")) == 24


def test_a_corpus_that_was_all_trained_on_gives_no_validation_and_says_so(tmp_path, tones):
    stored_run(tmp_path / "first", tones, "data.dev_fraction=0")
    _, corpus = started_from(tmp_path / "first", tones)
    assert len(corpus.train) == 25 and "set data.dev" in corpus.reasons["train"][-1]


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_a_run_keeps_its_sets_when_a_test_transcript_is_corrected(
    tmp_path, monkeypatch, is_earlier_release
):
    root = clips(tmp_path / "root", ["a [laughs]", *["abc"] * 19], list("abcde" * 4))
    test = clips(tmp_path / "test", ["abc"] * 2)
    write_audio(root / "c1.wav", np.zeros(16_000))
    shutil.copy(root / "c2.wav", test / "c0.wav")
    with monkeypatch.context() as patch:
        if is_earlier_release:
            patch.setattr(filtering, "is_recognizer", lambda _: False)
            patch.setattr(filtering, "is_silent", lambda _: False)
            patch.setattr(filtering, "leave_out_copies", lambda _, utterances, __: utterances)
            patch.setattr(filtering, "_spoken_text", lambda _, u, task: task.normalize_text(u.text))
        config, stored = stored_run(tmp_path / "run", root, f"data.test={test}")
    (test / "metadata.csv").write_text("c0.wav|abc\nc1.wav|cab\n", "utf-8")
    corpus, change = resume_corpus(stored, config, make_task(config, Symbols(stored.symbols)))
    assert not change and not corpus.refusal and corpus.test[1].text == "cab"
    assert (corpus.train, corpus.dev) == (stored.train, stored.dev)


@with_baseline_asr
def test_a_run_is_scored_on_its_corpus_as_it_now_is(baseline_asr, tones, tmp_path):
    run, root = shutil.copytree(baseline_asr.folder, tmp_path / "run"), tmp_path / "root"
    tone_corpus(root, 25)
    config = load_config("an4", [str(run / "config.yaml")], [f"data.root={root}"])
    RunFolder(run).store(config, corpus := prepare(make_task(config)))
    (held_out,) = corpus.dev
    path = root / "metadata.csv"
    rows = path.read_text("utf-8").replace(f"{held_out.id}|", f"{held_out.id}|a b ")
    write_audio(root / "wavs/added.wav", tone(1))
    path.write_text(rows + "added|abc\n", "utf-8")
    result, _ = evaluated(run)
    assert (result["utterances"], result["words"]["count"]) == (1, 3)
    assert "names no speakers" in " ".join(result["notes"])
    path.write_bytes(b"clip0|\xff\n")
    assert invoke("evaluate", run).exit_code == 2


@with_baseline_asr
def test_commands_that_are_named_and_worded_alike_were_not_trained_on(baseline_asr, tmp_path):
    run = shutil.copytree(baseline_asr.folder, tmp_path / "run")
    own, other = (clips(tmp_path / x, ["abc"] * 10, ["ann", "bob"] * 5) for x in ("own", "other"))
    config = load_config("an4", [str(run / "config.yaml")], [f"data.root={own}"])
    RunFolder(run).store(config, prepare(make_task(config)))
    result, warnings = evaluated(run, "--data", other)
    assert result["utterances"] == 10 and "utterances were trained on" not in warnings
    assert "2 of the 2 speakers were trained on" in " ".join(result["notes"])
    assert evaluated(run, "--data", own.rename(tmp_path / "moved"))[0]["utterances"] == 1
