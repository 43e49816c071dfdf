"""Clusters and cards that we do not have, by the environments and errors that they give."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support import invoke

from lightning_tts import UserError, devices
from lightning_tts.diagnostics import doctor
from lightning_tts.launch import group
from lightning_tts.launch.placement import STORE_VARIABLE, Placement, given_placement
from lightning_tts.memory import failures
from lightning_tts.memory.micro_batches import ExampleSize, MicroBatcher

SLURM = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_GID": "1"}
CARD = torch.device("cuda:1")


@pytest.mark.parametrize(
    ("more", "is_rank"),
    [
        ({"SLURM_STEP_ID": "4294967290"}, False),  # salloc's shell
        ({"SLURM_STEP_ID": "-5"}, False),  # a batch script
        ({}, False),  # a batch script of an older Slurm
        (
            {"SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": "1"},
            False,
        ),  # srun --pty bash
        ({"SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "1"}, False),  # srun -n1
        ({"SLURM_STEP_ID": "0"}, True),
        ({"SLURM_STEP_ID": "1", "SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": "ours"}, True),
    ],
)
def test_only_a_task_of_srun_is_taken_for_a_rank(monkeypatch, more, is_rank):
    for name, value in (SLURM | more).items():
        monkeypatch.setenv(name, value.replace("ours", str(os.getpid())))
    assert given_placement() == (Placement(0, 4, 0, 4) if is_rank else None)


def test_restarted_ranks_agree_on_a_new_prefix_whatever_the_dead_ones_left():
    store, patience = dist.HashStore(), timedelta(seconds=60)
    store.set("question/2", "of a rank that died while joining")
    prefixes = []
    for order in ([0, 1, 2], [2, 1, 0], [1, 0, 2]):
        with ThreadPoolExecutor(3) as threads:
            (prefix,) = set(
                threads.map(lambda rank: group.agree_on_prefix(store, rank, 3, patience), order)
            )
        prefixes.append(prefix)
    assert len(set(prefixes)) == 3


def test_nccl_is_told_its_device_and_the_file_store_has_our_timeout(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {STORE_VARIABLE: str(tmp_path / "store")})
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(dist, "init_process_group", init := mock.Mock())
    group.join_group(Placement(1, 2, 1, 2), CARD, timedelta(days=7))
    assert (init.call_args.kwargs["device_id"], init.call_args.kwargs["store"].timeout.days) == (
        CARD,
        7,
    )
    assert not group.reduces_through_host(CARD)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    assert group.reduces_through_host(CARD) and not group.reduces_through_host(torch.device("cpu"))


def install_cards(monkeypatch, present, visible, cuda="13.0", is_available=True):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, visible)))
    monkeypatch.setattr(devices, "nvidia_cards", lambda: [(f"GeForce {x}", x) for x in present])
    monkeypatch.setattr(torch.version, "cuda", cuda)
    seen = [present[index] for index in visible]
    answers = {
        "is_available": lambda: is_available,
        "device_count": lambda: len(seen),
        "get_arch_list": lambda: ["sm_75", "sm_90"],
        "get_device_name": lambda index: f"GeForce {seen[index]}",
        "get_device_capability": lambda index: divmod(round(10 * seen[index]), 10),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)


@pytest.mark.parametrize(
    ("cards", "parts"),
    [
        (([8.6], [0], None, False), ["without CUDA", "cu126"]),
        (([12.0], [0], "13.0", False), ["driver", "cu130"]),
        (([8.6, 6.1], [1]), ["GeForce 6.1", "cu126"]),
        (([3.5], [0]), ["No current build"]),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_with_a_true_remedy(
    monkeypatch, capsys, cards, parts
):
    install_cards(monkeypatch, *cards)
    assert devices.choose_devices(2) == ["cpu", "cpu"]
    message = capsys.readouterr().err
    assert all(part in message for part in parts) and ("pip install" in message) == (
        cards[0] != [3.5]
    )


def test_a_card_that_torch_cannot_use_is_passed_over_and_too_few_are_refused(monkeypatch):
    install_cards(monkeypatch, [6.1, 8.6, 7.5], [0, 1, 2])
    assert devices.choose_devices(2) == ["cuda:1", "cuda:2"]
    assert devices.choose_device(None) == CARD
    result = invoke("train", "csj", "--devices", 3)
    assert result.exit_code == 2
    assert "2 usable GPUs" in result.output and "GeForce 6.1" in result.output


def test_a_library_call_that_names_a_missing_card_is_told_the_choices(monkeypatch):
    install_cards(monkeypatch, [8.6], [0])
    with pytest.raises(UserError, match="Use cuda:0 or cpu"):
        devices.choose_device("cuda:1")
    install_cards(monkeypatch, [8.6], [0], None, False)
    with pytest.raises(UserError, match=r"(?s)Use cpu.*without CUDA"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("capability", "names", "precision"),
    [
        (7.5, ["NVIDIA GeForce GTX 1650", "GeForce GTX 1660 Ti with Max-Q Design"], "32-true"),
        (
            7.5,
            ["Quadro T2000", "NVIDIA T500", "NVIDIA T400 4GB", "NVIDIA GeForce MX450"],
            "32-true",
        ),
        (7.5, ["Tesla T4", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000", "TITAN RTX"], "16-mixed"),
        (7.0, ["Tesla V100-SXM2-16GB"], "16-mixed"),
        (6.1, ["NVIDIA GeForce GTX 1080 Ti"], "32-true"),
        (8.6, ["NVIDIA RTX A2000", "NVIDIA GeForce MX570"], "bf16-mixed"),
    ],
)
def test_half_precision_is_for_cards_with_tensor_cores(monkeypatch, capability, names, precision):
    install_cards(monkeypatch, [capability] * len(names), range(len(names)))
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)
    for index in range(len(names)):
        assert devices.choose_precision("auto", torch.device("cuda", index)) == precision


def test_a_card_newer_than_the_build_fails_its_first_kernel_with_advice(monkeypatch):
    install_cards(monkeypatch, [8.6, 12.0], [0, 1])
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=error))
    with pytest.raises(UserError, match=r"GeForce 12\.0.*cu130"):
        devices.require_working_card(CARD)


@pytest.mark.parametrize(
    "message",
    [
        "GET was unable to find an engine to execute this computation",
        "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
    ],
)
@pytest.mark.parametrize(("spare_bytes", "event"), [(2**33, "cudnn"), (2**20, "oom")])
def test_an_ambiguous_error_is_lack_of_memory_only_if_memory_is_short(
    monkeypatch, message, spare_bytes, event
):
    monkeypatch.setattr(failures, "spare_bytes", lambda _: spare_bytes)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", True)
    events, work = [], mock.Mock(side_effect=[RuntimeError(message), 1, 1])
    MicroBatcher(report=lambda name, _: events.append(name)).run([ExampleSize("a", 9)] * 2, work)
    assert events == [event] and torch.backends.cudnn.enabled == (event == "oom")
    assert ("mismatch" in doctor.explain(RuntimeError(message))) == (event == "cudnn")


def test_after_a_memory_error_only_the_cards_in_use_are_touched(monkeypatch):
    cuda = mock.MagicMock(device_count=lambda: 3, memory_reserved=lambda index: 512 * (index == 1))
    monkeypatch.setattr(torch, "cuda", cuda)
    failures.release_memory()
    assert cuda.device.call_args_list == [mock.call(CARD)] and cuda.synchronize.call_count == 1
