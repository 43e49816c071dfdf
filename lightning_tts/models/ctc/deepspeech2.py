"""DeepSpeech2 (Amodei et al., 2016), with LayerNorm in place of BatchNorm."""

import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.models.ctc.settings import CTCConfig
from lightning_tts.models.dropout import Dropout
from lightning_tts.models.layers import bidirectional

_KERNELS = (11, 11), (11, 5)  # frames x mel bands
_CLIP = 20.0  # the paper's clipped ReLU


class Subsampling(nn.Module):
    """Two wide, strided convolutions: ceil(frames / 4) steps."""

    def __init__(self, n_mels: int, channels: int, dim: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(inputs, channels, kernel, stride=2, padding=(0, kernel[1] // 2))
            for inputs, kernel in zip((1, channels), _KERNELS, strict=True)
        )
        self.merge, self.norm = nn.Linear(-(-n_mels // 4) * channels, dim), nn.LayerNorm(dim)

    def forward(self, mels: Tensor) -> Tensor:
        # Only the input is padded in time, so a step sees nothing but its utterance and zeros.
        margin = _KERNELS[0][0] // 2 + 2 * (_KERNELS[1][0] // 2)
        image = F.pad(mels, (0, 0, margin, margin))[:, None]
        for conv in (self.first, self.second):
            image = F.hardtanh(conv(image), 0.0, _CLIP)
        return self.norm(self.merge(image.permute(0, 2, 3, 1).flatten(2)))


class Block(nn.Module):
    """A bidirectional layer whose directions are summed, with a residual connection."""

    def __init__(self, config: CTCConfig) -> None:
        super().__init__()
        kind = nn.LSTM if config.rnn == "lstm" else nn.GRU
        self.rightward = kind(config.dim, config.dim, batch_first=True)
        self.leftward = kind(config.dim, config.dim, batch_first=True)
        self.norm = nn.LayerNorm(config.dim)
        self.before, self.after = (Dropout(config.dropout * config.use_dropout) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor, keys: Tensor | None) -> Tensor:
        dropped = self.before(x, keys)
        rightward, leftward = bidirectional(self.rightward, self.leftward, dropped, mask.sum(dim=1))
        return self.norm(x + self.after(rightward + leftward, keys))
