"""The task of a Tacotron2 voice."""

import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tts.config.pretrained import config_of
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.errors import UserError
from lightning_tts.log import listed
from lightning_tts.model_files.description import is_shipped
from lightning_tts.models.batch import Batch
from lightning_tts.models.tacotron2.losses import alignment_parts, alignment_score, tacotron2_losses
from lightning_tts.models.tacotron2.network import Speech, Tacotron2
from lightning_tts.models.tacotron2.nvidia import import_tacotron2
from lightning_tts.models.tacotron2.settings import Tacotron2Config
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks.base import Metrics, Record, Task
from lightning_tts.text.normalization.normalize import prepare_text
from lightning_tts.text.speakers import speaker_index, speaker_symbol, speakers_of
from lightning_tts.text.symbols import END, SPEAKER_PREFIX, Symbols, plain_letter


class Tacotron2Task(Task[Tacotron2]):
    """Text to log-mels. With `attention_window`, speaking keeps attention moving forward."""

    name = "tts"
    settings = Tacotron2Config
    extends = ("ljspeech",)
    efficient_rows = 16  # Each further micro-batch repeats every decoder step.
    attention_window = False

    @property
    def model_config(self) -> Tacotron2Config:
        return cast(Tacotron2Config, self.config.model)

    def normalize_text(self, text: str) -> str:
        return prepare_text(text, self.config.text, keep_punctuation=True)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        names = Symbols.from_texts((u.text for u in utterances), with_end=True).names
        speakers, wanted = speakers_of(utterances), self.model_config.multispeaker
        source = Symbols(self.pretrained.symbols if self.pretrained else [])
        if wanted or (wanted is None and len(speakers) > 1) or source.speakers:
            names += map(speaker_symbol, speakers)
        return names

    def inherited_symbols(self) -> list[str]:
        """A shipped voice's speakers are only a start, and would not outlast fine-tuning."""
        names = self.pretrained.symbols if self.pretrained else []
        is_start = self.pretrained and is_shipped(Path(str(self.config.model.init_from)))
        return [name for name in names if not (is_start and name.startswith(SPEAKER_PREFIX))]

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        return self.log_mel(wave).numpy()

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> dict[str, np.ndarray]:
        speaker = np.array(
            speaker_index(self.symbols, utterance, self.model_config.default_speaker)
        )
        return super().make_example(utterance, wave, rng) | {"speaker": speaker}

    def build_network(self) -> Tacotron2:
        n_mels, default = self.config.features.n_mels, self.model_config.default_speaker
        if default and default not in self.symbols.speakers:
            names = listed(self.symbols.speakers) or "none"
            raise UserError(f"model.default_speaker={default}: the speakers are {names}.")
        return Tacotron2(self.model_config, n_mels, len(self.symbols), len(self.symbols.speakers))

    @torch.no_grad()
    def load_pretrained(self, network: Tacotron2, source: str) -> None:
        """The symbols, the speakers, the reduction factor and the training aids may differ."""
        if not (found := self.pretrained):
            return super().load_pretrained(network, source)
        path, symbols = Path(source), Symbols(found.symbols)
        weights = import_tacotron2(path)[1] if found.is_foreign else read_weights(path)[0]
        trained = cast(Tacotron2Config, config_of(found, source).model)
        for name, weight in network.state_dict().items():
            # A second decoder that the source lacks starts as a copy of the first.
            origin = name if name in weights else name.removeprefix("coarse_")
            theirs = weights.get(origin, torch.zeros(1)).float()
            if name == "encoder.embedding.weight":
                weight *= theirs.std() / weight.std()  # for the rows that stay random
                # A new letter starts as the unaccented one.
                rows = self.symbols.rows_in(symbols, lambda x: "." if x == END else plain_letter(x))
                weight[list(rows)] = theirs[list(rows.values())]
            elif name == "speaker_embedding.weight":
                # A new speaker starts as the source's mean one, or as the only one that it has.
                weight[:] = theirs.mean(dim=0)
                for row, speaker in enumerate(self.symbols.speakers):
                    if speaker in symbols.speakers:
                        weight[row] = theirs[symbols.speakers.index(speaker)]
            elif "decoder.frames." in name:
                # Further frames start as copies of the last one that the source predicts.
                frames = theirs.unflatten(0, (-1, network.n_mels))
                if origin.startswith("decoder."):
                    frames = frames[: trained.reduction_factor_at(found.step)]
                order = torch.arange(len(weight) // network.n_mels).clamp(max=len(frames) - 1)
                weight.copy_(frames[order].flatten(0, 1))
            elif origin in weights:  # An aligner may be new. It is one layer, and soon learned.
                weight.copy_(theirs)

    def compute_losses(
        self, network: Tacotron2, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        return tacotron2_losses(network(batch, recompute), batch, network.config)

    def follow_schedule(self, network: Tacotron2) -> Metrics:
        network.follow_schedule(self.step)
        return {"reduction_factor": network.decoder.reduction_factor}

    def outer_layers(self, network: Tacotron2) -> Iterable[nn.Module]:
        names = "embedding", "frames"
        return [layer for name, layer in network.named_modules() if name.endswith(names)]

    def offloaded_blocks(self, network: Tacotron2) -> Iterable[nn.Module]:
        return ()  # The decoder uses its layers' weights itself, and all of them at every step.

    def speak(self, network: Tacotron2, batch: Batch) -> list[Speech]:
        """Each row's log-mels and attention."""
        return network.generate(batch, self.attention_window)

    def score(self, network: Tacotron2, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        prediction = network(batch, recompute)
        scores = alignment_parts(network, prediction, batch, recompute)
        if type(self).compute_losses is not Tacotron2Task.compute_losses:
            return scores  # A subclass's own losses are then added, by a second pass.
        return tacotron2_losses(prediction, batch, network.config) | scores

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        metrics = super().aggregate(records)
        return metrics | {"alignment": alignment_score(metrics["attention"], metrics["text_gain"])}
