"""The task of a CTC recogniser."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from lightning_tts.audio.features import standardize
from lightning_tts.audio.files import AudioError
from lightning_tts.audio.silence import steps_near_speech, without_silence
from lightning_tts.audio.windows import read_windows
from lightning_tts.config.models import CTCConfig, RecognizerConfig
from lightning_tts.corpora.corpus import TRAIN, Utterance
from lightning_tts.data.examples import Example
from lightning_tts.decoding.long_audio import score_windows
from lightning_tts.decoding.search import CTCDecoder, Search, make_decoder
from lightning_tts.evaluation.error_rates import count_errors, worst_utterances, write_trn
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.batch import Batch
from lightning_tts.models.ctc.network import (
    FRAMES_PER_STEP,
    CTCModel,
    CTCNetwork,
    collapse,
    greedy_path,
    is_alignable,
)
from lightning_tts.scoring.edit_distance import error_rates
from lightning_tts.tasks.base import Metrics, Record, Scorer, Task
from lightning_tts.text.normalization.normalize import has_spaced_words
from lightning_tts.text.subwords import learn_subwords
from lightning_tts.text.symbols import BLANK, Symbols


class CTCTask(Task):
    name = "asr"
    settings: ClassVar[type[RecognizerConfig]] = CTCConfig
    monitor = "cer"
    is_batch_invariant = True
    evaluation_options = ("search", "trn")
    frames_per_step: ClassVar[int] = FRAMES_PER_STEP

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
        return -(-num_frames // self.frames_per_step)

    def normalize_text(self, text: str) -> str:
        if self.config.text.spaced_units:
            return " ".join(text.split())
        return super().normalize_text(text)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        texts, subwords = [utterance.text for utterance in utterances], []
        if self.config.text.spaced_units:
            return [BLANK, *sorted({f" {unit}" for text in texts for unit in text.split()})]
        if self.config.text.subwords and texts:
            subwords = learn_subwords(texts, self.config.text.subwords, is_spaced=self.is_spaced)
        if self.is_spaced:  # Even after single words, a search needs it to tell one word from two.
            texts.append(" ")
        return Symbols.from_texts(texts, with_end=False, subwords=subwords).names

    def find_fault(self, utterance: Utterance) -> str | None:
        speed, length = max(self.config.augment.speeds), len(utterance.text)
        # One frame less, since resampling may round the length down.
        frames = int(utterance.duration / speed * self.config.features.frames_per_second) - 1
        steps = self.num_steps(frames)
        is_ample = steps > 2 * length  # spares encoding most texts
        if utterance.split != TRAIN or is_ample or is_alignable(self.encode(utterance), steps):
            return None
        detail = f"{length} characters in {utterance.duration:.2f} s at speed {speed}"
        return f"text too long for CTC: {detail}"

    def steps_to_keep(self, wave: Tensor) -> Tensor:
        margin = math.ceil(self.model_config.keep_silence_seconds / self.step_seconds)
        return steps_near_speech(wave, self.step_samples, margin)

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> Example:
        if not rng and len(wave):
            wave = without_silence(wave, self.step_samples, self.steps_to_keep(wave))
        example = super().make_example(utterance, wave, rng)
        if rng and not is_alignable(example.tokens.tolist(), self.num_steps(example.num_frames)):
            raise AudioError(
                utterance.audio.path,
                "once its silence is trimmed, it is too short for CTC to align its text",
            )
        return example

    def build_network(self) -> CTCNetwork:
        assert isinstance(self.config.model, CTCConfig)
        return CTCModel(self.config.model, self.config.features.n_mels, len(self.symbols))

    def compute_losses(
        self, network: CTCNetwork, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        return network.compute_losses(network(batch, recompute), batch, recompute)

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        return sum(len(utterance.text) for utterance in utterances)

    @torch.no_grad()
    def adapt_weights(self, network: CTCNetwork, source: Task, source_network: CTCNetwork) -> None:
        """The head keeps the rows of the symbols that both models have."""
        self.copy_encoder(network, source_network)
        rows = self.symbols.rows_in(source.symbols)
        pairs = zip(network.head.parameters(), source_network.head.parameters(), strict=True)
        for ours, theirs in pairs:
            ours[list(rows)] = theirs[list(rows.values())]

    def copy_encoder(self, network: Any, source_network: Any) -> None:
        weights = source_network.state_dict()
        network.load_state_dict(weights | network.head.state_dict(prefix="head."))

    def encode_wave(self, network: Any, wave: Tensor) -> Tensor:
        """(samples,) to (1, steps, dim), in operations that can be traced."""
        mels = standardize(self.log_mel.traceable(wave))[None]
        num_frames = torch.ones_like(mels[:, :, 0], dtype=torch.int64).sum(dim=1)
        return network(Batch(mels, num_frames, num_frames, num_frames)).states

    def save_in_published_format(self, network: Any, folder: Path) -> bool:
        """False, with nothing written, if no other program has a format for this model."""
        return False

    def score(
        self, network: CTCNetwork, batch: Batch, recompute: bool, decode: CTCDecoder = greedy_path
    ) -> Mapping[str, Any]:
        encoding = network(batch, recompute)
        rows = zip(encoding.states, encoding.num_steps.tolist(), strict=True)
        paths = [decode(network.log_probs(states[:steps])) for states, steps in rows]
        return {
            "loss": network.compute_losses(encoding, batch, recompute)["loss"],
            "hypothesis": [self.symbols.decode(collapse(path)) for path in paths],
        }

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        """The loss is per character, as in training. Error rates are in percent."""
        references = [record["text"] for record in records]
        whole = [record for record in records if "loss" in record]  # not read in windows
        loss = sum(r["loss"] for r in whole) / sum(len(r["text"]) for r in whole) if whole else None
        rates = error_rates(references, [record["hypothesis"] for record in records])
        return {"utterances": len(records), "loss": loss, **rates}

    def make_scorer(
        self,
        network: CTCNetwork,
        batcher: MicroBatcher,
        model_path: Path,
        search: Search | None = None,
        **_: Any,
    ) -> Scorer:
        decode = make_decoder(self, model_path, search)
        return partial(batcher.run_flat, work=partial(self.score_examples, network, decode=decode))

    def make_long_scorer(
        self, network: CTCNetwork, batcher: MicroBatcher, model_path: Path, **options: Any
    ) -> Callable[[Utterance], Record]:
        decode = make_decoder(self, model_path, options.get("search"))

        def score(u: Utterance) -> Record:
            windows = read_windows(
                u.audio.path, self.model_config.window_seconds, u.start, u.file_seconds, u.channel
            )
            paths = (decode(x) for _, x in score_windows(self, network, batcher, windows))
            texts = filter(None, (self.symbols.decode(collapse(path)) for path in paths))
            return {
                "id": u.id,
                "text": u.text,
                "hypothesis": (" " if self.is_spaced else "").join(texts),
            }

        return score

    def summarize(self, records_by_set: Mapping[str, list[Record]], **options: Any) -> Metrics:
        result = super().summarize(records_by_set)
        pooled = sorted(
            (r for part in records_by_set.values() for r in part), key=lambda r: r["id"]
        )
        for name, records in [*records_by_set.items(), (None, pooled)]:
            metrics = result["sets"].get(name, result)
            metrics["words"] = count_errors(records, by_words=True)
            metrics["characters"] = count_errors(records, by_words=False)
            if name and "trn" in options:
                write_trn(options["trn"] / name, records, by_words=self.is_spaced)
        decoding = options["search"].describe() if "search" in options else "greedy"
        worst = worst_utterances(pooled, by_words=self.is_spaced)
        return result | {"decoding": decoding, "worst": worst, "notes": [f"Decoding: {decoding}."]}

    def table_cells(self, metrics: Metrics) -> list[tuple[str, str]]:
        cells = []
        for rate, unit in (("cer", "characters"), ("wer", "words")):
            cells.append((f"{rate.upper()} %", f"{metrics[rate]:.2f}"))
            if counts := metrics.get(unit):
                cells.append(("95% interval", "{:.1f}-{:.1f}".format(*counts["interval"])))
                cells.append(
                    ("sub/del/ins", "{substitutions}/{deletions}/{insertions}".format(**counts))
                )
        return cells

    def example_commands(self, run: str, utterance: Utterance) -> list[list[str]]:
        return [["transcribe", run, utterance.audio.path], ["evaluate", run]]
