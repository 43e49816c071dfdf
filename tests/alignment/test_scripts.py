import pytest

from lightning_tts import UserError
from lightning_tts.segmentation.scripts import find_script, read_script_lines

# As yt-dlp saves YouTube's automatic captions.
ROLLING = """WEBVTT
Kind: captions
Language: en

00:00:00.160 --> 00:00:02.070 align:start position:0%
\x20
so<00:00:00.480><c> much</c>

00:00:02.070 --> 00:00:02.080 align:start position:0%
so much
\x20

00:00:02.080 --> 00:00:04.000 align:start position:0%
so much
to<00:00:02.500><c> say</c>
"""


def lines_of(path, text, encoding="utf-8"):
    path.write_text(text, encoding=encoding)
    return [line.text for line in read_script_lines(path)]


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        (
            "the Netherlands,[12] in[a] modern.3 _fine_ type",
            "the Netherlands, in modern. fine type",
        ),
        ("**so**† “old.”12 Rome² was[3–5][citation needed]", "so “old.” Rome was"),
        ("No.3, Fig.12, 3.5 km², [the king] my_file 2 * 3", None),
        ("in compara-\ntively, new type", "in comparatively,\nnew type"),
        ("well-\nknown, and known well", "well-known,\nand known well"),
        ("Anglo-\n  Saxon", "Anglo-Saxon\n"),
    ],
)
def test_a_script_loses_the_marks_of_print_and_keeps_its_lines(tmp_path, printed, said):
    assert lines_of(tmp_path / "a.txt", printed) == (said or printed).split("\n")


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        ("- Who?\n-Me.", "Who? Me."),
        (">> Yes. &gt;&gt; Ann Lee: No.", "Yes. No."),
        ("JOHN: Hello (APPLAUSE) you\n(Laughter)", "Hello you"),
        ("-5 is cold (or so), Ann: very", "-5 is cold (or so), Ann: very"),
    ],
)
def test_a_subtitle_loses_its_marks_of_speakers_and_sounds(tmp_path, shown, said):
    assert lines_of(tmp_path / "a.srt", f"1\n00:00:01,000 --> 00:00:02,000\n{shown}\n") == [said]


def test_rolling_captions_give_each_line_once(tmp_path):
    assert lines_of(tmp_path / "a.vtt", ROLLING) == ["so much", "to say"]


def test_a_bad_cue_or_a_code_page_is_refused_with_its_line(tmp_path):
    cue = "1\n00:00:01,000 --> 00:00:02,000\nCafé\n\n"
    with pytest.raises(UserError, match=r"a\.srt:5: expected a cue"):
        lines_of(tmp_path / "a.srt", cue + cue.replace("-->", "->"))
    with pytest.raises(UserError, match=r"a\.srt:3: is not utf-8 text\. Save the text as UTF-8\.$"):
        lines_of(tmp_path / "a.srt", cue, "cp1252")


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("talk.en.vtt notes.txt", "talk.en.vtt"),
        ("talk.pt-BR.srt talk.2.srt", "talk.pt-BR.srt"),
        ("talk.en.srt talk.en-orig.vtt", "talk.en.srt"),
        ("TALK.TXT talk.en.vtt", "TALK.TXT"),
        ("book.txt other.txt other.mp3", "book.txt"),
        ("talk.en.vtt talk.de.vtt", None),
        ("talk.old.txt talk.old.mp3", None),
        ("book.txt notes.txt", None),
    ],
)
def test_a_recordings_script_is_found_unless_there_is_a_doubt(tmp_path, names, chosen):
    for name in ["talk.m4a", *names.split()]:
        (tmp_path / name).touch()
    if chosen:
        assert find_script(tmp_path / "talk.m4a").name == chosen
    else:
        with pytest.raises(UserError, match="--text"):
            find_script(tmp_path / "talk.m4a")
