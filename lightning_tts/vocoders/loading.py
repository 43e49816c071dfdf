"""Log-mels to samples: by the source-filter vocoder, Griffin-Lim or a HiFi-GAN generator.

Calling a vocoder takes a whole sentence, (frames, n_mels), and gives (frames * hop,) on the CPU.
Its `stream` takes a sentence's frames in chunks, and gives the samples in chunks.
One with an `own_name` has weights that the package lacks, so it is saved with an exported voice.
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
from lightning_tts.model_files.description import is_shipped, model_folder
from lightning_tts.models.hifigan.checkpoints import import_hifigan, save_hifigan
from lightning_tts.vocoders.chunks import limit_peaks, windows
from lightning_tts.vocoders.downloads import NAMED_FEATURES, URLS, feature_overrides, fetch_vocoder
from lightning_tts.vocoders.source_filter import SHIPPED, SourceFilterVocoder

GRIFFIN_LIM = "griffin-lim"
BUNDLED = "vocoder"  # in an exported voice's folder

_GENERATOR_FILE = "generator.safetensors"
_GENERATOR_MARGIN_FRAMES = 24  # covers its receptive field


class GriffinLim:
    own_name = ""

    def __init__(self, features: FeatureConfig) -> None:
        self.log_mel = LogMel(features)
        self.hop = features.hop_samples
        self.margin = 2 * features.n_fft // self.hop  # frames

    def __call__(self, mel: Tensor) -> Tensor:
        return self.log_mel.invert(mel)

    def stream(self, chunks: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        known = draft = torch.zeros(0)
        for window, start, end in windows(chunks, self.margin):
            wave = self.log_mel.invert_after(known, draft, window, generator)
            known = wave[max(end - self.margin, 0) * self.hop : end * self.hop]
            # The window's last samples lacked the frames after them.
            draft = wave[end * self.hop : -self.log_mel.config.n_fft // 2]
            yield limit_peaks(wave[start * self.hop : end * self.hop])


class HiFiGAN:
    def __init__(self, path: Path, features: FeatureConfig, device: torch.device) -> None:
        self.own_name = path.name
        self.network = import_hifigan(path, features)
        self.features, self.hop = features, features.hop_samples
        self.device = device

    def __call__(self, mel: Tensor) -> Tensor:
        return torch.cat(list(self.stream([mel], seed=0)))

    def stream(self, chunks: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
        for window, start, end in windows(chunks, _GENERATOR_MARGIN_FRAMES):
            wave = on_device_or_cpu(self.device, partial(self._generate, window))
            yield wave[start * self.hop : end * self.hop]

    def save(self, folder: Path) -> None:
        """In HiFi-GAN's own format."""
        save_hifigan(folder / _GENERATOR_FILE, self.network, self.features)

    @torch.no_grad()
    def _generate(self, mel: Tensor, device: torch.device) -> Tensor:
        return self.network.to(device)(mel.float().to(device)).cpu()


Vocoder = SourceFilterVocoder | GriffinLim | HiFiGAN


def load_vocoder(
    choice: str | Path | None,
    features: FeatureConfig,
    device: torch.device,
    voice: Path | None = None,
) -> Vocoder:
    """choice: a path or a name; a file of that name comes first. `voice` may hold the default."""
    if not choice and voice and (voice / BUNDLED).is_dir():
        choice = model_folder(voice / BUNDLED) or voice / BUNDLED / _GENERATOR_FILE
    choice = choice or (GRIFFIN_LIM if feature_overrides(NAMED_FEATURES, features) else SHIPPED)
    path = Path(choice)
    if path.is_file():
        return HiFiGAN(path, features, device)
    if str(choice) == GRIFFIN_LIM:
        return GriffinLim(features)
    if str(choice) in URLS:
        return HiFiGAN(fetch_vocoder(str(choice), features), features, device)
    if path.is_dir() or is_shipped(path):
        return SourceFilterVocoder(path, features)
    raise UserError(
        f"{choice}: there is no such file. --vocoder takes a run of `train vocoder`, a HiFi-GAN "
        f"generator's file, or one of {', '.join([SHIPPED.name, *URLS, GRIFFIN_LIM])}."
    )
