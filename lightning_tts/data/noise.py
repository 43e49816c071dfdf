"""Reverberation and noise from a user's folders, applied by lhotse."""

import io
import random
from pathlib import Path

import numpy as np
import soundfile
import torch
from lhotse import Recording
from lhotse.audio.mixer import AudioMixer
from lhotse.augmentation import ReverbWithImpulseResponse
from torch import Tensor

from lightning_tts.audio.features import resample
from lightning_tts.audio.files import AudioFile, find_audio_files, read_header, read_samples
from lightning_tts.config.schema import AugmentConfig
from lightning_tts.errors import UserError

_MAX_RESPONSE_SECONDS = 2.0


class RoomAndNoise:
    """Making one reads every file's header, so a bad file is named before training."""

    def __init__(self, config: AugmentConfig, rate_hz: int) -> None:
        self.config = config
        self.rate_hz = rate_hz
        self.noises = _recordings("augment.noise", config.noise)
        self.responses = _recordings("augment.reverb", config.reverb)

    def __call__(self, wave: Tensor, rng: random.Random) -> Tensor:
        """The length stays. With no folders, `rng` is not drawn from."""
        samples = wave.numpy()[None]
        if self.responses and rng.random() < self.config.reverb_probability:
            samples = self._reverberate(samples, rng.choice(self.responses))
        if self.noises and rng.random() < self.config.noise_probability:
            (file,) = rng.choices(self.noises, [file.seconds for file in self.noises])
            seconds = len(wave) / self.rate_hz
            noise = self._read(file, rng.uniform(0, max(file.seconds - seconds, 0)), seconds)
            mixer = AudioMixer(samples, self.rate_hz)
            snr_db = rng.uniform(*self.config.noise_snr_db)
            mixer.add_to_mix(np.resize(noise, samples.shape), snr_db)  # A short one is repeated.
            samples = mixer.mixed_audio
        return torch.from_numpy(samples[0]).float()

    def _reverberate(self, samples: np.ndarray, file: AudioFile) -> np.ndarray:
        response = self._read(file, 0, _MAX_RESPONSE_SECONDS)
        if not response.any():
            return samples
        # lhotse takes the highest sample for the direct sound, and reads only from a recording.
        response = response / response[abs(response).argmax()]
        wav = io.BytesIO()
        soundfile.write(wav, response, self.rate_hz, "FLOAT", format="WAV")
        room = ReverbWithImpulseResponse(Recording.from_bytes(wav.getvalue(), "response"))
        return room(samples, self.rate_hz)

    def _read(self, file: AudioFile, start_seconds: float, seconds: float) -> np.ndarray:
        first_channel = np.nan_to_num(read_samples(file.path, start_seconds, seconds)[:, 0])
        return resample(torch.from_numpy(first_channel), file.rate_hz, self.rate_hz).numpy()


def _recordings(key: str, folder: str | None) -> list[AudioFile]:
    if folder is None:
        return []
    files = [file for file in map(read_header, find_audio_files(Path(folder))) if file.num_samples]
    if not files:
        raise UserError(f"{key}={folder}: is no folder with audio files in it.")
    return files
