import bz2
import gzip
import io
import lzma
import os
import tracemalloc

import pytest

from lightning_tts.reading import MAX_TEXT_BYTES, TextError, read_text

TEXT = "Für\r\nzwei\rdrei\n"


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("joined", "Für\r\n".encode("utf-8-sig") + "zwei\rdrei\n".encode("utf-8-sig")),
        ("notepad", TEXT.encode("utf-16")),
        ("a.gz", gzip.compress(TEXT.encode(), mtime=0)),
        ("a.bz2", bz2.compress(TEXT.encode())),
        ("a.xz", lzma.compress(TEXT.encode("utf-32"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_text_is_the_same_however_it_was_saved(tmp_path, name, raw):
    (tmp_path / name).write_bytes(raw)
    assert read_text(tmp_path / name) == "Für\nzwei\ndrei\n"


@pytest.mark.parametrize(
    ("name", "raw", "message"),
    [
        ("a", "Hello".encode("utf-16-le"), "a:1: .* UTF-16 with no byte-order mark"),
        ("a", TEXT.encode("utf-16-be"), "a:1: .* UTF-16 with no byte-order mark"),
        ("a", "one\r\nFür".encode("cp1252"), "a:2: is not utf-8 text"),
        ("a.xz", lzma.compress(TEXT.encode())[:-9], "is damaged"),
        ("a.bz2", TEXT.encode(), "is damaged"),
        ("a", None, "cannot be read"),
    ],
    ids=["utf-16-le", "utf-16-be", "cp1252", "cut off", "misnamed", "missing"],
)
def test_a_file_that_cannot_be_read_has_its_true_cause(tmp_path, name, raw, message):
    if raw:
        (tmp_path / name).write_bytes(raw)
    with pytest.raises(TextError, match=message):
        read_text(tmp_path / name)


def test_a_file_past_the_limit_is_refused_without_being_read(tmp_path):
    (tmp_path / "a").touch()
    os.truncate(tmp_path / "a", MAX_TEXT_BYTES + 1)
    tracemalloc.start()
    with pytest.raises(TextError, match="the limit is 52,428,800"):
        read_text(tmp_path / "a")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10**6


def test_the_limit_holds_for_a_pipe_and_for_what_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a" * 200), "ascii"))
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 200))
    for path in (None, tmp_path / "a.gz"):
        with pytest.raises(TextError, match="the limit is 100"):
            read_text(path, max_bytes=100)
