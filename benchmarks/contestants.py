"""One training step of our models and of torchaudio's, at the same sizes, on random data."""

import torch
import torch.nn.functional as F
import torchaudio
from measure import DEVICE, Work
from torch import nn

from lightning_tts.config import load_config
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2.losses import tacotron2_losses
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

TTS_SYMBOLS, ASR_SYMBOLS = 148, 3000
# The peer has no aligner, and is given room for Adam.
AS_THE_PEER = "model.aligner_weight=0", "model.guide_weight=1", "optim.method=adamw"


def ours(recipe: str) -> nn.Module:
    config = load_config(recipe, [], AS_THE_PEER if recipe == "ljspeech" else [], sample=False)
    symbols = Symbols(list(map(str, range(ASR_SYMBOLS if recipe == "csj" else TTS_SYMBOLS))))
    return make_task(config, symbols).build_network().to(DEVICE)


class PeerRecogniser(nn.Module):
    """torchaudio's Conformer, between the usual subsampling and CTC head."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(1, 256, 3, 2), nn.ReLU(), nn.Conv2d(256, 256, 3, 2), nn.ReLU()
        )
        self.merge, self.head = nn.Linear(19 * 256, 256), nn.Linear(256, ASR_SYMBOLS)
        self.body = torchaudio.models.Conformer(256, 4, 1024, 12, 31, dropout=0.1)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = self.merge(self.front(batch.features[:, None]).transpose(1, 2).flatten(2))
        x, steps = self.body(x, torch.full_like(batch.num_frames, x.shape[1]))
        scores = self.head(x).log_softmax(2).transpose(0, 1)
        return F.ctc_loss(scores, batch.tokens, steps, batch.num_tokens)


def peer(recipe: str, **options: object) -> nn.Module:
    return (PeerRecogniser() if recipe == "csj" else torchaudio.models.Tacotron2(**options)).to(
        DEVICE
    )


def random_batch(frames: list[int], tokens: list[int]) -> Batch:
    arrays = {
        "features": torch.randn(len(frames), max(frames), 80),
        "tokens": torch.randint(1, TTS_SYMBOLS, (len(frames), max(tokens))),
        "max_frames": torch.tensor(frames),
    }
    lengths = {"features": torch.tensor(frames), "tokens": torch.tensor(tokens)}
    return Batch(arrays, lengths).to(DEVICE)


def loss(model: nn.Module, batch: Batch, recompute: bool) -> torch.Tensor:
    if isinstance(model, PeerRecogniser):
        return model(batch)
    if isinstance(model, torchaudio.models.Tacotron2):
        target = batch.features.mT
        coarse, fine, stop, _ = model(batch.tokens, batch.num_tokens, target, batch.num_frames)
        is_over = torch.arange(stop.shape[1], device=DEVICE) >= batch.num_frames[:, None] - 1
        stop_loss = F.binary_cross_entropy_with_logits(stop, is_over.float())
        return F.mse_loss(coarse, target) + F.mse_loss(fine, target) + stop_loss
    if hasattr(model, "compute_losses"):
        return model.compute_losses(model(batch, recompute), batch, recompute)["loss"].mean()
    return tacotron2_losses(model(batch, recompute), batch, model.config)["loss"].mean()


def step(
    model: nn.Module,
    batch: Batch,
    recompute: bool = False,
    bf16: bool = False,
    optimizer: torch.optim.Optimizer | None = None,
) -> Work:
    """Forward and backward. Gradients are made and freed inside, so a meter counts them."""

    def work() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            value = loss(model, batch, recompute)
        value.backward()
        if optimizer:
            optimizer.step()
        model.zero_grad()

    return work
