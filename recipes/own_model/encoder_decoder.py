"""A recogniser of your own: a Transformer that listens, and then spells.

python recipes/own_model/encoder_decoder.py data.root=CORPUS run.dir=runs/speller
python recipes/own_model/encoder_decoder.py transcribe runs/speller talk.flac
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts import Batch, Task, train_recipe

WIDTH, FRAMES_PER_STEP = 96, 4
END = 0  # The blank, which no text holds, begins and ends each one.


def with_positions(x: Tensor) -> Tensor:
    rates = 1000 ** -torch.linspace(0, 1, WIDTH // 2, device=x.device)
    angles = torch.arange(x.shape[1], device=x.device)[:, None] * rates
    return x + torch.cat([angles.sin(), angles.cos()], dim=1)


class Speller(nn.Module):
    def __init__(self, n_mels: int, num_symbols: int, dropout: float) -> None:
        super().__init__()
        self.front = nn.Linear(FRAMES_PER_STEP * n_mels, WIDTH)
        self.embedding, self.head = nn.Embedding(num_symbols, WIDTH), nn.Linear(WIDTH, num_symbols)
        sizes = WIDTH, 4, 4 * WIDTH, dropout
        layer = nn.TransformerEncoderLayer(*sizes, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.body = nn.Transformer(WIDTH, 4, 3, 2, *sizes[2:], "relu", encoder, batch_first=True)

    def forward(self, batch: Batch, previous: Tensor) -> Tensor:
        """Logits (batch, tokens, symbols) for the token after each of `previous`."""
        mels = F.pad(batch.features, (0, 0, 0, -batch.features.shape[1] % FRAMES_PER_STEP))
        steps = self.front(mels.reshape(len(mels), -1, self.front.in_features))
        starts = torch.arange(0, mels.shape[1], FRAMES_PER_STEP, device=mels.device)
        padding = starts >= batch.num_frames[:, None]
        future = self.body.generate_square_subsequent_mask(previous.shape[1], mels.device)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        text = with_positions(self.embedding(previous))
        return self.head(self.body(with_positions(steps), text, tgt_mask=future, **masks))


class SpellerTask(Task):
    extends = ("an4",)  # its features, augmentation and schedule
    monitor = "cer"

    def build_network(self) -> Speller:
        dropout = self.config.model.dropout * self.config.model.use_dropout
        return Speller(self.config.features.n_mels, len(self.symbols), dropout)

    def compute_losses(self, network: Speller, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        logits = network(batch, F.pad(batch.tokens, (1, 0), value=END))
        losses = F.cross_entropy(logits.mT, F.pad(batch.tokens, (0, 1)), reduction="none")
        positions = torch.arange(losses.shape[1], device=losses.device)
        return {"loss": (losses * (positions <= batch.num_tokens[:, None])).sum(dim=1)}

    def transcribe(self, network: Speller, batch: Batch) -> list[str]:
        tokens = torch.full_like(batch.num_frames[:, None], END)
        is_over = tokens[:, 0] != END
        while not is_over.all():
            following = network(batch, tokens)[:, -1].argmax(dim=1)
            is_over |= (following == END) | (tokens.shape[1] * FRAMES_PER_STEP > batch.num_frames)
            tokens = torch.cat([tokens, following.masked_fill(is_over, END)[:, None]], dim=1)
        return [self.symbols.decode([x for x in row if x != END]) for row in tokens.tolist()]


if __name__ == "__main__":
    train_recipe(SpellerTask)
