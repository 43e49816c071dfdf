import gzip
import json
import sys
import tracemalloc

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from support import invoke, prepared, problems, texts, tone, write_audio

from lightning_tts.config.schema import DataConfig
from lightning_tts.corpora.corpus import CorpusError
from lightning_tts.corpora.readers.layouts import read_corpus
from lightning_tts.data.cuts import load_wave


def kaldi_folder(root, segments, text=None, source="talk.wav"):
    root.mkdir(exist_ok=True)
    text = text or {name: name for name in segments}
    (root / "wav.scp").write_text(f"talk {source}\n", "utf-8")
    (root / "segments").write_text("".join(f"{k} talk {v}\n" for k, v in segments.items()), "utf-8")
    (root / "text").write_text("".join(f"{k} {v}\n" for k, v in text.items()), "utf-8")
    return root


def long_talk(path, seconds, tones, rate_hz=8000):
    """Silence, but for a pitch in each (start, end). Most filesystems store only the tones."""
    with soundfile.SoundFile(path, "w", rate_hz, 1) as file:
        file.truncate(seconds * rate_hz)
        for (start, end), pitch_hz in tones.items():
            file.seek(round(start * rate_hz))
            file.write(tone(end - start, rate_hz, pitch_hz))


def power_near(wave, pitch_hz):
    power = torch.fft.rfft(wave).abs().square()
    return (
        power[(torch.fft.rfftfreq(len(wave), 1 / 16_000) - pitch_hz).abs() < 60].sum() / power.sum()
    ).item()


@pytest.mark.parametrize("seconds", [600, 5245])
def test_only_the_segment_is_read(tmp_path, seconds):
    long_talk(tmp_path / "talk.wav", seconds, {(seconds - 9, seconds - 7): 500})
    tracemalloc.start()
    (utterance,) = prepared(
        kaldi_folder(tmp_path, {"a": f"{seconds - 9} {seconds - 7}"}), recipe="csj"
    ).train
    wave = load_wave(utterance, 16_000, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert power_near(wave, 450) > 0.99
    assert peak < 5e6  # the shorter talk is 19 MB as floats


@pytest.mark.parametrize("speed", [0.9, 1.0, 1.1, 1.037])
def test_nothing_of_a_neighbour_comes_along(tmp_path, speed):
    tones = {(604.926, 615.368): 500, (615.368, 621.203): 2000, (625, 633): 900}
    long_talk(tmp_path / "talk.wav", 640, tones)
    segments = {
        "first": "604.926 615.368",
        "second": "615.368 621.203",
        "x": "625 630",
        "y": "628 633",
    }
    corpus = prepared(kaldi_folder(tmp_path, segments), recipe="csj")
    assert texts(corpus) == {name: name for name in segments}
    assert [problem.cause for problem in problems(corpus, "overlap")] == ["y: overlaps x by 2.00 s"]
    for utterance, own, other in zip(corpus.train, (500, 2000), (2000, 500), strict=False):
        wave = load_wave(utterance, 16_000, speed)
        assert len(wave) / 16_000 == pytest.approx(utterance.duration / speed, rel=0.003)
        for edge in (wave[:800], wave[-800:]):
            assert power_near(edge, own * speed) > 0.9 and power_near(edge, other * speed) < 1e-3


def test_csj_words_lose_their_parts_of_speech(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(2))
    text = {"a": " 宇宙+名詞 <sp> です+助動詞/終止形", "A01M0097_1": "C++ [noise]"}
    corpus = prepared(kaldi_folder(tmp_path, {"a": "0 1", "A01M0097_1": "1 2"}, text), recipe="csj")
    assert texts(corpus) == {"a": "宇宙です", "A01M0097_1": "C++"}
    assert [utterance.id for utterance in corpus.train] == ["a"]  # The other is an eval1 talk.


def test_each_bad_segment_is_named_with_its_line(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(10))
    segments = {"good": "0 1", "empty": "2 2", "back": "4 3", "comma": "1,5 2", "nan": "0 nan"}
    segments |= {"beyond": "11 12", "over": "9 10.2", "rest": "5 -1"}
    corpus = prepared(kaldi_folder(tmp_path, segments), recipe="csj")
    assert {u.id: u.duration for u in corpus.train} == {"good": 1, "over": 1, "rest": 5}
    assert [p.place.line for p in corpus.problems if p.action == "skipped"] == [2, 3, 4, 5, 6]
    assert problems(corpus, "segment past the end")[0].place.line == 7


def test_one_long_unit_is_left_out_and_named(tmp_path):
    long_talk(tmp_path / "talk.wav", 300, {(0, 30): 500})
    segments = {f"u{i}": f"{i} {i + 1}" for i in range(30)} | {"long": "100 260"}
    corpus = prepared(kaldi_folder(tmp_path, segments), "data.max_lost_fraction=0.9", recipe="csj")
    assert corpus.refusal is None and max(u.duration for u in corpus.train) == 1
    assert problems(corpus, "too long")[0].cause.startswith("long: 160.0 s")


def test_a_text_that_ctc_cannot_align_at_the_fastest_speed_is_skipped(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(2))
    root = kaldi_folder(
        tmp_path, {"a": "0 1", "b": "1 2"}, {"a": "abcdefghijklmnopqrstuvwx", "b": "b"}
    )
    assert list(texts(prepared(root, recipe="an4"))) == ["b"]
    assert list(texts(prepared(root, "augment.speeds=[1.0]", recipe="an4"))) == ["a", "b"]


def test_a_command_runs_only_when_allowed(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(2))
    script = "import sys; open('ran', 'w'); sys.stdout.buffer.write(open('talk.wav', 'rb').read())"
    (tmp_path / "play.py").write_text(script, "utf-8")
    root = kaldi_folder(tmp_path, {"a": "0 1"}, source=f'"{sys.executable}" play.py |')
    assert "data.allow_commands=true" in prepared(root).refusal and not (root / "ran").exists()
    (utterance,) = prepared(root, "data.allow_commands=true").train
    assert power_near(load_wave(utterance, 16_000), 440) > 0.99


@pytest.mark.parametrize("source", ["cat my-talk.wav |", "cat 'my talk.wav'|"])
def test_a_file_given_through_cat_is_read_in_place(tmp_path, source):
    path = write_audio(tmp_path / source[4:].strip("'| "), tone(2))
    (utterance,) = prepared(kaldi_folder(tmp_path / "data", {"a": "0 1"}, source=source)).train
    assert utterance.audio.path == str(path)


def test_without_segments_each_recording_is_an_utterance(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(2))
    root = kaldi_folder(tmp_path, {}, {"talk": "hello"})
    (root / "segments").unlink()
    assert [(u.id, u.duration) for u in prepared(root).train] == [("talk", 2)]


def test_a_task_without_transcripts_needs_no_text_file(tmp_path):
    write_audio(tmp_path / "talk.wav", tone(2))
    root = kaldi_folder(tmp_path, {"a": "0 1", "b": "1 2"}, {"b": "hello"})
    (root / "utt2spk").write_text("a ann\nb bob\n", "utf-8")

    def read():
        corpus = read_corpus(root, DataConfig(), needs_text=False)
        assert corpus.problems == corpus.lost == []
        return {u.id: (u.speaker, u.text) for u in corpus.utterances.values()}

    assert read() == {"a": ("ann", ""), "b": ("bob", "hello")}
    (root / "text").unlink()
    assert read() == {"a": ("ann", ""), "b": ("bob", "")}
    with pytest.raises(CorpusError, match="text: cannot be read"):
        read_corpus(root, DataConfig())


@pytest.fixture
def stereo_manifests(tmp_path):
    wave = np.stack([tone(4, pitch_hz=500), tone(4, pitch_hz=2000)], 1)
    recording = lhotse.Recording.from_file(write_audio(tmp_path / "talk.wav", wave))
    supervisions = [
        lhotse.SupervisionSegment("left", "talk", 0.5, 2.0, channel=0, text="low"),
        lhotse.SupervisionSegment("right", "talk", 1.0, 2.5, channel=1, text="high"),
    ]
    return lhotse.RecordingSet([recording]), lhotse.SupervisionSet(supervisions)


@pytest.mark.parametrize("form", ["pair", "cuts", "trimmed", "perturbed", "padded"])
def test_manifests_that_lhotse_wrote_are_read(tmp_path, stereo_manifests, form):
    recordings, supervisions = stereo_manifests
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    if form == "pair":
        recordings.to_file(tmp_path / "x_recordings_train.jsonl.gz")
        supervisions.to_file(tmp_path / "x_supervisions_train.jsonl.gz")
    else:
        cuts = cuts if form == "cuts" else cuts.trim_to_supervisions(keep_overlapping=False)
        cuts = cuts.perturb_speed(1.1) if form == "perturbed" else cuts
        (cuts.pad(duration=5) if form == "padded" else cuts).to_file(tmp_path / "cuts_train.jsonl")
    speed, found = 1.1 if form == "perturbed" else 1, {u.text: u for u in prepared(tmp_path).train}
    for text, seconds, pitch_hz in [("low", 2.0, 500), ("high", 2.5, 2000)]:
        assert found[text].duration == pytest.approx(seconds / speed, abs=1e-3)
        assert power_near(load_wave(found[text], 16_000), pitch_hz * speed) > 0.99


def test_marks_and_masked_speech_in_manifests_are_not_learnt(tmp_path):
    cut = lhotse.Recording.from_file(write_audio(tmp_path / "talk.wav", tone(3))).to_cut()
    written = {"a": "<sil> はい <unk>", "A01M9001_1": "××です", "b": "2×3"}
    cut.supervisions = [
        lhotse.SupervisionSegment(name, "talk", second, 1, text=text)
        for second, (name, text) in enumerate(written.items())
    ]
    (tmp_path / "cuts.jsonl").write_text(json.dumps(cut.to_dict()), "utf-8")
    corpus = read_corpus(tmp_path, DataConfig())
    assert {u.id: u.text.strip() for u in corpus.utterances.values()} == {"a": "はい", "b": "2×3"}
    assert [problem.kind for problem in corpus.problems] == ["annotations", "masked speech"]


def test_a_task_without_transcripts_takes_a_cut_with_no_supervision(tmp_path):
    cut = lhotse.Recording.from_file(write_audio(tmp_path / "talk.wav", tone(3))).to_cut()
    lhotse.CutSet([cut.truncate(offset=1, duration=0.5)]).to_file(tmp_path / "cuts.jsonl")
    (utterance,) = read_corpus(tmp_path, DataConfig(), needs_text=False).utterances.values()
    assert (utterance.start, utterance.duration, utterance.text) == (1, 0.5, "")


def test_exported_cuts_load_in_lhotse_and_come_back_unchanged(tmp_path, tones):
    assert invoke("check", "an4", f"data.root={tones}", "--export", tmp_path).exit_code == 0
    assert gzip.decompress((tmp_path / "cuts_train.jsonl.gz").read_bytes()).isascii()
    cuts = lhotse.CutSet.from_file(tmp_path / "cuts_train.jsonl.gz")
    lhotse.validate(cuts.to_eager(), read_data=True)
    before, after = (
        prepared(root, "data.dev_fraction=0.05", recipe="an4") for root in (tones, tmp_path)
    )
    assert [u[:8] for u in after.utterances] == [u[:8] for u in before.utterances]


def test_a_damaged_manifest_is_refused_with_its_line(tmp_path):
    (tmp_path / "cuts.jsonl").write_text('{"id": "a"}\n{"id": ', "utf-8")
    assert "cuts.jsonl:2" in prepared(tmp_path).refusal
