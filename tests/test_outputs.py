"""The rules for what a command writes, for every command."""

import errno
import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import click
import lhotse
import numpy as np
import pytest
import soundfile
from support import invoke, tiny_config, tone, tone_corpus

from lightning_tts import files
from lightning_tts.audio import files as audio_files
from lightning_tts.audio import wav
from lightning_tts.cli import main, outputs
from lightning_tts.cli.options import Command
from lightning_tts.inference import Recognizer, Voice
from lightning_tts.saved_models import folder as saved_model
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

# Every parameter that is a path and is only read. A new one goes here, or has the type `Output`.
READ = {"model", "audio", "text", "text_file", "file", "lexicon", "data", "against"}
WRITTEN = [
    pytest.param(command, parameter, id=f"{command.name}-{parameter.name}")
    for command in main.commands.values()
    for parameter in command.params
    if isinstance(parameter.type, outputs.Output)
]
on_posix = pytest.mark.skipif(os.name == "nt", reason="needs links, FIFOs, modes or signals")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recognizer(tmp_path):
    """In `asr`, with three recordings in `wavs`."""
    task = make_task(tiny_config("an4", tone_corpus(tmp_path, 3)), Symbols(["<blank>", " ", "a"]))
    weights = task.build_network().state_dict()
    weights["head.bias"][2] = 99
    saved_model.save_model(tmp_path / "asr", task.config, task.symbols.names, weights, 0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_command_is_guarded_and_declares_what_it_writes():
    for command in main.commands.values():
        assert isinstance(command, Command), command.name
        for parameter in command.params:
            kind = parameter.type
            is_path = isinstance(kind, (click.Path, click.File)) or kind.name == "Path"
            is_named_as_output = {"-o", "--output", "--out"} & set(parameter.opts)
            if (is_path and parameter.name not in READ) or is_named_as_output:
                assert isinstance(kind, outputs.Output), f"{command.name} {parameter.name}"
    assert len(WRITTEN) >= 7


@pytest.mark.parametrize(("command", "parameter"), WRITTEN)
def test_a_bad_output_is_refused_before_any_work(command, parameter, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "callback", lambda **_: click.echo("worked"))
    (tmp_path / "in").mkdir()
    name = getattr(parameter.type, "pattern", "").replace("*", "a") or "thesis.onnx"
    (tmp_path / "in" / name).write_text("Chapter one.\nIt was a dark night.\n", "utf-8")
    is_folder = isinstance(parameter.type, outputs.OutputFolder)
    before = contents(tmp_path)

    def run(output, source="in"):
        line = []
        for other in command.params:
            if other is parameter or other.required:
                flag = other.opts[:1] if isinstance(other, click.Option) else []
                line += [*flag, output if other is parameter else source]
        return invoke(command.name, *line)

    for output in ("in" if is_folder else f"in/{name}", f"in/{name}/sub", "x" * 300):
        result = run(output)
        assert result.exit_code == 2 and "worked" not in result.output, output
    source = f"in/{name}"
    output = "in" if getattr(parameter.type, "pattern", "") else f"./{source}"
    assert "this command reads it" in run(output, source).output
    assert contents(tmp_path) == before and run("new/one").output == "worked\n"


@pytest.mark.usefixtures("recognizer")
@pytest.mark.parametrize(
    "output",
    ["wavs/clip0.wav", "wavs/clip1.wav", "words.txt", "same.txt", "asr/model.json", "metadata.csv"],
)
def test_transcripts_replace_no_input_and_no_other_kind_of_file(tmp_path, output):
    (tmp_path / "words.txt").write_text("a\n", "utf-8")
    os.link("words.txt", "same.txt")
    before = contents(tmp_path)
    result = invoke("transcribe", "asr", "wavs/clip0.wav", "--words=words.txt", "-o", output)
    assert result.exit_code == 2 and "Name another output" in result.output
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("recognizer")
@pytest.mark.parametrize(
    "lines",
    [
        [f"transcribe asr wavs/clip0.wav --format={x} -o out" for x in ("txt", "srt", "json")],
        ["transcribe asr wavs -o wavs/all.csv"],
        ["evaluate asr --data=. --split=test --trn=test"],
        ["check an4 data.root=. --export=an4"],
        ["export asr asr/a.onnx"],
        [
            f"synthesize english-small a --plot=a.png -o a.{x}"
            for x in ("mp3", "ogg", "flac", "wav")
        ],
    ],
    ids=lambda lines: lines[0].split()[0],
)
def test_an_earlier_output_is_written_again(lines, monkeypatch):
    def speak(self, text, plot, **_):
        plot.write_bytes(b"\x89PNG\r\n")
        return [tone(0.2)]

    monkeypatch.setattr(Voice, "stream", speak)
    for line in lines * 2:
        result = invoke(*line.split())
        assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("recognizer")
@pytest.mark.parametrize("root", ["top/man", "top/man/cuts_train.jsonl.gz", "top", "."])
def test_an_export_of_cuts_replaces_neither_its_corpus_nor_others_manifests(tmp_path, root):
    invoke("check", "an4", "data.root=.", "data.dev_fraction=0", "--export=top/man")
    if root == ".":
        cut = lhotse.Recording.from_file("wavs/clip0.wav").to_cut()
        lhotse.CutSet([cut]).to_file("top/man/cuts_train.jsonl.gz")
    before = contents(tmp_path)
    result = invoke("check", "an4", f"data.root={root}", "--export=top/man")
    assert "Name another output" in result.output and contents(tmp_path) == before


@on_posix
@pytest.mark.usefixtures("recognizer")
def test_a_link_a_fifo_and_a_dash_are_written_through(tmp_path):
    command = "transcribe", "asr", "wavs/clip0.wav", "-o"
    assert invoke(*command, "-").stdout == "a\n" and not os.path.exists("-")
    os.symlink("elsewhere/real.txt", "link.txt")
    assert invoke(*command, "link.txt").exit_code == 0 and os.path.islink("link.txt")
    assert (tmp_path / "elsewhere/real.txt").read_bytes() == b"a\n"
    os.mkfifo(fifo := tmp_path / "fifo")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(fifo.read_bytes)
        assert invoke(*command, fifo).exit_code == 0 and read.result(30) == b"a\n"
        copied = pool.submit(lambda: (tmp_path / "copy.wav").write_bytes(fifo.read_bytes()))
        audio_files.write_wav(fifo, [tone(1)], 16_000)
        assert copied.result(30) and soundfile.info("copy.wav").frames == 16_000
    assert fifo.is_fifo()


@on_posix
@pytest.mark.usefixtures("recognizer")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_keeps_what_it_finished(tmp_path, monkeypatch, number):
    def transcribe(self, path, real=Recognizer.transcribe, **options):
        if path.name == "clip2.wav":
            signal.raise_signal(number)
        return real(self, path, **options)

    def speak(*_, **__):
        yield tone(1)
        signal.raise_signal(number)

    monkeypatch.setattr(Recognizer, "transcribe", transcribe)
    monkeypatch.setattr(Voice, "stream", speak)
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    assert invoke("transcribe", "asr", "wavs", "-o", "all.txt").exit_code == 130
    assert invoke("synthesize", "english-small", "a").exit_code == 130
    signal.signal(signal.SIGINT, before)
    assert (tmp_path / "all.txt").read_bytes() == b"wavs/clip0.wav\ta\nwavs/clip1.wav\ta\n"
    assert soundfile.info("out.wav").frames == 16_000


@on_posix
@pytest.mark.usefixtures("recognizer")
def test_a_stopped_export_can_be_run_again_and_a_finished_one_stays(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved_model, "write_text", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert invoke("export", "asr", "out").exit_code == 130
    (tmp_path / "out/model.json.7.partial").touch()  # as after a kill
    assert invoke("export", "asr", "out").exit_code == 0
    assert sorted(os.listdir("out")) == ["model.json", "model.safetensors"]
    assert "is not empty" in invoke("export", "asr", "out").output


@pytest.mark.parametrize(("number", "status"), [(errno.EPIPE, 0), (errno.ENOSPC, 1)])
def test_a_lost_reader_stops_no_writing_and_a_full_disk_is_said(
    tmp_path, monkeypatch, number, status
):
    class Failing:
        def write(self, *_):
            raise OSError(number, os.strerror(number))

        flush = write

    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, Failing())
    line = ["check", "an4", f"data.root={tone_corpus(tmp_path / 'tones', 3)}", "--export=man"]
    assert (main.main(line, standalone_mode=False) or 0) == status
    assert (tmp_path / "man/cuts_train.jsonl.gz").exists() == (status == 0)


@pytest.mark.parametrize("num_samples", [500, 501, 5000])
def test_audio_past_the_size_of_a_wav_file_is_kept(tmp_path, monkeypatch, num_samples):
    monkeypatch.setattr(wav, "_MAX_RIFF_BYTES", 1000)
    monkeypatch.setattr(audio_files, "_MOVED_BYTES", 300)
    samples = np.random.default_rng(0).uniform(-1, 1, num_samples)
    audio_files.write_wav(tmp_path / "a.wav", np.array_split(samples, 3), 8000)
    assert soundfile.info("a.wav").format == ("WAV" if num_samples == 500 else "RF64")
    assert soundfile.read("a.wav")[0] == pytest.approx(samples, abs=1e-4)
    assert audio_files.read_header("a.wav").num_samples == num_samples


def test_a_file_that_is_held_open_is_waited_for_and_then_named(tmp_path, monkeypatch):
    refusals, path = [PermissionError()] * 2, tmp_path / "a"

    def replace(*paths, real=os.replace):
        if refusals:
            raise refusals.pop()
        real(*paths)

    monkeypatch.setattr(files.os, "replace", replace)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    files.write_text(path, "first")
    refusals += [PermissionError()] * 99
    with pytest.raises(PermissionError, match="holds it open") as caught:
        files.write_text(path, "second")
    assert caught.value.filename == str(path) and contents(tmp_path) == {path: b"first"}


@on_posix
def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "a").touch(0o600)
    files.write_text(path, "private")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
