"""A published speaker-verification model, for measuring how like its speaker a voice sounds."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from lightning_tts.audio.features import resample
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.cuts import load_wave
from lightning_tts.errors import UserError
from lightning_tts.model_files.hub import from_pretrained, pretrained_model

_RATE_HZ = 16_000
_LEAST_SAMPLES = 2 * _RATE_HZ  # A shorter clip is repeated.
_REFERENCES = 20  # of a speaker's longest recordings


class LikenessJudge:
    """Runs on the CPU."""

    def __init__(self, name: str, recordings: Sequence[Utterance]) -> None:
        self._extractor = from_pretrained("AutoFeatureExtractor", Path(name))
        self._model = pretrained_model("AutoModelForAudioXVector", Path(name)).eval()
        self._references: dict[str, dict[str, torch.Tensor]] = {}
        for u in sorted(recordings, key=lambda u: (-u.duration, u.id)):
            if len(known := self._references.setdefault(u.speaker, {})) < _REFERENCES:
                known[u.id] = self._embed(load_wave(u, _RATE_HZ), _RATE_HZ)
        if any(len(known) < 2 for known in self._references.values()):
            raise UserError("--likeness needs two recordings or more of each speaker.")

    def __call__(self, wave: torch.Tensor, rate_hz: int, utterance: Utterance) -> float:
        """The cosine with the mean embedding of the speaker's other recordings."""
        known = self._references[utterance.speaker]
        others = torch.stack([x for name, x in known.items() if name != utterance.id])
        return float(F.cosine_similarity(self._embed(wave, rate_hz), others.mean(dim=0), dim=0))

    @torch.no_grad()
    def _embed(self, wave: torch.Tensor, rate_hz: int) -> torch.Tensor:
        wave = resample(wave, rate_hz, _RATE_HZ)
        wave = wave.repeat(-(-_LEAST_SAMPLES // len(wave)))
        inputs = self._extractor(wave.numpy(), sampling_rate=_RATE_HZ, return_tensors="pt")
        return F.normalize(self._model(inputs.input_values).embeddings[0], dim=0)
