import io
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import invoke

from lightning_tts.corpora.download import download_corpus
from lightning_tts.errors import RunError

CONTENT = random.Random(0).randbytes(300_000)


def archive_of(name, kind=tarfile.REGTYPE):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, "..", len(CONTENT) * (kind == tarfile.REGTYPE)
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        archive.addfile(member, io.BytesIO(CONTENT))
    return buffer.getvalue()


@pytest.fixture
def server():
    """Serves `server.archive` on loopback, and hangs up after `server.most_bytes` of an answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * server.knows_ranges
            server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(server.archive) - start))
            self.end_headers()
            self.wfile.write(server.archive[start : start + server.most_bytes])

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.archive, server.starts = archive_of("corpus/a.bin"), []
    server.most_bytes, server.knows_ranges = 10**9, True
    server.url = f"http://127.0.0.1:{server.server_port}/corpus.tar.bz2"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_broken_download_is_continued_by_the_next_command(server, tmp_path, knows_ranges):
    server.most_bytes = 50_000
    with pytest.raises(RunError, match="again to continue"):
        download_corpus(server.url, tmp_path / "root")
    assert not (tmp_path / "root").exists()
    server.most_bytes, server.knows_ranges = 10**9, knows_ranges
    download_corpus(server.url, tmp_path / "root")
    download_corpus(server.url, tmp_path / "root")
    assert server.starts == [0, 50_000, 100_000, 150_000, 200_000 * knows_ranges]
    assert (tmp_path / "root/a.bin").read_bytes() == CONTENT
    assert not list(tmp_path.glob("*.download"))


@pytest.mark.parametrize(
    "member", [("../out",), ("a\\..\\..\\out",), ("C:out",), ("link", tarfile.SYMTYPE)]
)
def test_an_archive_cannot_write_outside_its_folder(server, tmp_path, member):
    server.archive = archive_of(*member)
    with pytest.raises(RunError, match="not unpacked"):
        download_corpus(server.url, tmp_path / "root")
    assert all(path.suffix in (".download", ".lock") for path in tmp_path.rglob("*"))


def test_a_damaged_archive_is_deleted_so_that_the_next_try_starts_clean(server, tmp_path):
    server.archive = server.archive[:100_000]
    with pytest.raises(RunError, match="damaged"):
        download_corpus(server.url, tmp_path / "root")
    assert not list(tmp_path.glob("root*"))


def test_the_flag_fetches_into_the_default_place_and_never_falls_back(
    server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = invoke("train", "an4", "--download", f"recipe.download_url={server.url}")
    assert (tmp_path / "data/an4/a.bin").exists() and "not a corpus" in result.output
    result = invoke("train", "csj", "--download")
    assert result.exit_code == 2 and "licensed" in result.output
