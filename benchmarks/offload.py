"""Trains all layers of a wav2vec2 that is larger than its card, on clips of 10 s.

    python tests/simulated_gpu --cards 700:7.5 --dry python benchmarks/offload.py 95M

It prints the card's peak, the host's need and the bytes that move. The weights are random.
"""

import argparse
import tempfile
from pathlib import Path

import pytorch_lightning as pl
import torch
import transformers
from real_trainer import noise_corpus

from lightning_tts import CTCModule, SpeechDataModule, load_config
from lightning_tts.config.units import AUTO, format_bytes
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.setup import configure_process

SIZES = {
    "95M": (768, 12, 12),
    "315M": (1024, 24, 16),
    "963M": (1280, 48, 16),
}  # width, layers, heads

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    width, layers, heads = SIZES[parser.parse_args().size]
    with tempfile.TemporaryDirectory() as folder:
        transformers.Wav2Vec2Config(
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            intermediate_size=4 * width,
        ).save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
        corpus = noise_corpus(Path(folder, "corpus"), "csj", [10.0] * 2)
        settings = [f"model.init_from={folder}", f"data.root={corpus}", "data.dev_fraction=0"]
        settings += ["model.frozen_layers=0", "augment.speeds=[1]", "data.max_duration=10"]
        settings += ["data.num_workers=0", "text.language=other"]
        config = load_config("an4", ["wav2vec2"], settings)
        configure_process(config, 1)
        data = SpeechDataModule(config)
        module = CTCModule(config, Symbols(data.symbols.names), resuming=True)
        module.memory_limit = AUTO  # as under the supervisor
        for weight in module.parameters():
            torch.nn.init.constant_(weight, 0.001)
        trainer = pl.Trainer(
            accelerator="cuda", devices=1, max_steps=2, barebones=True, limit_val_batches=0
        )
        trainer.fit(module, data)
    millions = sum(weight.numel() for weight in module.parameters()) / 1e6
    card, peak = torch.cuda.mem_get_info()[1], torch.cuda.max_memory_reserved()
    print(
        f"{millions:.0f}M weights: a peak of {format_bytes(peak)} on a card of {format_bytes(card)}"
    )
    print(module.last_update)
