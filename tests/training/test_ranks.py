"""Devices and memory change how fast a run goes, never what it learns."""

import os
import socket
import sys
from contextlib import closing

import psutil
import pytest
import torch
from support import (
    STEPS,
    Run,
    assert_same_learning,
    invoke,
    tone,
    tone_corpus,
    train,
    with_baseline_asr,
    with_baseline_tts,
    write_audio,
)

from lightning_tts.files import digest
from lightning_tts.launch.group import join_group
from lightning_tts.launch.placement import Placement


@with_baseline_tts
def test_a_run_leaves_the_documented_folder_and_prints_no_warning(baseline_tts):
    assert (
        "warning" not in baseline_tts.output.lower() and "site-packages" not in baseline_tts.output
    )
    assert "lightning-tts synthesize" in baseline_tts.output
    for pattern in (
        "config.yaml",
        "checkpoints/*.ckpt",
        "samples/*.png",
        "samples/*.wav",
        "tensorboard/events*",
    ):
        assert list(baseline_tts.folder.glob(pattern)), pattern
    assert [line["step"] for line in baseline_tts.validations] == [4, STEPS]
    assert 0 <= baseline_tts.validations[0]["alignment"] < 0.5
    assert baseline_tts.updates[0].keys() >= {
        "epoch",
        "audio_seconds",
        "step_time",
        "loader_time",
        "guide_loss",
    }
    assert {line["micro_batches"] for line in baseline_tts.updates} == {1}


@with_baseline_tts
def test_tacotron2_on_three_devices_with_a_limit_for_each(baseline_tts, tones, tmp_path):
    run = train("ljspeech", tones, tmp_path / "run", "memory.limit=1GB,2MB,3MB", devices=3)
    assert_same_learning(run, baseline_tts)
    limits = {event["rank"]: event["limit_bytes"] for event in run.events("limit")}
    assert limits == {0: 2**30, 1: 2 * 2**20, 2: 3 * 2**20}
    assert run.validations[-1] == pytest.approx(baseline_tts.validations[-1], rel=1e-3, abs=1e-3)


@with_baseline_asr
def test_ctc_on_three_devices_listens_on_no_outside_interface(baseline_asr, tones, tmp_path):
    run = Run("an4", tones, tmp_path / "run", devices=3).reach(1)
    ranks = psutil.Process(run.process.pid).children()
    listening = {
        c.laddr.ip for rank in ranks for c in rank.net_connections() if c.status == "LISTEN"
    }
    assert_same_learning(run.wait(), baseline_asr)
    assert os.name == "nt" or (listening and listening <= {"127.0.0.1", "::1"})


def test_one_machines_ranks_are_told_to_use_loopback_whatever_its_name_resolves_to(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "eth0"), (2, "lo")])
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: None)
    join_group(Placement(0, 4, 0, 2), torch.device("cpu"), None)
    assert not os.environ  # Two machines need their network.
    join_group(Placement(0, 2, 0, 2), torch.device("cpu"), None)
    assert os.environ == {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@with_baseline_asr
def test_one_rank_runs_out_of_memory_in_forward_and_in_backward(baseline_asr, tones, tmp_path):
    faults = "oom-forward@3:1,oom-backward@3:1,oom-validation@4:0,bad-param@1:0"
    run = train("an4", tones, tmp_path / "run", devices=2, faults=faults)
    assert_same_learning(run, baseline_asr)
    assert [(event["rank"], event["step"]) for event in run.events("oom")] == [
        (1, 3),
        (1, 3),
        (0, 4),
    ]
    assert "step 3, rank 1: out of memory" in run.output and "redoing it in" in run.output
    assert "without cuDNN" in run.output and not run.events("restart")
    assert run.validations[0] == pytest.approx(baseline_asr.validations[0], rel=1e-3)


def test_uneven_shards_and_one_validation_clip(tmp_path):
    root, dev = tone_corpus(tmp_path / "train", 7), tone_corpus(tmp_path / "dev", 1)
    write_audio(dev / "wavs/clip0.wav", tone(1))  # A copy would be left out of training.
    # Every clip is an update by itself, so the second rank's shard is always empty.
    settings = f"data.dev={dev}", "data.max_duration=0.5", "trainer.max_steps=14"
    run = train("ljspeech", root, tmp_path / "run", *settings, devices=2)
    clips = sorted(digest([f"clip{number}"]) for number in range(7))
    for epoch in (0, 1):
        assert sorted(line["update_id"] for line in run.updates if line["epoch"] == epoch) == clips
    assert [line["utterances"] for line in run.validations] == [1] * 4


def free_port():
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        return server.getsockname()[1]


@with_baseline_asr
@pytest.mark.skipif(sys.platform != "linux", reason="torchrun's rendezvous needs libuv")
def test_two_torchrun_nodes_recover_at_their_first_restart(baseline_asr, tones, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1", "--rdzv-id=test"]
    launcher += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    launcher += ["--local-addr=127.0.0.1", "--monitor-interval=0.1"]
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}, "faults": "kill@5:1"}
    nodes = [
        Run(
            "an4",
            tones,
            tmp_path / "run",
            "--num-nodes=2",
            launcher=[*launcher, f"--rdzv-conf=is_host={host}"],
            **options,
        )
        for host in (1, 0)
    ]
    assert [node.process.wait(timeout=300) for node in nodes] == [0, 0], nodes[0].output
    assert_same_learning(nodes[0], baseline_asr)
    assert [event["step"] for event in nodes[0].events("resume")] == [4]


def test_doctor():
    result = invoke("doctor")
    assert result.exit_code == 0 and "CTC: ok" in result.output and "all-reduce" in result.output


@with_baseline_asr
@pytest.mark.gpu
def test_a_gpu_learns_what_a_cpu_does(baseline_asr, tones, tmp_path):
    count = min(torch.cuda.device_count(), 2)
    env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", ",".join("01"[:count]))}
    run = train("an4", tones, tmp_path / "run", devices=count, env=env, faults="oom-backward@3:0")
    assert "cuda" in run.output
    assert_same_learning(run, baseline_asr)
