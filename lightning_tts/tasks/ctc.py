"""The task of a CTC recogniser."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tts.audio.features import standardize
from lightning_tts.audio.files import AudioError
from lightning_tts.audio.silence import steps_near_speech, without_silence
from lightning_tts.corpora.corpus import TRAIN, Utterance
from lightning_tts.export.recognizer_onnx import write_recognizer_onnx
from lightning_tts.models.batch import Batch
from lightning_tts.models.ctc.network import (
    FRAMES_PER_STEP,
    CTCModel,
    CTCNetwork,
    Encoding,
    collapse,
    greedy_path,
    is_alignable,
)
from lightning_tts.models.ctc.settings import CTCConfig
from lightning_tts.models.recognizer_settings import RecognizerConfig
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks.base import Metrics, Record, Task
from lightning_tts.text.normalization.normalize import has_spaced_words
from lightning_tts.text.symbols import BLANK, Symbols

# From (steps, symbols) log-probabilities, a symbol for each step.
CTCDecoder = Callable[[Tensor], list[int]]


class CTCTask(Task[CTCNetwork]):
    """A Conformer or DeepSpeech2 under CTC. Set `decode` to search in place of greedy decoding."""

    name = "asr"
    settings: ClassVar[type[RecognizerConfig]] = CTCConfig
    extends: ClassVar[tuple[str, ...]] = ("an4",)
    monitor = "cer"
    frames_per_step: ClassVar[int] = FRAMES_PER_STEP
    decode: CTCDecoder = staticmethod(greedy_path)

    @property
    def model_config(self) -> RecognizerConfig:
        return cast(RecognizerConfig, self.config.model)

    @property
    def step_samples(self) -> int:
        return self.frames_per_step * self.config.features.hop_samples

    @property
    def step_seconds(self) -> float:
        return self.step_samples / self.config.features.sample_rate_hz

    @property
    def is_spaced(self) -> bool:
        return has_spaced_words(self.config.text)

    def num_steps(self, num_frames: int) -> int:
        """The encoder's steps for that many hops of audio."""
        return -(-num_frames // self.frames_per_step)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        names = super().learn_symbols(utterances)
        if self.is_spaced and not self.config.text.spaced_units:
            # Even after single words, a search needs a space to tell one word from two.
            return [BLANK, *sorted({" ", *names[1:]})]
        return names

    def find_fault(self, utterance: Utterance) -> str | None:
        speed = 1.0 if utterance.keeps_speed else max(self.config.augment.speeds)
        length = len(utterance.text)
        # One frame less, since resampling may round the length down.
        frames = int(utterance.duration / speed * self.config.features.frames_per_second) - 1
        steps = self.num_steps(frames)
        is_ample = steps > 2 * length  # spares encoding most texts
        if utterance.split != TRAIN or is_ample or is_alignable(self.encode(utterance), steps):
            return None
        detail = f"{length} characters in {utterance.duration:.2f} s at speed {speed}"
        return f"text too long for CTC: {detail}"

    def steps_to_keep(self, wave: Tensor) -> Tensor:
        """For each step of the wave, whether it is near enough to speech to be listened to."""
        margin = math.ceil(self.model_config.keep_silence_seconds / self.step_seconds)
        return steps_near_speech(wave, self.step_samples, margin)

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> dict[str, np.ndarray]:
        if not rng and len(wave):
            wave = without_silence(wave, self.step_samples, self.steps_to_keep(wave))
        example = super().make_example(utterance, wave, rng)
        steps = self.num_steps(max(len(wave) // self.config.features.hop_samples, 1))
        if rng and not is_alignable(example["tokens"].tolist(), steps):
            raise AudioError(
                utterance.audio.path,
                "once its silence is trimmed, it is too short for CTC to align its text",
            )
        return example

    def build_network(self) -> CTCNetwork:
        assert isinstance(self.config.model, CTCConfig)
        return CTCModel(self.config.model, self.config.features.n_mels, len(self.symbols))

    def load_pretrained(self, network: CTCNetwork, source: str) -> None:
        weights, _ = read_weights(Path(source))
        self.load_head(network, weights)
        network.load_state_dict(weights | network.head.state_dict(prefix="head."))

    @torch.no_grad()
    def load_head(self, network: CTCNetwork, weights: Mapping[str, Tensor]) -> None:
        """The head keeps the rows of the symbols that `model.init_from` has too."""
        if self.pretrained and (rows := self.symbols.rows_in(Symbols(self.pretrained.symbols))):
            for name, ours in network.head.named_parameters("head"):
                ours[list(rows)] = weights[name][list(rows.values())].float()

    def export(self, network: CTCNetwork, target: Path) -> None:
        if target.suffix.lower() != ".onnx":
            return super().export(network, target)
        metadata = {
            "sample_rate_hz": self.config.features.sample_rate_hz,
            "symbols": self.symbols.names,
            "step_seconds": self.step_seconds,
            "window_seconds": self.model_config.window_seconds,
        }
        write_recognizer_onnx(target, network, self.encode_wave, self.steps_to_keep, metadata)

    def encode_wave(self, network: CTCNetwork, wave: Tensor) -> Tensor:
        """(samples,) to (1, steps, dim), in operations that can be traced."""
        mels = standardize(self.log_mel.traceable(wave))[None]
        num_frames = torch.ones_like(mels[:, :, 0], dtype=torch.int64).sum(dim=1)
        return network(Batch({"features": mels}, {"features": num_frames})).states

    def compute_losses(
        self, network: CTCNetwork, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        return network.compute_losses(network(batch, recompute), batch, recompute)

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        return sum(len(utterance.text) for utterance in utterances)

    def outer_layers(self, network: CTCNetwork) -> Iterable[nn.Module]:
        return [network.head]

    def transcribe(self, network: CTCNetwork, batch: Batch) -> list[str]:
        """Each row's text."""
        return self._texts(network, network(batch))

    def score(self, network: CTCNetwork, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        encoding = network(batch, recompute)
        scores = {"hypothesis": self._texts(network, encoding)}
        if type(self).compute_losses is not CTCTask.compute_losses:
            return scores  # A subclass's own loss is then added, by a second pass.
        return scores | {"loss": network.compute_losses(encoding, batch, recompute)["loss"]}

    def _texts(self, network: CTCNetwork, encoding: Encoding) -> list[str]:
        rows = zip(encoding.states, encoding.num_steps.tolist(), strict=True)
        paths = [self.decode(network.log_probs(states[:steps])) for states, steps in rows]
        return [self.symbols.decode(collapse(path)) for path in paths]

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        return with_loss_per_character(super().aggregate(records), records)


def with_loss_per_character(metrics: Metrics, records: Sequence[Record]) -> Metrics:
    """As in training, in place of the loss per utterance."""
    if whole := [record for record in records if "loss" in record]:  # not read in windows
        metrics["loss"] *= len(whole) / max(sum(len(record["text"]) for record in whole), 1)
    return metrics
