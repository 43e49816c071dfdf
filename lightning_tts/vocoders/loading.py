"""Log-mels to samples: by Griffin-Lim, or by a published HiFi-GAN generator.

Calling a vocoder takes a whole sentence, (frames, n_mels), and gives (frames * hop,) on the CPU.
Its `stream` takes a sentence's frames in chunks, and gives the samples in chunks.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from lightning_tts.audio.features import LogMel
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.errors import UserError
from lightning_tts.memory.failures import on_device_or_cpu
from lightning_tts.models.hifigan.checkpoints import import_hifigan
from lightning_tts.vocoders.downloads import URLS, fetch_vocoder

GRIFFIN_LIM = "griffin-lim"
BUNDLED = Path("vocoder", "generator.safetensors")  # in an exported voice's folder

_FIRST_FRAMES = 48  # few, for an early start
_MAX_FRAMES = 256  # bounds the memory, whatever the sentence's length
_GENERATOR_MARGIN_FRAMES = 24  # covers its receptive field
_KNEE, _PEAK = 0.8, 0.95


class GriffinLim:
    def __init__(self, features: FeatureConfig) -> None:
        self.log_mel = LogMel(features)
        self.hop = features.hop_samples
        self.margin = 2 * features.n_fft // self.hop  # frames

    def __call__(self, mel: Tensor) -> Tensor:
        return self.log_mel.invert(mel)

    def stream(self, chunks: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        known = draft = torch.zeros(0)
        for window, start, end in _windows(chunks, self.margin):
            wave = self.log_mel.invert_after(known, draft, window, generator)
            known = wave[max(end - self.margin, 0) * self.hop : end * self.hop]
            # The window's last samples lacked the frames after them.
            draft = wave[end * self.hop : -self.log_mel.config.n_fft // 2]
            yield _limit_peaks(wave[start * self.hop : end * self.hop])


class HiFiGAN:
    def __init__(self, path: Path, features: FeatureConfig, device: torch.device) -> None:
        self.name = path.name
        self.generator = import_hifigan(path, features)
        self.hop = features.hop_samples
        self.device = device

    def __call__(self, mel: Tensor) -> Tensor:
        return torch.cat(list(self.stream([mel], seed=0)))

    def stream(self, chunks: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
        for window, start, end in _windows(chunks, _GENERATOR_MARGIN_FRAMES):
            wave = on_device_or_cpu(self.device, partial(self._generate, window))
            yield wave[start * self.hop : end * self.hop]

    @torch.no_grad()
    def _generate(self, mel: Tensor, device: torch.device) -> Tensor:
        return self.generator.to(device)(mel.float().to(device)).cpu()


Vocoder = GriffinLim | HiFiGAN


def _windows(chunks: Iterable[Tensor], margin: int) -> Iterator[tuple[Tensor, int, int]]:
    """Frames to vocode, and the part of them that is new. The rest is context, on both sides.

    A window waits for half as many new frames as came before it. So windows grow, which wastes
    less on context, and each is ready before the earlier ones have been played.
    """
    mel, done = torch.zeros(0), 0

    def next_window(available: int) -> tuple[Tensor, int, int]:
        nonlocal done
        first, start = max(done - margin, 0), done
        done = min(available, start + _MAX_FRAMES)
        return mel[first : done + margin], start - first, done - first

    for chunk in chunks:
        mel = torch.cat([mel, chunk]) if len(mel) else chunk
        while len(mel) - margin - done >= min(max(done // 2, _FIRST_FRAMES), _MAX_FRAMES):
            yield next_window(len(mel) - margin)
    while done < len(mel):
        yield next_window(len(mel))


def _limit_peaks(wave: Tensor) -> Tensor:
    """Sample by sample, since a stream cannot be scaled by a peak that is yet to come."""
    room = _PEAK - _KNEE
    excess = (wave.abs() - _KNEE).clamp(min=0)
    return wave.clamp(-_KNEE, _KNEE) + wave.sign() * room * (excess / room).tanh()


def bundled_vocoder(model: Path | None) -> Path | None:
    return model / BUNDLED if model and (model / BUNDLED.parent).is_dir() else None


def load_vocoder(
    choice: str | Path | None, features: FeatureConfig, device: torch.device
) -> Vocoder:
    """choice: a generator's file, or a name. A file of that name comes first."""
    if choice is not None and Path(choice).is_file():
        return HiFiGAN(Path(choice), features, device)
    if choice is None or str(choice) == GRIFFIN_LIM:
        return GriffinLim(features)
    if str(choice) in URLS:
        return HiFiGAN(fetch_vocoder(str(choice), features), features, device)
    raise UserError(
        f"{choice}: there is no such file. --vocoder takes a HiFi-GAN generator's file, or one of "
        f"{', '.join([*URLS, GRIFFIN_LIM])}."
    )
