"""Each layout is found unnamed. Where lhotse has a recipe, it reads the same files as a check."""

import csv
import json
import sys

import lhotse
import numpy as np
import pysubs2
import pytest
from lhotse import recipes
from support import tone, write_audio

from lightning_tts.config.schema import DataConfig, SplitsConfig
from lightning_tts.corpora.corpus import CorpusError
from lightning_tts.corpora.readers.layouts import read_corpus
from lightning_tts.data.cuts import load_wave


def make(root, files):
    """A number is that many seconds of audio, and a string is a text file's content."""
    for name, content in files.items():
        if isinstance(content, str):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode())
        else:
            write_audio(root / name, tone(content))
    return root


def read(root, **options):
    return read_corpus(root, DataConfig(), **options)


def rows(corpus):
    return {u.id: (u.split, u.speaker, u.text, u.duration) for u in corpus.utterances.values()}


def lhotses_rows(parts):
    return {
        s.id: (split, s.speaker, s.text, s.duration)
        for split, manifests in parts.items()
        for s in manifests["supervisions"]
    }


def kinds(corpus):
    return sorted(problem.kind for problem in corpus.problems)


def json_lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def test_librispeech_agrees_with_lhotses_recipe(tmp_path):
    subsets = {"train-clean-100": "train", "dev-clean": "dev", "test-other": "test-other"}
    for speaker, subset in enumerate(subsets):
        chapter = tmp_path / f"{subset}/{speaker}/7"
        make(
            chapter,
            {f"{speaker}-7-0000.flac": 1, f"{speaker}-7.trans.txt": f"{speaker}-7-0000 IT'S ME\n"},
        )
    theirs = recipes.prepare_librispeech(tmp_path, dataset_parts=list(subsets))
    corpus = read(tmp_path)
    assert rows(corpus) == lhotses_rows({subsets[name]: part for name, part in theirs.items()})
    assert len(rows(corpus)) == 3 and not corpus.problems
    assert rows(read(tmp_path / "dev-clean")) == {"1-7-0000": ("train", "1", "IT'S ME", 1)}


def test_libritts_gives_the_normalized_text_as_lhotse_does(tmp_path):
    files = {
        "84_7_01_00.wav": 1,
        "84_7_01_00.normalized.txt": "Two men.",
        "84_7.trans.tsv": "84_7_01_00\t2 men.\tTwo men.\n",
        "84_7.book.tsv": "84_7_01_00\t2 men.\t9.5\n",
    }
    make(tmp_path / "train-clean-100/84/7", files)
    theirs = recipes.prepare_libritts(tmp_path, dataset_parts=["train-clean-100"])
    assert rows(read(tmp_path)) == lhotses_rows({"train": theirs["train-clean-100"]}) != {}


@pytest.mark.parametrize(
    "audio",
    [
        ["wav48/p225/p225_001.wav"],
        [f"wav48_silence_trimmed/p225/p225_001_mic{number}.flac" for number in (1, 2)],
    ],
)
def test_vctk_is_read_from_one_microphone(tmp_path, audio):
    texts = {"txt/p225/p225_001.txt": "Please call Stella.\n", "txt/p225/p225_002.txt": "Ask her."}
    corpus = read(make(tmp_path, texts | dict.fromkeys(audio, 1)))
    assert rows(corpus) == {"p225_001": ("train", "p225", "Please call Stella.", 1)}
    assert corpus.utterances["p225_001"].audio.path == str(tmp_path / audio[0])
    assert kinds(corpus) == ["audio with no text"] * (len(audio) - 1) + ["unreadable audio"]


def test_common_voice_trains_only_on_its_training_table(tmp_path):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\n"
    sentences = {"train": '"Stop," she said.', "dev": '"Never closed', "test": "Yes.", "other": "?"}
    lines = {name: f"c{name}\t{name}.mp3\t9f\t{text}\t2\t\n" for name, text in sentences.items()}
    lines["validated"] = lines["train"] + lines["dev"] + lines["test"]
    make(tmp_path / "en", {f"{name}.tsv": header + line for name, line in lines.items()})
    make(tmp_path / "en", {f"clips/{name}.mp3": 1 for name in sentences})
    corpus = read(tmp_path)
    splits = ("train", "dev", "test")
    assert rows(corpus) == {name: (name, f"c{name}", sentences[name], 1) for name in splits}
    assert kinds(corpus).count("unknown split") == 2
    corpus = read_corpus(tmp_path, DataConfig(splits=SplitsConfig(train="validated")))
    assert [rows(corpus)[name][0] for name in splits] == list(splits) and not corpus.lost


def test_nemo_manifests_keep_spans_speakers_and_splits(tmp_path):
    training = json_lines(
        {"audio_filepath": "audio/a.wav", "duration": 1.04, "text": "1", "normalized_text": "one"},
        {"audio_filepath": "audio/b.wav", "offset": 0, "duration": 1, "text": "two", "speaker": 0},
        {"audio_filepath": "audio/b.wav", "offset": 1.5, "duration": 0.5, "text_filepath": "b.txt"},
        {"audio_filepath": "audio/gone.wav", "duration": 1, "text": "lost"},
        {"audio_filepath": "audio/a.wav", "duration": "long"},
        ["no object"],
    )
    validation = json_lines({"audio_filepath": "/old/c.wav", "duration": 1, "text": "<unk> four"})
    make(tmp_path, {"audio/a.wav": 1, "audio/b.wav": 3, "audio/c.wav": 2, "b.txt": "three\n"})
    make(tmp_path, {"train_manifest.json": training, "val_manifest.json": validation})
    corpus = read(tmp_path)
    assert rows(corpus) == {
        "a": ("train", "", "one", 1),
        "b": ("train", "0", "two", 1),
        "b_00001500": ("train", "", "three", 0.5),
        "c": ("dev", "", " four", 1),
    }
    assert sorted(p.place.line for p in corpus.problems if p.action == "skipped") == [4, 5, 6]
    assert "shorter than its file" in kinds(corpus)
    assert rows(read(tmp_path / "val_manifest.json"))["c"][0] == "train"


def write_table(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.write(json_lines(*entries))
        else:
            csv.writer(file).writerows([entries[0], *map(dict.values, entries)])


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("in_each_folder", [False, True])
def test_an_audiofolders_splits_come_from_its_folders(tmp_path, name, in_each_folder):
    splits = {"train": "train", "validation": "dev", "test": "test"}
    entries = []
    for folder in splits:
        make(tmp_path, {f"data/{folder}/1.wav": 1})
        text = f'Say "{folder}",\nplease'
        entry = {"id": "x", "file_name": "1.wav", "transcription": text, "speaker_id": "ann"}
        entries.append(entry | {"file_name": f"data/{folder}/1.wav"})
        if in_each_folder:
            write_table(tmp_path / "data" / folder / name, [entry])
    if not in_each_folder:
        write_table(tmp_path / name, entries)
    found = {(*row[:2], " ".join(row[2].split())) for row in rows(read(tmp_path)).values()}
    assert found == {(split, "ann", f'Say "{folder}", please') for folder, split in splits.items()}


def test_shar_that_lhotse_wrote_has_each_cuts_own_samples(tmp_path):
    wave = np.random.default_rng(0).integers(-9000, 9000, 48_000) / 2**15
    recording = lhotse.Recording.from_file(write_audio(tmp_path / "talk.wav", wave))
    supervisions = lhotse.SupervisionSet(
        [
            lhotse.SupervisionSegment(f"u.{i}", "talk", i, 1.0, text=f"text {i}", speaker="ann")
            for i in range(3)
        ]
    )
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet([recording]), supervisions)
    root = tmp_path / "shar"
    root.mkdir()
    cuts.trim_to_supervisions().to_shar(root, {"recording": "flac"}, shard_size=2)
    corpus = read(root)
    assert rows(corpus) == {f"u.{i}": ("train", "ann", f"text {i}", 1) for i in range(3)}
    for i, expected in enumerate(wave.reshape(3, -1)):
        np.testing.assert_array_equal(load_wave(corpus.utterances[f"u.{i}"], 16_000), expected)
    (root / "recording.000001.tar").unlink()
    with pytest.raises(CorpusError, match=r"cuts\.000001\.jsonl\.gz:1: .* `recording` shard"):
        read(root)


def test_audio_beside_its_text_has_its_folder_as_speaker(tmp_path):
    make(tmp_path, {"ann/1.wav": 1, "ann/1.txt": "Two\r\nlines.\r\n", "ann/._1.txt": "\0"})
    make(tmp_path, {"bob/1.flac": 1, "bob/1.lab": "Hello", "bob/2.wav": 1, "bob/3.txt": "Alone"})
    make(tmp_path, {"bob/4.wav": 1, "bob/4.lab": "0 100 sil\n100 200 a\n200 300 sil\n"})
    corpus = read(tmp_path)
    assert rows(corpus) == {
        "ann/1": ("train", "ann", "Two lines.", 1),
        "bob/1": ("train", "bob", "Hello", 1),
    }
    assert kinds(corpus) == ["audio with no text", "bad row", "text with no audio"]
    assert rows(read(tmp_path, needs_text=False))["bob/2"] == ("train", "bob", "", 1)


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_each_subtitle_is_an_utterance(tmp_path, form):
    subtitles = pysubs2.SSAFile()
    texts = [r"{\i1}Two{\i0}\Nlines.", "[Music]", r"It was\N1984"]
    for second, text in enumerate(texts):
        subtitles.append(pysubs2.SSAEvent(second * 1000, second * 1000 + 750, text=text))
    corpus = read(make(tmp_path, {"talk.wav": 3, f"talk.{form}": subtitles.to_string(form)}))
    found = [(u.start, u.duration, u.text) for u in corpus.utterances.values()]
    assert found == [(0, 0.75, "Two lines."), (2, 0.75, "It was 1984")]
    assert kinds(corpus) == ["non-speech marks"]


def test_notes_and_broken_cues_never_leak_into_a_neighbours_text(tmp_path):
    vtt = (
        "WEBVTT\n\nintro\n00:00.000 --> 00:01.000 align:start\n<v Ann>Tom &amp; me\n\n"
        "NOTE check\n\n"
        "00:01 -> 00:02\nBroken\n\n00:02.000 --> 00:02.500\nLast\n4\n00:02.500 --> 00:03.000\nTight"
    )
    corpus = read(make(tmp_path, {"talk.wav": 3, "talk.vtt": vtt}))
    found = [(u.speaker, u.text) for u in corpus.utterances.values()]
    assert found == [("Ann", "Tom & me"), ("", "Last"), ("", "Tight")]
    assert [(p.place.line, p.action) for p in corpus.problems] == [(9, "skipped")]


def test_a_tables_clips_may_be_in_any_column(tmp_path):
    table = "age\tup_votes\tsentence\tclient_id\tpath\n30\t2\tYes.\tann\ta.wav\n"
    corpus = read(make(tmp_path, {"train.tsv": table, "clips/a.wav": 1}))
    assert rows(corpus) == {"a": ("train", "ann", "Yes.", 1)}


def test_a_speaker_column_is_never_taken_for_the_text(tmp_path):
    make(tmp_path, {"metadata.csv": "file_name,speaker_id\na.wav,ann\n", "a.wav": 1})
    with pytest.raises(CorpusError, match="no column of text"):
        read(tmp_path)
    assert rows(read(tmp_path, needs_text=False)) == {"a": ("train", "ann", "", 1)}


def test_a_column_added_to_libritts_is_not_its_text(tmp_path):
    make(tmp_path, {"8_7.trans.tsv": "8_7_1\t2 men.\tTwo men.\tchecked\n", "8_7_1.wav": 1})
    assert rows(read(tmp_path)) == {"8_7_1": ("train", "8", "Two men.", 1)}


def test_a_cue_directly_under_the_header_is_kept(tmp_path):
    make(tmp_path, {"talk.wav": 1, "talk.vtt": "WEBVTT\n00:00.000 --> 00:01.000\nFirst\n"})
    assert [utterance.text for utterance in read(tmp_path).utterances.values()] == ["First"]


def test_subtitles_with_no_cue_are_named(tmp_path):
    corpus = read(make(tmp_path, {"talk.wav": 1, "talk.vtt": "WEBVTT\n"}))
    assert kinds(corpus) == ["empty text"]


def test_a_manifest_that_is_read_at_once_has_the_limit_on_a_files_size(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_tts.corpora.readers.text_files.MAX_FILE_BYTES", 100)
    with pytest.raises(CorpusError, match="the limit is 100"):
        read(make(tmp_path, {"cuts.json": "[]" + " " * 100}))


@pytest.mark.parametrize("table", ["ss-corpus-en.tsv", "metadata.tsv"])
def test_spontaneous_common_voice_keeps_the_splits_of_its_column(tmp_path, table):
    lines = ["client_id\taudio_id\taudio_file\tprompt\ttranscription\tsplit\tquality_tags"]
    for number, split in enumerate(["train", "dev", "test", "unassigned", ""]):
        make(tmp_path, {f"audios/speech-{number}.mp3": 1})
        text = "Yes. [disfluency]" if table.startswith("ss") else "Yes. "
        lines.append(f"c{number}\t{number}\tspeech-{number}.mp3\tWhy?\t{text}\t{split}\ta|b")
    corpus = read(make(tmp_path, {table: "\n".join(lines), "ss-reported-audios-en.tsv": lines[0]}))
    found = [(u.split, u.speaker, u.text.strip()) for u in corpus.utterances.values()]
    assert found == [("train", "c0", "Yes."), ("dev", "c1", "Yes."), ("test", "c2", "Yes.")]
    assert kinds(corpus).count("unknown split") == 2 and not corpus.lost


SPLIT_TABLES = {
    "a header": ("metadata.csv", "file_name,text,Split\n", "{}.wav,Hello there,{}\n"),
    "another heading": ("metadata.csv", "id|subset|text\n", "{}|{}|Hello there\n"),
    "no header": ("Metadata.CSV", "", "{}|Hello there|{}\n"),
    "in a speaker's place": ("metadata.csv", "", "{}|{}|Hello there\n"),
    "audiofolder": ("metadata.jsonl", "", '{{"file_name":"{}.wav","text":"Hi","split":"{}"}}\n'),
    "NeMo": ("all.json", "", '{{"audio_filepath":"{}.wav","text":"Hi","split":"{}"}}\n'),
}


def split_table(root, form, values):
    name, header, row = SPLIT_TABLES[form]
    table = header + "".join(row.format(f"c{i}", value) for i, value in enumerate(values))
    return make(root, {name: table} | {f"c{i}.wav": 1 for i in range(len(values))})


@pytest.mark.parametrize("form", SPLIT_TABLES)
def test_a_split_that_a_row_states_is_kept(tmp_path, form):
    found = rows(read(split_table(tmp_path, form, ["train"] * 4 + ["Validation", "TEST"]))).values()
    assert [row[:2] for row in found] == [("train", "")] * 4 + [("dev", ""), ("test", "")]
    assert {row[2] for row in found} <= {"Hello there", "Hi"}


@pytest.mark.parametrize("form", ["a header", "NeMo"])
@pytest.mark.parametrize("values", [("0", "1"), ("train", "B")])
def test_an_unclear_split_is_refused_until_a_setting_names_it(tmp_path, form, values):
    with pytest.raises(CorpusError, match=r":\d: the split '[0B]' is not .* data.splits.train="):
        read(split_table(tmp_path, form, values))
    corpus = read_corpus(tmp_path, DataConfig(splits=SplitsConfig(*values)))
    assert [row[0] for row in rows(corpus).values()] == ["train", "dev"]


@pytest.mark.parametrize("form", ["{}Manifest.json", "{}manifest.json", "myCorpus_{}Set.jsonl"])
def test_a_split_is_found_in_a_name_with_no_separator(tmp_path, form):
    for split in ("train", "dev"):
        manifest = json_lines({"audio_filepath": f"{split}.wav", "text": "Hi"})
        make(tmp_path, {form.format(split): manifest, f"{split}.wav": 1})
    assert {u.id: u.split for u in read(tmp_path).utterances.values()} == {
        x: x for x in ("train", "dev")
    }


CUE = "WEBVTT\n\n00:00.000 --> 00:01.000\n{}\n"


@pytest.mark.parametrize(
    ("audio", "subtitles"),
    [
        ("talk.wav", ["talk.en.vtt"]),
        ("Part 1.2 [dQw4w9].wav", ["Part 1.2 [dQw4w9].pt-BR.vtt", "Part 1.2 [dQw4w9].pt.vtt"]),
        ("Talk.WAV", ["talk.VTT"]),
        ("talk.wav", ["talk.vtt", "talk.de.vtt", "talk.en.vtt"]),
        ("talk.en.wav", ["talk.en.vtt"]),
        ("cafe\N{COMBINING ACUTE ACCENT}.wav", ["Café.fr.vtt"]),
    ],
)
def test_subtitles_may_add_a_language_to_the_name_and_differ_in_case(tmp_path, audio, subtitles):
    if not audio.isascii() and sys.getfilesystemencoding() != "utf-8":
        pytest.skip("file names are not Unicode here")
    make(tmp_path, {audio: 1} | {name: CUE.format(i) for i, name in enumerate(subtitles)})
    corpus = read(tmp_path)
    assert [utterance.text for utterance in corpus.utterances.values()] == ["0"]
    assert kinds(corpus) == ["duplicate"] * (len(subtitles) - 1)


def test_subtitles_in_several_languages_are_refused_with_their_names(tmp_path):
    make(
        tmp_path, {"talk.wav": 1, "talk.de.vtt": CUE.format("Ja"), "talk.en.vtt": CUE.format("Yes")}
    )
    with pytest.raises(CorpusError, match=r"several languages \(talk.de.vtt, talk.en.vtt\)"):
        read(tmp_path)
