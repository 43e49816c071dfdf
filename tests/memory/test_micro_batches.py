from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts.memory import micro_batches as module
from lightning_tts.memory.budget import claim_memory, container_memory
from lightning_tts.memory.failures import is_out_of_memory
from lightning_tts.memory.micro_batches import DoesNotFit, Limits, MicroBatcher

DISGUISES = [
    "No algorithm worked!",
    "Unable to find a valid cuDNN algorithm to run convolution",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "MPS backend out of memory (MPS allocated: 5 GB)",
    "HIP out of memory. Tried to allocate 2.00 MiB",
    "miopenStatusAllocFailed",
    "std::bad_alloc",
    "could not create a primitive",
]


class Item(NamedTuple):
    id: str
    num_frames: int
    num_tokens: int = 1
    part: int | None = None

    @property
    def lengths(self):
        return {"features": self.num_frames, "tokens": self.num_tokens}


ITEMS = [Item(f"u{i}", 84) for i in range(32)]  # each costs 100


def device_with_room(room):
    def work(micro_batch, recompute):
        if len(micro_batch) > room[recompute]:
            raise torch.OutOfMemoryError("no")
        return len(micro_batch)

    return work


@pytest.mark.parametrize("message", DISGUISES)
def test_disguises_in_a_convolutions_backward_are_lack_of_memory(message):
    conv, events, x = torch.nn.Conv1d(1, 1, 3), [], torch.randn(32, 1, 9)
    (expected,) = torch.autograd.grad(conv(x).sum(), conv.weight)

    def fail(_):
        raise RuntimeError(message)

    def work(micro_batch, recompute):
        output = conv(x[[int(item.id[1:]) for item in micro_batch]])
        if len(micro_batch) > 20:
            output.register_hook(fail)
        (output.sum() + 0 * conv.weight.sum()).backward()

    MicroBatcher(report=lambda *event: events.append(event)).run(ITEMS, work, conv.zero_grad)
    torch.testing.assert_close(conv.weight.grad, expected)
    assert [event for event, _ in events] == ["oom"]


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: unspecified launch failure"),
        RuntimeError("CUDA error: an illegal memory access was encountered; out of memory?"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        RuntimeError("could not create a primitive descriptor for a convolution"),
        RuntimeError("The size of tensor a (3) must match the size of tensor b (4)"),
        KeyError("out of memory"),
    ],
)
def test_other_errors_pass_through(error):
    def work(micro_batch, recompute):
        raise error

    with pytest.raises(type(error)):
        MicroBatcher().run(ITEMS, work)


def test_the_real_allocators_failure_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value)


def test_bad_param_gets_one_try_without_cudnn(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", True)
    tries, events = [], []

    def work(micro_batch, recompute):
        tries.append(torch.backends.cudnn.enabled)
        raise RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM")

    with pytest.raises(RuntimeError, match="BAD_PARAM"):
        MicroBatcher(report=lambda *event: events.append(event)).run(ITEMS, work)
    assert tries == [True, False]
    assert f"torch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN" in events[0][1]


@given(
    st.lists(st.tuples(st.integers(1, 900), st.integers(1, 200)), max_size=40),
    st.integers(0, 9000),
    st.integers(1, 5),
    st.integers(1, 16),
)
def test_micro_batches_hold_everything_once_within_their_limit(shapes, plain, gain, rows):
    items = [Item(str(i), *shape) for i, shape in enumerate(shapes)]
    micro_batches = Limits(plain, plain * gain, {"features": 1, "tokens": 4.5}, rows).split(items)
    assert sorted(item for micro_batch, _ in micro_batches for item in micro_batch) == sorted(items)
    for micro_batch, recompute in micro_batches:
        padded = len(micro_batch) * max(
            max(item.num_frames, 4.5 * item.num_tokens) for item in micro_batch
        )
        assert padded <= plain * (gain if recompute else 1) or (recompute and len(micro_batch) == 1)


@pytest.mark.parametrize("room", [1, 5, 20, 31])
def test_under_a_steady_limit_few_updates_are_redone_and_it_rises_again(room):
    redone, rooms = set(), [room, room]
    batcher = MicroBatcher(report=lambda event, _: redone.add(step) if event == "oom" else None)
    for step in range(1000):  # noqa: B007
        sizes = batcher.run(ITEMS, device_with_room(rooms))
        batcher.count_update()
    assert len(redone) < 10 and max(sizes) >= room / 2
    rooms[:] = 99, 99
    for _ in range(5000):
        batcher.count_update()
    assert batcher.run(ITEMS, device_with_room(rooms)) == [32]


def test_one_utterance_is_recomputed_before_it_is_given_up(monkeypatch):
    monkeypatch.setattr(module.time, "sleep", lambda _: None)
    assert MicroBatcher().run(ITEMS[:1], device_with_room([0, 1])) == [1]
    with pytest.raises(DoesNotFit, match="u0 alone"):
        MicroBatcher().run(ITEMS[:1], device_with_room([0, 0]))


def test_a_limit_above_what_is_free_is_lowered_aloud(capsys):
    assert claim_memory("900TB", torch.device("cpu")) < 2**45
    assert "lowered" in capsys.readouterr().err


def test_a_containers_limit_is_found_on_any_level(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    files = {"self": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": "1000"}
    files |= {"job/memory.current": "700", "job/memory.stat": "anon 500\ninactive_file 200\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    assert container_memory(tmp_path, tmp_path / "self") == [(500, 1000)]
