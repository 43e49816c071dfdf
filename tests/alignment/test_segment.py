"""Speech is tones here, a pitch for each letter, and the recogniser is an FFT."""

import base64
import io
import json
import random
import re
import shutil

import numpy as np
import pytest
import soundfile
import torch
from support import invoke, tiny_config, tone, write_audio

from lightning_tts.alignment.aligner import Alignment
from lightning_tts.alignment.script import ALWAYS, Break, ScriptWord
from lightning_tts.decoding import long_audio
from lightning_tts.evaluation import transcript_check
from lightning_tts.saved_models.folder import save_model
from lightning_tts.segmentation import segment as segment_module
from lightning_tts.segmentation.cutting import choose_clips
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

LETTERS = "abcdefghijkl"


@pytest.fixture
def model(tmp_path, monkeypatch):
    def listen(task, network, batcher, windows):
        for window in windows:
            steps = window.wave[: len(window.wave) // 640 * 640].view(-1, 640)
            peaks, bins = torch.fft.rfft(steps).abs().max(dim=1)
            path = torch.where(peaks > 60, (bins / 12).round().long().clamp(1, 12) + 1, 0)
            yield window, torch.full((len(path), 14), -20.0).scatter(1, path[:, None], 0)

    monkeypatch.setattr(long_audio, "_score_group", listen)
    task = make_task(tiny_config("an4", tmp_path), Symbols(["<blank>", " ", *LETTERS]))
    save_model(
        tmp_path / "model", task.config, task.symbols.names, task.build_network().state_dict(), 0
    )
    return tmp_path / "model"


def sentence(draw, num_words):
    words = ["".join(draw.sample(LETTERS, 4)) for _ in range(num_words)]
    return f"“{' '.join(words).capitalize()}!”"


def speak(sentences):
    """The samples, and each word with its middle in seconds."""
    parts, words = [np.zeros(8000)], []
    for line in sentences:
        for word in line.split():
            words.append((word, sum(map(len, parts)) / 16_000 + 0.16))
            letters = [x for x in word.lower() if x in LETTERS]
            parts += [tone(0.08, pitch_hz=300 * (LETTERS.index(x) + 1)) for x in letters]
            parts.append(np.zeros(2400))
        parts.append(np.zeros(8000))
    wave = np.concatenate(parts)
    return wave + np.random.default_rng(0).normal(0, 0.001, len(wave)), words


def clips_of(folder):
    result = invoke("check", "ljspeech", f"data.root={folder}", "--json", "--headers-only")
    rows = (folder / "clips.jsonl").read_text(encoding="utf-8").splitlines()
    found = sorted(json.loads(result.stdout)["utterances"], key=lambda x: (x["audio"], x["start"]))
    return [clip | {"text": json.loads(row)["text"]} for clip, row in zip(found, rows, strict=True)]


def test_clips_hold_exactly_their_text_and_the_rest_is_listed(model, tmp_path):
    draw = random.Random(0)
    lines = [sentence(draw, n) for n in (5, 1, 6, 40, 4, 5, 7, 3, 4)]
    aside, skipped = sentence(draw, 4), "<script>" + sentence(draw, 5)
    wave, words = speak([*lines[:3], aside, *lines[3:7], *lines[6:]])
    audio = write_audio(tmp_path / "my talk.flac", wave)
    script = "\r\n".join([*lines[:5], skipped, *lines[5:]])
    audio.with_suffix(".txt").write_text(script, encoding="utf-16")
    result = invoke("segment", audio, "-o", tmp_path / "out", "--model", model)
    assert result.exit_code == 0 and "100%" in result.stderr, result.output
    clips = clips_of(tmp_path / "out")
    for clip in clips:
        inside = [word for word, at in words if 0 < at - clip["start"] < clip["duration"]]
        assert clip["text"].split() == inside and 1 <= clip["duration"] <= 12
        assert audio.samefile(clip["audio"])
    assert " ".join(clip["text"] for clip in clips) == " ".join(lines)
    assert sum(not clip["text"].endswith("”") for clip in clips) == 1  # the sentence of 19 s
    assert result.output.count("speech that is not in the text") == 2 and "line 6" in result.output
    page = (tmp_path / "out/review.html").read_text(encoding="utf-8")
    assert page.count("<audio") >= 2 and "&lt;script&gt;" in page and "<script>" not in page


def test_subtitles_a_cut_off_file_and_two_recordings_of_one_name(model, tmp_path):
    draw = random.Random(1)
    lines = [sentence(draw, 5) for _ in range(3)]
    audio = write_audio(tmp_path / "a/talk.wav", speak(lines)[0])
    cues = [
        f"{n}\n00:00:0{3 * n},000 --> 00:00:0{3 * n + 3},000\n{x}\n" for n, x in enumerate(lines)
    ]
    audio.with_suffix(".srt").write_text("\n".join(cues), encoding="utf-8")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    (tmp_path / "c/talk.wav").write_bytes(audio.read_bytes()[: 2 * 16_000 * 6])
    paths = [tmp_path / name / "talk.wav" for name in "abc"]
    result = invoke("segment", *paths, "-o", tmp_path / "out", "--model", model)
    assert result.exit_code == 0 and "cut off" in result.stderr
    assert [clip["text"] for clip in clips_of(tmp_path / "out")] == [*lines, *lines, *lines[:2]]


def test_a_missing_or_wrong_text_and_a_used_folder_are_refused(model, tmp_path):
    draw = random.Random(2)
    audio = write_audio(tmp_path / "talk.wav", speak([sentence(draw, 9)])[0])
    arguments = "segment", audio, "--model", model, "-o"
    assert "talk.txt" in invoke(*arguments, tmp_path / "out").stderr
    audio.with_suffix(".txt").write_text(sentence(draw, 9), encoding="utf-8")
    assert "right text" in invoke(*arguments, tmp_path / "out").stderr
    assert "not empty" in invoke(*arguments, tmp_path).stderr and not (tmp_path / "out").exists()


def test_a_stopped_run_keeps_its_finished_recordings_and_can_be_repeated(
    model, tmp_path, monkeypatch
):
    line = sentence(random.Random(0), 5)
    paths = [write_audio(tmp_path / f"{name}.wav", speak([line])[0]) for name in "ab"]
    for path in paths:
        path.with_suffix(".txt").write_text(line, "utf-8")

    def stopping(audio, *rest, real=segment_module.segment_recording):
        if audio.path.endswith("b.wav"):
            raise KeyboardInterrupt
        return real(audio, *rest)

    command = "segment", *paths, "--model", model, "-o", tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(segment_module, "segment_recording", stopping)
        assert invoke(*command).exit_code == 130 and len(clips_of(tmp_path / "out")) == 1
    assert invoke(*command).exit_code == 0 and len(clips_of(tmp_path / "out")) == 2


def test_chapters_share_a_book_and_their_folder_can_be_renamed(model, tmp_path):
    draw = random.Random(5)
    book = [sentence(draw, 5) for _ in range(2000)]
    chapters = book[700:706], book[1500:1506]
    paths = [write_audio(tmp_path / f"a/{n}.flac", speak(x)[0]) for n, x in enumerate(chapters)]
    (tmp_path / "a/book.txt").write_text("\n".join(book), encoding="utf-8")
    result = invoke("segment", *paths, "-o", tmp_path / "a/out", "--model", model)
    assert result.exit_code == 0, result.output
    out = (tmp_path / "a").rename(tmp_path / "b") / "out"
    assert [clip["text"] for clip in clips_of(out)] == [*chapters[0], *chapters[1]]
    assert (out / "review.html").stat().st_size < 20_000
    text = (tmp_path / "b/book.txt").rename(tmp_path / "book.txt")
    invoke("segment", tmp_path / "b/1.flac", "--text", text, "-o", tmp_path / "c", "--model", model)
    assert [clip["text"] for clip in clips_of(tmp_path / "c")] == chapters[1]


def test_an_inverted_channel_silences_neither_a_player_nor_the_copy(model, tmp_path):
    draw = random.Random(6)
    lines = [sentence(draw, 5) for _ in range(4)]
    wave = speak(lines)[0]
    audio = write_audio(tmp_path / "talk.wav", np.stack([wave, -wave], 1))
    audio.with_suffix(".txt").write_text(f"{lines[0]}\n{lines[2]}", encoding="utf-8")
    for name in ("whole", "cut off"):
        assert invoke("segment", audio, "-o", tmp_path / name, "--model", model).exit_code == 0
        assert [clip["text"] for clip in clips_of(tmp_path / name)] == [lines[0], lines[2]]
        page = (tmp_path / name / "review.html").read_text(encoding="utf-8")
        mp3 = base64.b64decode(re.findall(r'base64,([^"]+)', page)[0])
        assert soundfile.read(io.BytesIO(mp3))[0].std() > 0.05
        audio.write_bytes(audio.read_bytes()[:-20_000])


def test_align_prints_each_words_times(model, tmp_path):
    line = sentence(random.Random(3), 50)
    wave, words = speak([line])
    (tmp_path / "text").write_text(line, encoding="utf-8-sig")
    result = invoke(
        "align", model, write_audio(tmp_path / "a.wav", wave), tmp_path / "text", "--json"
    )
    for found, (word, middle) in zip(json.loads(result.stdout)["words"], words, strict=True):
        assert found["text"] == word and found["confidence"] > 0.7
        assert (found["start"] + found["end"]) / 2 == pytest.approx(middle, abs=0.05)


@pytest.mark.parametrize("phonemes", ["false", "true"])
def test_check_ranks_swapped_texts_worst(phonemes, model, tmp_path):
    draw = random.Random(4)
    lines = [sentence(draw, 1 + n % 3) for n in range(12)]
    for number, line in enumerate(lines):
        write_audio(tmp_path / f"corpus/wavs/{number}.wav", speak([line])[0])
    lines[3], lines[8] = lines[8], lines[3]
    rows = "".join(f"{number}|{line}\n" for number, line in enumerate(lines))
    (tmp_path / "corpus/metadata.csv").write_text(rows, encoding="utf-8")
    arguments = "check", "ljspeech", f"data.root={tmp_path / 'corpus'}", "--model", model
    arguments += (f"text.phonemes={phonemes}",)
    worst = json.loads(invoke(*arguments, "--json").stdout)["worst_fits"]
    assert {fit["id"] for fit in worst[:2]} == {"3", "8"} and len(worst) == 12
    assert f"heard: {worst[0]['hypothesis']}" in invoke(*arguments).stdout


def test_a_long_clip_is_ranked_window_by_window_as_it_would_be_whole(model, tmp_path, monkeypatch):
    draw = random.Random(0)
    lines = [sentence(draw, 6) for _ in range(20)]
    texts = {"right": lines, "short": lines[:15], "other": [sentence(draw, 120)]}
    for name in texts:
        write_audio(tmp_path / f"{name}.wav", speak(lines)[0])
    rows = (f"{name}|{' '.join(text)}\n" for name, text in texts.items())
    (tmp_path / "metadata.csv").write_text("".join(rows), "utf-8")
    steps, real = [], transcript_check.text_log_probs
    monkeypatch.setattr(
        transcript_check, "text_log_probs", lambda x, y: steps.append(len(x[0])) or real(x, y)
    )

    def misfits():
        result = invoke("check", "an4", f"data.root={tmp_path}", "--model", model, "--json")
        return {fit["id"]: fit["misfit"] for fit in json.loads(result.stdout)["worst_fits"]}

    by_window = misfits()
    assert list(by_window) == ["other", "short", "right"] and max(steps) < 200
    monkeypatch.setattr(transcript_check, "_WHOLE_STEPS", 10**6)
    whole = misfits()
    assert list(whole) == list(by_window) and max(steps) > 1500
    assert by_window["right"] == pytest.approx(whole["right"], rel=0.02)


@pytest.mark.parametrize(("pause_seconds", "num_clips"), [(0.2, 1), (0.7, 3)])
def test_a_line_with_no_stop_ends_its_clip_if_a_long_pause_follows(pause_seconds, num_clips):
    script = [ScriptWord("title", [1] * 12, Break.LINE, 1, ALWAYS)] * 3
    starts, levels = 1 + (1.2 + pause_seconds) * np.arange(3), np.full(800, -12.0)
    for start in starts:
        levels[round(100 * start) :][:120] = 0
    found = Alignment(starts, starts + 1.2, np.ones(3), np.ones(3, bool), np.zeros(0))
    assert len(choose_clips(script, found, levels)) == num_clips


@pytest.mark.parametrize(("confidence", "num_clips"), [(0.75, 0), (1.0, 1)])
def test_a_few_words_amid_other_speech_are_kept_only_if_heard_clearly(confidence, num_clips):
    script = [ScriptWord("nine", [1, 2, 3, 4], Break.LINE, 1, ALWAYS)] * 3
    starts, levels = np.array([3.0, 3.5, 4.0]), np.full(800, -12.0)
    for start in (1.0, *starts, 6.0):
        levels[round(100 * start) :][:30] = 0
    heard = np.full(3, confidence), np.ones(3, bool)
    found = Alignment(starts, starts + 0.3, *heard, extra_speech=np.array([1.1, 6.1]))
    assert len(choose_clips(script, found, levels)) == num_clips


@pytest.mark.parametrize(
    ("flags", "shown", "spoken", "is_kept"),
    [
        ([], None, "five", True),
        ([], "fr", "cinq", True),
        (["--language=fr"], None, "cinq", True),
        ([], "other", "l", False),  # It sounds like the end of the word before.
    ],
)
def test_no_clip_holds_the_speech_of_a_number_that_its_text_lacks(
    model, tmp_path, monkeypatch, flags, shown, spoken, is_kept
):
    """shown: the language that the text is found to be in, if not English."""
    monkeypatch.setattr("lightning_tts.alignment.script.other_language", lambda *_: shown)
    description = json.loads((model / "model.json").read_bytes())
    description["config"]["text"]["language"] = "other"
    (model / "model.json").write_text(json.dumps(description), encoding="utf-8")
    draw = random.Random(1)
    lines = [sentence(draw, 5), "Abcd efgh ijkl 5 bcda fghe jkli.", sentence(draw, 5)]
    wave, words = speak([line.replace("5", spoken) for line in lines])
    audio = write_audio(tmp_path / "talk.flac", wave)
    audio.with_suffix(".txt").write_text("\n".join(lines), encoding="utf-8")
    assert invoke("segment", audio, "-o", tmp_path / "out", "--model", model, *flags).exit_code == 0
    second = dict(words)[spoken] - 0.12
    holders = [x for x in clips_of(tmp_path / "out") if 0 < second - x["start"] < x["duration"]]
    assert ["5" in clip["text"] for clip in holders] == [True] * is_kept


@pytest.mark.parametrize(
    ("place", "text", "seconds", "is_kept"),
    [
        (4, "nine", 0.3, True),
        (8, "nine", 0.3, False),
        (4, "nine", 0.9, False),
        (4, "[nine]", 0.3, False),
    ],
    ids=["amid clear words", "beside other speech", "slow", "in brackets"],
)
def test_a_half_heard_word_is_kept_only_where_nothing_else_is_odd(place, text, seconds, is_kept):
    script = [ScriptWord("nine", [1, 2, 3, 4], Break.LINE, 1, ALWAYS)] * 9
    script[place] = script[place]._replace(text=text)
    starts, levels, confidences = np.arange(1.0, 10.0), np.full(1200, -12.0), np.ones(9)
    for start in range(1, 11):
        levels[100 * start :][:30] = 0
    ends, confidences[place] = starts + 0.3, 0.5
    ends[place] = starts[place] + seconds
    found = Alignment(starts, ends, confidences, np.ones(9, bool), np.array([10.1]))
    kept = {n for clip in choose_clips(script, found, levels) for n in range(9)[clip.words]}
    assert kept == set(range(9)) - (set() if is_kept else {place})
