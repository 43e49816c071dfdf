"""Runs the manual's commands and programs as written, on stand-ins for the reader's files."""

import re
import shlex
import shutil

import pytest
from peers import peer_hifigan, peer_tacotron2, write_hifigan_file, write_nvidia_file
from support import ROOT, TINY, has_kenlm, invoke, tone, tone_corpus, write_audio

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
ELSEWHERE = re.compile(
    r"/corpora/|data/|-CSJ|--download|whisper|wav2vec2|segment "
)  # a corpus or a network is needed
# These need a cluster or hours, or they install or test the project itself.
OTHER_PROGRAMS = re.compile(
    r"pip |export |torchrun |sbatch "
    r"|python (recipes/own_model/|(benchmarks|scripts|tests)/|-m pytest)"
)


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    """The arguments of each `lightning-tts` command, and whether it can run here.

    A recipe's script is `train RECIPE`. What follows a run that needs more than we have, in the
    same block, uses that run.
    """
    for block in blocks(page, "bash"):
        lacks_run = False
        for line in block.replace("\\\n", "").splitlines():
            line = line.rpartition("&&")[2].strip()  # What goes before it installs the project.
            line = re.sub(
                r"python recipes/(ljspeech|csj|an4)/train.py", r"lightning-tts train \1", line
            )
            if not line.startswith("lightning-tts "):
                assert not line or OTHER_PROGRAMS.match(line), line
                continue
            arguments, is_elsewhere = shlex.split(line, comments=True)[1:], ELSEWHERE.search(line)
            yield arguments, not (is_elsewhere or lacks_run)
            lacks_run |= bool(is_elsewhere) and arguments[0] in ("train", "segment")


def run(arguments):
    if arguments[0] in ("train", "plan"):
        is_tuned = any("init_from" in argument for argument in arguments)
        sizes = [] if is_tuned else TINY[arguments[1]].split()
        arguments = [*arguments, *sizes, "trainer.max_steps=2", "data.max_duration=2"]
    result = invoke(*arguments)
    # A voice that has had two updates writes its audio, and then reports that it is faulty.
    is_untrained = "is faulty" in result.output and not arguments[1].startswith("english")
    assert result.exit_code == is_untrained, f"{arguments}: {result.output}"
    return result.output


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    corpus = tone_corpus(tmp_path / "my-voice", 4)
    rows = ["Some text.", "And more.", "¿Qué hora es?", "Hello dog."]
    lines = "".join(f"clip{number}|{text}\n" for number, text in enumerate(rows))
    (corpus / "metadata.csv").write_text(lines, encoding="utf-8")
    shutil.copytree(corpus, "mi-voz")
    speakers = shutil.copytree(corpus, tmp_path / "our-voices") / "metadata.csv"
    lines = "".join(f"clip{n}|{('ann', 'bo')[n % 2]}|{text}\n" for n, text in enumerate(rows))
    speakers.write_text(f"id|speaker|text\n{lines}", encoding="utf-8")
    tone_corpus(tmp_path / "my-corpus", 6)
    write_audio(tmp_path / "talk.flac", tone(2))
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_a_pages_commands_work_in_order(page, readers_files):
    if page == "docs/voices.md":
        write_nvidia_file(peer_tacotron2(), readers_files / "tacotron2_statedict.pt")
        write_hifigan_file(peer_hifigan(), readers_files / "generator_v1")
    for arguments, can_run in commands(page):
        if can_run and (has_kenlm() or not {"--words", "--lm"} & set(arguments)):
            run(arguments)
        else:  # At least its flags must exist.
            assert invoke(*arguments, "--help").exit_code == 0, arguments
    if page == "docs/recognisers.md":  # Its program uses what the commands have made.
        exec(*blocks(page, "python"), {})


def test_the_python_page_works(readers_files):
    run(["train", "ljspeech"])
    assert re.search(r"CER %.*\ntest +\d+ ", run(["train", "an4"]))  # It ends with its test table.
    for program in blocks("docs/python.md", "python"):
        exec(program, {"__name__": "__main__"})
    assert (readers_files / "my-model/model.json").exists()
    assert "dev/cer" in next(readers_files.glob("logs/*/*/metrics.csv")).read_text("utf-8")
