"""The task of Whisper."""

import json
import math
import random
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_tts.audio.features import resample
from lightning_tts.audio.files import AudioError
from lightning_tts.config.rules import canonical_language, has_number_words
from lightning_tts.corpora.corpus import TRAIN, Utterance
from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.errors import UserError, warn
from lightning_tts.model_files.hub import kept_in_export
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import length_mask, recomputed
from lightning_tts.models.lora import load_merged_weights, merge_adapters
from lightning_tts.models.whisper.greedy import Decoded, Rules, decode_greedily
from lightning_tts.models.whisper.network import FRAMES_PER_STEP, WhisperNetwork
from lightning_tts.models.whisper.settings import ANY_LANGUAGE, WhisperConfig, language_token
from lightning_tts.models.whisper.transformers_format import import_weights, save_for_transformers
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks.base import Metrics, Record, Task
from lightning_tts.tasks.ctc import with_loss_per_character
from lightning_tts.text.normalization.normalize import is_spaced, prepare_text
from lightning_tts.text.symbols import Symbols
from lightning_tts.text.whisper_tokens import END, NO_TIMESTAMPS, START, TRANSCRIBE, WhisperTokens

_TIMESTAMP_TOLERANCE_STEPS = 25  # A clip's ends are only roughly those of its speech.
_SLICE_TOKENS = 64  # whose scores are held at once, when memory is short
_MAX_DECODED_ROWS = 16


class WhisperTask(Task[WhisperNetwork]):
    """It learns texts as they are written, and is scored without capitals or punctuation."""

    name = "whisper"
    settings = WhisperConfig
    extends = ("an4", "whisper")
    monitor = "cer"

    @property
    def symbols(self) -> WhisperTokens:
        return self._symbols

    @symbols.setter
    def symbols(self, symbols: Symbols) -> None:
        self._symbols = WhisperTokens(symbols.names)

    @property
    def model_config(self) -> WhisperConfig:
        return cast(WhisperConfig, self.config.model)

    @property
    def step_samples(self) -> int:
        return FRAMES_PER_STEP * self.config.features.hop_samples

    @property
    def step_seconds(self) -> float:
        return self.step_samples / self.config.features.sample_rate_hz

    @property
    def max_seconds(self) -> float:
        """The most audio that the encoder takes."""
        return self._sizes["max_source_positions"] * self.step_seconds

    @cached_property
    def _sizes(self) -> dict[str, Any]:
        return json.loads(self.model_config.architecture)

    @cached_property
    def _rules(self) -> Rules:
        generation, index = json.loads(self.model_config.generation), self.symbols.index
        languages, language = generation.get("lang_to_id", {}), self.config.text.language
        task = [languages.get(language_token(language), 0), index(TRANSCRIBE)] if languages else []
        return Rules(
            [index(START), *task, index(NO_TIMESTAMPS)],
            list(languages.values()) if language == ANY_LANGUAGE else [],
            index(END),
            index(NO_TIMESTAMPS) - 1,  # Its name varies.
            generation.get("suppress_tokens", []),
            generation.get("begin_suppress_tokens", []),
            generation["alignment_heads"],
        )

    # The corpus

    def normalize_text(self, text: str) -> str:
        """As written, except that a text in capitals alone, as in AN4, gets small letters."""
        text = " ".join(unicodedata.normalize("NFC", text).split())
        is_capitals = all(c.isupper() or c.isdigit() or c in " '-" for c in text)
        return text.lower() if is_capitals and self.config.text.normalize else text

    def text_for_scoring(self, text: str, language: str = "") -> str:
        """As a CTC recogniser writes it, so that their error rates can be compared."""
        language = canonical_language(language or self.config.text.language)
        rules = replace(
            self.config.text, language=language if has_number_words(language) else "other"
        )
        return prepare_text(text, rules, keep_punctuation=False)

    def language_of(self, decoded: Decoded) -> str:
        """`text.language`, or else the one that was detected."""
        if self._rules.languages:
            return self.symbols.names[decoded.prompt[1]].strip("<|>")
        return self.config.text.language

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        return []

    def inherited_symbols(self) -> list[str]:
        if not self.pretrained:
            raise UserError("a Whisper model starts from pretrained weights. Set model.init_from.")
        return self.pretrained.symbols

    def find_fault(self, utterance: Utterance) -> str | None:
        if utterance.is_test:
            return None
        if utterance.duration > self.max_seconds:
            return f"too long for Whisper: {utterance.duration:.1f} s, over {self.max_seconds:g}"
        is_ample = len(utterance.text.encode()) < self._max_text_tokens  # spares encoding most
        if is_ample or (count := len(self.encode(utterance))) <= self._max_text_tokens:
            return None
        return f"text too long for Whisper: {count} tokens, over {self._max_text_tokens}"

    @property
    def _max_text_tokens(self) -> int:
        return self._sizes["max_target_positions"] - len(self._rules.prompt) - 2

    # Examples

    def encode(self, utterance: Utterance) -> list[int]:
        """Whisper puts a space before the first word too."""
        space = " " if utterance.text and is_spaced(self.config.text.language) else ""
        return self.symbols.encode(space + utterance.text)

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> dict[str, np.ndarray]:
        """Outside training it is padded to 30 s, as other programs pad it."""
        max_steps = self._sizes["max_source_positions"]
        if (excess := len(wave) / (max_steps * self.step_samples)) > 1.001:
            if not rng:
                raise AudioError(utterance.audio.path, f"is over {self.max_seconds:g} s; split it")
            wave = resample(wave, math.ceil(100 * excess), 100)  # `augment.speeds` has slowed it.
        steps = min(math.ceil(len(wave) / self.step_samples), max_steps)
        spans = _spans(steps, max_steps, self.model_config.padding_steps if rng else max_steps)
        mel = self.make_features(F.pad(wave, (0, len(spans) * self.step_samples - len(wave))), None)
        prompt, text = self._rules.prompt, self.encode(utterance)[: self._max_text_tokens]
        if rng:
            rate = self.config.features.frames_per_second
            mask_spectrogram(mel[: steps * FRAMES_PER_STEP], self.config.augment, rate, rng)
            at_zero, at_end = prompt[-1] + 1, prompt[-1] + 1 + steps
            if rng.random() < self.model_config.timestamp_probability and at_end < len(
                self.symbols
            ):
                prompt, text = prompt[:-1], [at_zero, *text, at_end]
        return {
            "features": mel,
            "places": np.array([rng.choice(span) if rng else span[0] for span in spans]),
            "counts": np.array(list(map(len, spans)), dtype=np.float32),
            "tokens": np.array([*prompt, *text, self._rules.end]),
            "seconds": np.array(steps * self.step_seconds, dtype=np.float32),
        }

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        """Whisper's log-mels, which span 80 dB."""
        n_fft, hop = self.config.features.n_fft, self.config.features.hop_samples
        spectrum = torch.stft(wave, n_fft, hop, window=self.log_mel.window, return_complex=True)
        mel = (spectrum.T[:-1].abs().square() @ self.log_mel.filters).clamp(min=1e-10).log10()
        return (mel.maximum(mel.max() - 8) / 4 + 1).numpy()

    def size(self, utterance: Utterance) -> dict[str, int]:
        steps = self._sizes["max_source_positions"]
        if utterance.split == TRAIN:
            own = math.ceil(utterance.duration / self.step_seconds)
            steps = min(own + self.model_config.padding_steps, steps)
        tokens = len(utterance.text.encode()) + 4 * len(self._rules.prompt)  # about 4 bytes each
        return dict.fromkeys(("features", "places", "counts"), steps) | {"tokens": tokens}

    # The network

    def build_network(self) -> WhisperNetwork:
        return WhisperNetwork(self.model_config)

    def load_pretrained(self, network: WhisperNetwork, source: str) -> None:
        if self.pretrained and self.pretrained.is_foreign:
            load_merged_weights(network, import_weights(Path(source)))
        else:
            load_merged_weights(network, merge_adapters(read_weights(Path(source))[0]))

    def export(self, network: WhisperNetwork, target: Path) -> None:
        """Its folder is one for `transformers`."""
        if target.suffix.lower() == ".onnx":
            raise UserError(f"{target}: Whisper has no ONNX export here. Name a folder.")
        config, tokens = self.model_config, self.symbols
        language, own = self.config.text.language, kept_in_export(self.config, "window_seconds")
        if language == ANY_LANGUAGE:
            own = {}  # As the language of a model that is tuned from it, `other` would be refused.
        save_for_transformers(
            network, config, language, tokens.tokenizer, tokens.names, own, target
        )

    def rows_within(self, spare_bytes: float) -> int:
        """How many windows are decoded at once. Each holds keys and values for every layer."""
        sizes = self._sizes
        states = (
            sizes["max_source_positions"] * sizes["d_model"] * (2 * sizes["decoder_layers"] + 16)
        )
        return int(min(max(spare_bytes / (4 * states), 1), _MAX_DECODED_ROWS))

    # Training and scoring

    def compute_losses(
        self, network: WhisperNetwork, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        memory, bias = network(batch, recompute)
        return {"loss": self._losses(network, batch, memory, bias, recompute)}

    def _losses(
        self,
        network: WhisperNetwork,
        batch: Batch,
        memory: Tensor,
        bias: Tensor | None,
        recompute: bool,
    ) -> Tensor:
        states = network.decoder(batch.tokens[:, :-1], memory, bias, recompute=recompute)
        targets = batch.tokens[:, 1:]
        # The prompt is not learnt, which leaves the detection of silence and languages alone.
        end, last_marker = self._rules.end, self._rules.prompt[-1]
        is_left_out = (targets > end) & (targets <= last_marker)
        # Nor is the end after a timestamp: clips would teach it to end a long window there too.
        is_left_out |= (targets == end) & (batch.tokens[:, :-1] > last_marker)
        is_learnt = length_mask(batch.num_tokens - 1, targets.shape[1]) & ~is_left_out
        states, targets = states[is_learnt], targets[is_learnt]
        loss = partial(self._token_losses, network)
        if recompute:
            parts = zip(states.split(_SLICE_TOKENS), targets.split(_SLICE_TOKENS), strict=True)
            losses = torch.cat([recomputed(loss, *part) for part in parts])
        else:
            losses = loss(states, targets)
        return losses.new_zeros(is_learnt.shape).masked_scatter(is_learnt, losses).sum(dim=1)

    def _token_losses(self, network: WhisperNetwork, states: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, in which any timestamp near the target is right."""
        log_probs, first = network.logits(states).log_softmax(dim=1), self._rules.prompt[-1] + 1
        offsets = torch.arange(2 * _TIMESTAMP_TOLERANCE_STEPS + 1, device=targets.device)
        near = targets[:, None] + offsets - _TIMESTAMP_TOLERANCE_STEPS
        is_time = (near >= first) & (near < log_probs.shape[1]) & (targets[:, None] >= first)
        is_right = is_time | (near == targets[:, None])
        return -log_probs.gather(1, near * is_right).where(is_right, -math.inf).logsumexp(dim=1)

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        return sum(len(utterance.text) for utterance in utterances)

    def decode(self, network: WhisperNetwork, batch: Batch) -> list[Decoded]:
        """Each row's tokens. A text that had to be cut is reported."""
        results = decode_greedily(network, network(batch)[0], batch["seconds"], self._rules)
        for name, result in zip(batch.ids, results, strict=True):
            if result.fault:
                warn(f"{name}: {result.fault}: ...{self.symbols.decode(result.tokens)[-40:]!r}.")
        return results

    def transcribe(self, network: WhisperNetwork, batch: Batch) -> list[str]:
        """Each row's text."""
        return [self.symbols.decode(x.tokens).strip() for x in self.decode(network, batch)]

    def score(self, network: WhisperNetwork, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        memory, bias = network(batch)
        results = decode_greedily(network, memory, batch["seconds"], self._rules)
        languages = list(map(self.language_of, results))
        heard = [self.symbols.decode(result.tokens) for result in results]
        scores = {
            "text": list(map(self.text_for_scoring, batch.texts, languages)),
            "hypothesis": list(map(self.text_for_scoring, heard, languages)),
            "fault": [result.fault for result in results],
        }
        if type(self).compute_losses is not WhisperTask.compute_losses:
            return scores  # A subclass's own loss is then added, by a second pass.
        tokens = batch.tokens.clone()
        tokens[:, :2] = tokens.new_tensor([result.prompt[:2] for result in results])
        batch = batch.replace(tokens=tokens)
        return scores | {"loss": self._losses(network, batch, memory, bias, recompute)}

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        return with_loss_per_character(super().aggregate(records), records)


def _spans(steps: int, max_steps: int, padding_steps: int) -> list[range]:
    """The places that each computed step stands for: those of the audio, then of its padding.

    Whisper attends mostly to the padding's very end and to its start, so spans are shortest there.
    """
    if steps + padding_steps >= max_steps:
        return [range(place, place + 1) for place in range(max_steps)]
    last = max_steps - padding_steps // 3
    count = padding_steps - (max_steps - last)
    growing = (steps + n + (last - steps - count) * n**3 // count**3 for n in range(count))
    return [range(*x) for x in pairwise([*range(steps), *growing, *range(last, max_steps + 1)])]
