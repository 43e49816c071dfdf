"""Fine-tuning whisper-tiny on AN4 against `Seq2SeqTrainer`, which gets several times our CPU time.

    pip install ".[whisper]" accelerate
    python benchmarks/whisper_trainer.py data/an4 runs/race [--steps 350] [--ratio 4]

Both run on one thread in fp32, with fused AdamW, the same peak rate and a frozen embedding. The
peer's features are made before its clock starts, and it has no validation. Our time is that of the
whole command less its test set. Both results are then scored alike, at 30 s.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.cuts import load_wave
from lightning_tts.runs.folder import RunFolder

NAME, RATE_HZ, PEAK_RATE, CLIPS_AN_UPDATE = "openai/whisper-tiny", 16_000, 6.25e-5, 4


def command(*arguments: object) -> float:
    """Returns its CPU seconds."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "lightning_tts", *map(str, arguments)], check=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def train_peer(corpus: PreparedCorpus, folder: Path, cpu_seconds: float) -> None:
    processor = transformers.WhisperProcessor.from_pretrained(
        NAME, language="en", task="transcribe"
    )
    rows = [
        {
            "input_features": processor(
                audio=load_wave(u, RATE_HZ).numpy(), sampling_rate=RATE_HZ, return_tensors="pt"
            ).input_features[0],
            "labels": torch.tensor(processor.tokenizer(f" {u.text.lower()}").input_ids[1:]),
        }
        for u in corpus.train
    ]

    def collate(batch: list[dict]) -> dict:
        features = torch.stack([row["input_features"] for row in batch])
        labels = pad_sequence([row["labels"] for row in batch], True, -100)
        return {"input_features": features, "labels": labels}

    def train(steps: int) -> tuple[torch.nn.Module, float]:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
        model.get_input_embeddings().requires_grad_(False)
        settings = transformers.Seq2SeqTrainingArguments(
            str(folder),
            per_device_train_batch_size=CLIPS_AN_UPDATE,
            learning_rate=PEAK_RATE,
            warmup_steps=steps // 10,
            max_steps=steps,
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        )
        trainer = transformers.Seq2SeqTrainer(model, settings, collate, rows)
        began = time.process_time()
        trainer.train()
        return model, time.process_time() - began

    steps = round(cpu_seconds * 3 / train(3)[1])  # so that its schedule ends with its time
    model, spent = train(steps)
    print(f"Seq2SeqTrainer: {steps} updates in {spent:.0f} CPU seconds", flush=True)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=350)
    parser.add_argument("--ratio", type=float, default=4)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    ours, peer = args.out / "ours", args.out / "peer"
    settings = [f"model.init_from={NAME}", f"data.root={args.corpus}", f"run.dir={ours}"]
    settings += [f"trainer.max_steps={args.steps}", f"optim.decay_steps={args.steps}"]
    settings += ["trainer.precision=32", f"trainer.validate_every_n_steps={args.steps}"]
    seconds = command("train", "an4", "--config", "whisper", *settings) - command("evaluate", ours)
    print(f"Ours: {args.steps} updates in {seconds:.0f} CPU seconds", flush=True)
    train_peer(PreparedCorpus.load(RunFolder(ours).corpus_file), peer, args.ratio * seconds)
    command("evaluate", ours, "--against", peer)


if __name__ == "__main__":
    main()
