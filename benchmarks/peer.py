"""Speed and memory against torchaudio's Tacotron2 and Conformer, on a GPU if there is one.

    python benchmarks/peer.py [--rounds N] [--updates N] [--limits GB...] [PART]...

Prints the table of docs/benchmarks.md. Both sides have the same sizes and precision.
"""

import argparse
import copy
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from contestants import AS_THE_PEER, TTS_SYMBOLS, loss, ours, peer, random_batch, step
from measure import DEVICE, matmul_gflops, paired_seconds, peak_mb, seconds
from real_trainer import CHARACTERS_PER_SECOND, drawn_search, noise_corpus, one_epoch
from torch.utils.flop_counter import FlopCounterMode

from lightning_tts import UserError
from lightning_tts.config import load_config
from lightning_tts.config.units import MB
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.sampler import DurationSampler, Sharding
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2.int8 import use_int8
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols
from lightning_tts.training import SpeechDataModule
from lightning_tts.training.built_in_modules import make_module

Row = tuple[str, str, str, str]
# A beta distribution with LJSpeech's count, range, mean and spread.
LJSPEECH_SECONDS = 1.1 + 9 * np.random.default_rng(0).beta(1.82, 1.16, 13_100)


def ljspeech_batch(durations: Sequence[float]) -> Batch:
    rates = 22_050 / 256, CHARACTERS_PER_SECOND["ljspeech"]
    return random_batch(*([int(rate * duration) for duration in durations] for rate in rates))


def faster(work: str, peer_seconds: float, our_seconds: float) -> Row:
    return (
        work,
        f"{peer_seconds:.2f} s",
        f"{our_seconds:.2f} s",
        f"{peer_seconds / our_seconds:.2f}x the speed",
    )


def leaner(work: str, peer_mb: float, our_mb: float) -> Row:
    return work, f"{peer_mb:,.0f} MB", f"{our_mb:,.0f} MB", f"{peer_mb / our_mb:.1f}x less"


def has_bf16() -> bool:
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_capability()[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def least(args: argparse.Namespace) -> Iterator[Row]:
    module = make_module(load_config("ljspeech", sample=False), Symbols(["<blank>", *"ab"]))
    finder = drawn_search(module, [10.0] * 21, CHARACTERS_PER_SECOND["ljspeech"])
    try:
        finder.find(1)
    except UserError as error:  # It names the least limit.
        limit_mb = int(re.findall(r"memory.limit=(\d+)MB", str(error))[0])
    micro_batch, recompute = finder.find(limit_mb * MB).split(finder.trials.worst_rows(21))[0]
    finder.step.clear_gradients()
    used = peak_mb(lambda: finder.step.backpropagate(micro_batch, recompute)) * 1e6
    result = f"metered at {(finder.resident.total_bytes + used) / MB:.0f}MB"
    yield "Least `memory.limit` for the full Tacotron2 on 10 s clips", "", f"{limit_mb}MB", result


def tacotron(args: argparse.Namespace) -> Iterator[Row]:
    batch, model, rival = random_batch([400] * 16, [75] * 16), ours("ljspeech"), peer("ljspeech")
    title = "Tacotron2 step, 16 x 400 x 75"
    works = [step(rival, batch), step(model, batch), step(model, batch, recompute=True)]
    times = dict(zip(["peer", "", "recomputed"], paired_seconds(works, args.rounds), strict=True))
    yield faster(title, times["peer"], times[""])
    yield faster(f"{title}, ours recomputed", times["peer"], times["recomputed"])
    if has_bf16():
        works = [step(x, batch, bf16=True) for x in (rival, model)]
        yield faster(f"{title}, bf16", *paired_seconds(works, args.rounds))

    short, long = (random_batch([frames] * 2, [75] * 2) for frames in (20, 40))
    # Useful arithmetic, counted on the peer, which recomputes nothing. It is linear in the frames.
    counts = []
    for sample in (short, long):
        with FlopCounterMode(display=False) as counter:
            step(rival, sample)()
        counts.append(counter.get_total_flops())
    gflop, rate = 8 * (counts[0] + 19 * (counts[1] - counts[0])) / 1e9, matmul_gflops()
    shares = (f"{gflop / times[name] / rate:.0%}" for name in ("peer", ""))
    yield "Share of the matmul rate in that step", *shares, f"of {rate:.0f} GFLOP/s"


def whole_update(args: argparse.Namespace) -> Iterator[Row]:
    """With the optimizer's step: the recipe's aligner and Muon, and the peer's Adam."""
    config, batch = load_config("ljspeech", sample=False), ljspeech_batch([6.25] * 12)
    task, rival = make_task(config, Symbols(list(map(str, range(TTS_SYMBOLS))))), peer("ljspeech")
    model = task.build_network().to(DEVICE)
    works = [
        step(rival, batch, optimizer=torch.optim.Adam(rival.parameters())),
        step(model, batch, optimizer=task.configure_optimizer(model)),
    ]
    title = "Tacotron2 update of 75 s, with the recipe's defaults"
    yield faster(title, *paired_seconds(works, args.rounds))


def peer_rows(limit_bytes: int, model: torch.nn.Module) -> Callable[[float], int]:
    """For clips of a length, the largest batch of the peer's that fits beside its Adam."""

    def peak(rows: int, frames: int, tokens: int) -> float:
        batch = random_batch([frames] * rows, [tokens] * rows)
        return 1e6 * peak_mb(partial(loss, model, batch, recompute=False))

    # Its activations are linear in these terms. The backward's own buffers are not held against it.
    def terms(rows: int, frames: int, tokens: int) -> list[int]:
        return [1, rows * frames, rows * frames * tokens, rows * tokens]

    shapes = [(4, 16, 20), (4, 32, 20), (4, 16, 180), (4, 32, 180), (8, 16, 100)]
    fit = np.linalg.lstsq([terms(*x) for x in shapes], [peak(*x) for x in shapes], rcond=None)[0]
    room = limit_bytes - 4 * sum(weight.nbytes for weight in model.parameters())

    def rows(duration: float) -> int:
        frames, tokens = ljspeech_batch([duration]).lengths.values()
        return max(int(room / (fit[1:] @ terms(1, int(frames), int(tokens))[1:])), 1)

    return rows


def epoch(args: argparse.Namespace) -> Iterator[Row]:
    """Updates of 210 s on both sides, of clips of like length, as bucketing gives them."""
    planned = DurationSampler(list(map(str, range(13_100))), LJSPEECH_SECONDS, 210, seed=0).epoch(0)
    planned.sort(key=lambda update: update.seconds.mean())
    picks = [planned[int((i + 0.5) / args.updates * len(planned))] for i in range(args.updates)]
    durations, total = np.concatenate([update.seconds for update in picks]), LJSPEECH_SECONDS.sum()
    model = peer("ljspeech")
    for limit_gb in args.limits:
        rows, spent = peer_rows(limit_gb * 1024 * MB, model), 0.0
        for update in picks:
            # The middle one of its equal micro-batches stands for them all.
            clips = np.sort(update.seconds)[::-1]
            parts = np.array_split(clips, -(-len(clips) // rows(clips[0])))
            part = parts[len(parts) // 2]
            spent += seconds(step(model, ljspeech_batch(part))) * clips.sum() / part.sum()
        speed, overhead = one_epoch(
            "ljspeech", durations, f"memory.limit={limit_gb}GB", *AS_THE_PEER
        )
        hours = (f"{total / rate / 3600:.1f} h" for rate in (durations.sum() / spent, speed))
        ratio = f"{speed * spent / durations.sum():.2f}x the speed"
        yield (
            f"Tacotron2 epoch within {limit_gb} GB, the peer bucketed and accumulating",
            *hours,
            ratio,
        )
    yield "Trainer overhead, Tacotron2", "", f"{overhead:.1%}", ""
    draws = np.random.default_rng(1).choice(LJSPEECH_SECONDS, (400, 32))
    padded = sum(len(x.seconds) * x.seconds.max() for x in planned) / total
    factors = (f"{x:.2f}x" for x in (32 * draws.max(axis=1).sum() / draws.sum(), padded))
    yield "Frames computed for each real one: random batches of 32; bucketed", *factors, ""


def conformer(args: argparse.Namespace) -> Iterator[Row]:
    batch, model = random_batch([1000] * 10, [40] * 10), ours("csj")
    rival = peer("csj")
    works = [step(rival, batch), step(model, batch), step(model, batch, recompute=True)]
    times = paired_seconds(works, args.rounds)
    yield faster("Conformer step, 10 x 10 s", *times[:2])
    yield faster("Conformer step, 10 x 10 s, ours recomputed", *times[::2])
    one = random_batch([1000], [40])
    least = step(rival, one), step(model, one, recompute=True)
    yield leaner("Conformer step, 1 x 10 s, ours recomputed", *map(peak_mb, least))
    if has_bf16():
        works = [step(x, batch, bf16=True) for x in (rival, model)]
        yield faster("Conformer step, 10 x 10 s, bf16", *paired_seconds(works, args.rounds))
    overhead = one_epoch("csj", [6.0] * 48, "data.max_duration=100")[1]
    yield "Trainer overhead, Conformer", "", f"{overhead:.1%}", ""


@torch.no_grad()
def synthesis(args: argparse.Namespace) -> Iterator[Row]:
    """Untrained stop tokens are held shut, and each sentence ends at its given length."""
    model = ours("ljspeech").eval()
    model.decoder.stop.bias.fill_(-99)
    spread = np.quantile(LJSPEECH_SECONDS, (np.arange(16)[::-1] + 0.5) / 16)
    cases = {
        "one sentence": [3.5],
        "16 equally long": [3.5] * 16,
        "16 of LJSpeech's lengths": spread,
    }
    for title, durations in cases.items():
        batch = ljspeech_batch(durations)
        frames, tokens, lengths = batch.num_frames, batch.tokens, batch.num_tokens
        # The peer keeps every sentence in the batch until the last has stopped.
        rival = peer(
            "ljspeech", decoder_max_step=int(frames[0]), decoder_early_stopping=False
        ).eval()
        works = [partial(rival.infer, tokens, lengths), partial(model.generate, batch)]
        if title == "one sentence" and DEVICE.type == "cpu":
            small = copy.deepcopy(model)
            use_int8(small.decoder)
            works += [
                partial(torch.ao.quantization.quantize_dynamic(rival).infer, tokens, lengths),
                partial(small.generate, batch),
            ]
        times = paired_seconds(works, args.rounds)
        yield faster(f"Tacotron2 synthesis, {title}", *times[:2])
        if times[2:]:
            yield faster(f"Tacotron2 synthesis, {title}, int8", *times[2:])


def loader(args: argparse.Namespace) -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(
            "csj", [], [f"data.root={noise_corpus(Path(folder), 'csj', [5.5] * 220)}"]
        )
        data = SpeechDataModule(config)
        shares = [
            Sharding().training_shard(x, data.corpus.train) for x in data.sampler.epoch(0)[:3]
        ]
        load = ShardDataset(config, make_task(config, data.symbols).make_example)
        speed = sum(s.update.audio_seconds for s in shares) / seconds(
            lambda: [load[s] for s in shares]
        )
    torch.set_num_threads(threads)
    yield "Loader on one core, with augmentation", "", f"{speed:.0f} s of audio/s", ""


PARTS = {
    part.__name__: part
    for part in (tacotron, whole_update, conformer, synthesis, loader, least, epoch)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="of each timing; the best counts")
    parser.add_argument("--updates", type=int, default=3, help="that stand for the epoch")
    parser.add_argument("--limits", type=int, nargs="+", default=[1, 2, 4], help="its GB")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The peer warns at its step limit.
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    for warm in (ours("ljspeech"), peer("ljspeech")):
        step(warm, random_batch([8], [8]), recompute=True)()
    name = (
        torch.cuda.get_device_name()
        if DEVICE.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    print(
        f"{name}, torch {torch.__version__}\n\n| Work | Peer | Ours | Result |\n|---|---|---|---|"
    )
    for part in sorted(arguments.parts or PARTS, key=list(PARTS).index):
        for row in PARTS[part](arguments):
            print("|", " | ".join(row), "|", flush=True)
