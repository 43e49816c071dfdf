import os
from pathlib import Path

import pytest
import simulated_gpu
import support
import torch
import warm_python
from hypothesis import settings

from lightning_tts.launch import supervisor
from lightning_tts.log import log_to_console

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")
os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side.
torch.set_num_threads(1)
log_to_console()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        remedy = "or run `python tests/simulated_gpu python -m pytest -m gpu`"
        pytest.skip(f"needs a CUDA device; {simulated_gpu.why_unavailable() or remedy}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A simulated card is there to run the GPU tests, so on it a skip is a failure."""
    report = yield
    if report.skipped and simulated_gpu.IS_ACTIVE and item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["LIGHTNING_TTS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def warm_ranks(monkeypatch):
    """For `invoke("train", ...)`."""
    if warm_python.IS_AVAILABLE:
        monkeypatch.setattr(supervisor, "subprocess", warm_python.subprocess_stand_in("forkserver"))


@pytest.fixture
def without_arithmetic(monkeypatch):
    """For a test of memory or of counts. A real card still computes."""
    monkeypatch.setenv(simulated_gpu.DRY_VARIABLE, "1")


@pytest.fixture(scope="session")
def real_speech():
    """A folder with an4/, fsdd/, ljspeech-sample/ and prompts-en/: see CONTRIBUTING.md."""
    if not os.environ.get("LIGHTNING_TTS_TEST_DATA"):
        pytest.skip("LIGHTNING_TTS_TEST_DATA is not set")
    return Path(os.environ["LIGHTNING_TTS_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """25 clips in LJSpeech's layout, under a path that has spaces and Japanese."""
    name = os.fsdecode("my 音声 corpus".encode())  # as Python sees it, even in an ASCII locale
    return support.tone_corpus(tmp_path_factory.mktemp("corpus") / name, 25)


@pytest.fixture(scope="session")
def baseline_asr(tones, tmp_path_factory):
    """An undisturbed run on one device, which other runs must equal."""
    return support.train("an4", tones, tmp_path_factory.mktemp("asr") / "my run", is_cold=True)


@pytest.fixture(scope="session")
def baseline_tts(tones, tmp_path_factory):
    return support.train("ljspeech", tones, tmp_path_factory.mktemp("tts") / "my run")
