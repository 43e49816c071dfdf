import hashlib
import io
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import invoke

from lightning_tts.corpora.preparation.download import download_corpus
from lightning_tts.errors import RunError

CONTENT = random.Random(0).randbytes(300_000)


def archive_of(name, kind=tarfile.REGTYPE, compression="bz2"):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, "..", len(CONTENT) * (kind == tarfile.REGTYPE)
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        archive.addfile(member, io.BytesIO(CONTENT))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Serves `server.archive` on loopback, and breaks off its first `server.hang_ups` answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(server.archive)))
            self.end_headers()
            self.wfile.write(
                server.archive[: 50_000 if server.requests <= server.hang_ups else None]
            )

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the wait between retries
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.archive = archive_of("corpus/a.bin")
    server.requests = server.hang_ups = 0
    server.url = f"http://127.0.0.1:{server.server_port}/corpus.tar.bz2"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_broken_download_is_retried_and_a_finished_one_is_not(server, tmp_path):
    server.hang_ups = 4
    with pytest.raises(RunError, match="Run the command again"):
        download_corpus(server.url, tmp_path / "root")
    assert not (tmp_path / "root").exists()
    download_corpus(server.url, tmp_path / "root")
    download_corpus(server.url, tmp_path / "root")
    assert server.requests == 5
    assert (tmp_path / "root/a.bin").read_bytes() == CONTENT
    assert not list(tmp_path.glob("*.download"))


def test_only_the_archive_with_the_given_checksum_is_unpacked(server, tmp_path):
    with pytest.raises(RunError, match="does not match the known hash"):
        download_corpus(server.url, tmp_path / "root", hashlib.sha256(b"other").hexdigest())
    assert not list(tmp_path.glob("root*"))
    download_corpus(server.url, tmp_path / "root", hashlib.sha256(server.archive).hexdigest())
    assert (tmp_path / "root/a.bin").read_bytes() == CONTENT


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_a_flipped_bit_is_refused_without_a_checksum(server, tmp_path, compression):
    server.archive = bytearray(archive_of("corpus/a.bin", compression=compression))
    server.archive[200_000] ^= 1
    with pytest.raises(RunError, match="damaged"):
        download_corpus(server.url, tmp_path / "root")
    assert not list(tmp_path.glob("root*"))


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
