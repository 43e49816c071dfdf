"""The task of a Tacotron2 voice."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tts.audio.files import AudioError, write_wav
from lightning_tts.config.inherited import inherited_symbols
from lightning_tts.config.models import Tacotron2Config
from lightning_tts.config.schema import Config, RecipeConfig
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.examples import Example
from lightning_tts.errors import warn
from lightning_tts.evaluation.free_running import FreeRunningScorer
from lightning_tts.log import printable
from lightning_tts.memory.micro_batches import MicroBatcher, Shape
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.models.tacotron2 import nvidia
from lightning_tts.models.tacotron2.losses import alignment_parts, alignment_score, tacotron2_losses
from lightning_tts.models.tacotron2.network import Speech, Tacotron2
from lightning_tts.scoring.edit_distance import error_rates
from lightning_tts.synthesis.generation import generate_speech
from lightning_tts.tasks.base import Metrics, Record, SampleContext, Scorer, Task
from lightning_tts.text.normalization.normalize import prepare_text
from lightning_tts.text.speakers import list_speakers, speaker_of, speaker_symbol, speakers_of
from lightning_tts.text.symbols import BLANK, END, Symbols, plain_letter
from lightning_tts.vocoders.downloads import URLS, settings_for_named_vocoders
from lightning_tts.vocoders.loading import bundled_vocoder

_NUM_SAMPLES = 2
_MIN_ALIGNMENT = 0.3
_TRIAL_RUN_STEPS = 100  # nobody expects speech of a shorter run
_HIGH_REDUCTION_FACTOR = 5
_TITLES = {
    "alignment": "alignment",
    "stop_rate": "stop rate",
    "skip_rate": "skip rate",
    "repeat_rate": "repeat rate",
    "mel_distance_db": "mel dB",
    "wer": "WER %",
    "recording_wer": "real WER %",
}


class Tacotron2Task(Task):
    """In a voice that has speakers, an example's tokens begin with the index of its speaker."""

    name = "tts"
    settings = Tacotron2Config
    efficient_rows = 16  # each further micro-batch repeats every decoder step
    is_batch_invariant = True
    evaluation_options = ("attention_window", "vocoder", "whisper")
    scores_test_sets_at_end = False

    @classmethod
    def import_checkpoint(cls, path: Path) -> tuple[Task, Tacotron2]:
        """From a file in NVIDIA's or torchaudio's format."""
        network, names = nvidia.import_tacotron2(path)
        rows, embedding = _readable_rows(names), network.encoder.embedding
        # ARPAbet's symbols begin with @, and plain text never uses them.
        if lost := [x for x in names[1:] if x not in rows and not x.startswith("@")]:
            warn(
                f"{path}: only single characters are imported, which leaves out "
                f"{printable(' '.join(lost))[:200]}."
            )
        network.encoder.embedding = nn.Embedding.from_pretrained(
            embedding.weight.detach()[list(rows.values())], freeze=False
        )
        config = Config(recipe=RecipeConfig("ljspeech", cls.name), model=network.config)
        config.features.n_mels = network.n_mels
        return cls(config, Symbols(list(rows))), network

    @property
    def model_config(self) -> Tacotron2Config:
        assert isinstance(self.config.model, Tacotron2Config)
        return self.config.model

    def normalize_text(self, text: str) -> str:
        return prepare_text(text, self.config.text, keep_punctuation=True)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        names = Symbols.from_texts((u.text for u in utterances), with_end=True).names
        if self.model_config.multispeaker or Symbols(self.inherited_symbols()).speakers:
            names += map(speaker_symbol, speakers_of(utterances))
        return names

    def inherited_symbols(self) -> list[str]:
        if not self.config.model.init_from:
            return []
        source = Path(self.config.model.init_from)
        return self._published_symbols if source.is_file() else inherited_symbols(source)

    @cached_property
    def _published_symbols(self) -> list[str]:
        with torch.random.fork_rng(devices=[]):  # Building the network draws random weights.
            _, names = nvidia.import_tacotron2(Path(self.config.model.init_from or ""))
        return list(_readable_rows(names))

    def training_warnings(self, utterances: Sequence[Utterance]) -> list[str]:
        warnings = []
        speakers = speakers_of(utterances)
        if len(speakers) > 1 and not self.symbols.speakers:
            warnings.append(
                f"the corpus has {len(speakers):,} speakers ({list_speakers(speakers)}), and this "
                "voice will blend them. Add --config multispeaker to learn each one, or choose one "
                "with data.speakers."
            )
        if needed := settings_for_named_vocoders(self.config.features):
            remedy = f"They need {needed}."
            if self.config.model.init_from:
                remedy = "The features are those of model.init_from."
            warnings.append(
                f"no named vocoder ({', '.join(URLS)}) fits this voice's features, so it will need "
                f"Griffin-Lim or a HiFi-GAN of your own. {remedy}"
            )
        return warnings

    def encode(self, utterance: Utterance) -> list[int]:
        tokens = super().encode(utterance)
        return [self._speaker_index(utterance), *tokens] if self.symbols.speakers else tokens

    def _speaker_index(self, utterance: Utterance) -> int:
        """A speaker that training never saw gets the index after the last."""
        return self._speaker_indices.get(speaker_of(utterance), len(self.symbols.speakers))

    @cached_property
    def _speaker_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.symbols.speakers)}

    def _split_speakers(self, batch: Batch) -> tuple[Batch, Tensor | None]:
        if not self.symbols.speakers:
            return batch, None
        texts = batch._replace(tokens=batch.tokens[:, 1:], num_tokens=batch.num_tokens - 1)
        return texts, batch.tokens[:, 0]

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        return self.log_mel(wave).numpy()

    def shape_of(self, utterance: Utterance, speed: float = 1.0) -> Shape:
        shape = super().shape_of(utterance, speed)
        return shape._replace(num_tokens=shape.num_tokens + 1) if self.symbols.speakers else shape

    def dummy_example(self, shape: Shape) -> Example:
        if not self.symbols.speakers:
            return super().dummy_example(shape)
        example = super().dummy_example(shape._replace(num_tokens=max(shape.num_tokens - 1, 1)))
        return example._replace(tokens=np.insert(example.tokens, 0, 0))

    def memory_advice(self) -> list[str]:
        return ["a higher model.reduction_factor"]

    def build_network(self) -> Tacotron2:
        n_mels = self.config.features.n_mels
        return Tacotron2(self.model_config, n_mels, len(self.symbols), len(self.symbols.speakers))

    def compute_losses(
        self, network: Tacotron2, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        batch, speakers = self._split_speakers(batch)
        return tacotron2_losses(network(batch, recompute, speakers), batch, network.config)

    def set_step(self, network: Tacotron2, step: int) -> Metrics:
        network.follow_schedule(step)
        return {"reduction_factor": network.decoder.reduction_factor}

    @torch.no_grad()
    def adapt_weights(self, network: Tacotron2, source: Task, source_network: Tacotron2) -> None:
        """The symbols, the speakers, the reduction factor and the training aids may differ."""
        weights = source_network.state_dict()
        for name, weight in network.state_dict().items():
            # A second decoder that the source lacks starts as a copy of the first.
            origin = name if name in weights else name.removeprefix("coarse_")
            if name == "encoder.embedding.weight":
                weight *= weights[name].std() / weight.std()  # for the rows that stay random
                # A new letter starts as the unaccented one.
                rows = self.symbols.rows_in(
                    source.symbols, lambda x: "." if x == END else plain_letter(x)
                )
                weight[list(rows)] = weights[name][list(rows.values())]
            elif name == "speaker_embedding.weight":
                # A new speaker starts as the source's mean one, or as the only one that it has.
                weight[:] = weights[name].mean(dim=0) if name in weights else 0
                for row, speaker in enumerate(source.symbols.speakers):
                    if speaker in self._speaker_indices:
                        weight[self._speaker_indices[speaker]] = weights[name][row]
            elif "decoder.frames." in name:
                decoder: Any = source_network.get_submodule(origin.partition(".")[0])
                # Further frames start as copies of the last one that the source predicts.
                frames = torch.arange(len(weight) // network.n_mels).clamp(
                    max=decoder.reduction_factor - 1
                )
                weight.copy_(
                    weights[origin].unflatten(0, (-1, network.n_mels))[frames].flatten(0, 1)
                )
            elif origin in weights:  # An aligner may be new. It is one layer, and soon learned.
                weight.copy_(weights[origin])

    def score(self, network: Tacotron2, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        batch, speakers = self._split_speakers(batch)
        prediction = network(batch, recompute, speakers)
        losses = tacotron2_losses(prediction, batch, network.config)
        return losses | alignment_parts(network, prediction, batch, recompute, speakers)

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        metrics = super().aggregate(records)
        metrics["alignment"] = alignment_score(metrics["attention"], metrics["text_gain"])
        for prefix in ("", "recording_") if "hypothesis" in records[0] else ():
            hypotheses = [record[f"{prefix}hypothesis"] for record in records]
            rates = error_rates([record["text"] for record in records], hypotheses)
            metrics |= {prefix + name: rate for name, rate in rates.items()}
        return metrics

    def validation_warning(self, metrics: Metrics, step: int) -> tuple[str, str] | None:
        trainer, score = self.config.trainer, metrics["alignment"]
        is_due = step >= min(trainer.align_by_step, max(trainer.max_steps, _TRIAL_RUN_STEPS))
        if not (is_due and score < _MIN_ALIGNMENT):
            return None
        verdict = f"the voice is not aligning: its score is {score:.2f}, and 0.5 is aligned"
        return "alignment", f"{verdict}. {self._alignment_advice()}"

    def _alignment_advice(self) -> str:
        """Only what the run is not doing already."""
        model, remedies = self.model_config, []
        if not model.aligner_weight:
            guide = " model.guide_weight=0" if model.guide_weight else ""
            remedies.append(f"set model.aligner_weight=0.05{guide}")
        if model.reduction_factor < _HIGH_REDUCTION_FACTOR:
            remedies.append("raise model.reduction_factor")
        if not model.init_from:
            remedies.append("with under an hour of speech, set model.init_from=english-small")
        return (
            "Listen to a few clips and read their texts (`lightning-tts check` lists odd ones, and "
            f"text.language must fit). If they match, {'; or '.join([*remedies, 'add speech'])}."
        )

    def make_samples(self, context: SampleContext) -> tuple[list[Record], Metrics]:
        texts = [utterance.text for utterance in context.utterances]
        speakers = list(map(self._speaker_index, context.utterances))
        with seeded(device_of(context.network), self.config.seed):
            # Without the attention window, which would hide poor attention.
            spoken = generate_speech(
                self, context.network, context.batcher, texts, speakers, attention_window=False
            )
            samples = [
                self._write_sample(context, number, speech)
                for number, speech in enumerate(spoken[:_NUM_SAMPLES], 1)
            ]
        return samples, {"stop_rate": sum(speech.stopped for speech in spoken) / len(spoken)}

    def _write_sample(self, context: SampleContext, number: int, speech: Speech) -> Record:
        # lhotse and matplotlib are slow to import, and synthesis needs neither.
        from lightning_tts.data.cuts import load_wave
        from lightning_tts.synthesis.plots import plot_speech

        features, utterance = self.config.features, context.utterances[number - 1]
        audio = Path(f"{context.stem}-{number}.wav")
        image = Path(f"{context.stem}-{number}-alignment.png")
        write_wav(audio, [self.log_mel.invert(speech.mel).numpy()], features.sample_rate_hz)
        letters = "".join(c for c in utterance.text if not self.symbols.unknown(c))
        plot_speech([letters], [speech], features.frames_per_second, f"Step {context.step}", image)
        sample = {"text": utterance.text, "audio": audio.name, "image": image.name}
        if self.symbols.speakers:
            sample["speaker"] = speaker_of(utterance)
        with suppress(AudioError):  # Loading it for training or validation names the fault.
            wave = load_wave(utterance, features.sample_rate_hz)
            recording = audio.with_name(f"recording-{number}.wav")
            write_wav(recording, [wave.numpy()], features.sample_rate_hz)
            sample["recording"] = recording.name
        return sample

    def make_scorer(
        self, network: Tacotron2, batcher: MicroBatcher, model_path: Path, **options: Any
    ) -> Scorer:
        options.setdefault("vocoder", bundled_vocoder(model_path))
        free_running = FreeRunningScorer(self, network, batcher, **options)
        num_speakers, has_warned = len(self.symbols.speakers), False

        def score(examples: list[Example]) -> list[Record]:
            nonlocal has_warned
            speakers = [int(example.tokens[0]) if num_speakers else 0 for example in examples]
            if num_speakers and num_speakers in speakers and not has_warned:
                has_warned = True
                warn(
                    "utterances of speakers that this voice does not know, such as "
                    f"{examples[speakers.index(num_speakers)].id}, get the mean of its speakers."
                )
            scores = free_running(examples, speakers)
            teacher_forced = batcher.run_flat(examples, partial(self.score_examples, network))
            return [record | scores[record["id"]] for record in teacher_forced]

        return score

    def table_cells(self, metrics: Metrics) -> list[tuple[str, str]]:
        cells = [(title, f"{metrics[key]:.2f}") for key, title in _TITLES.items() if key in metrics]
        return [("loss", f"{metrics['loss']:.3f}"), *cells]

    def example_commands(self, run: str, utterance: Utterance) -> list[list[str]]:
        text = "Some text." if self.config.text.phonemes else utterance.text.lstrip("- ")
        speakers, name = self.symbols.speakers, speaker_of(utterance)
        choice = [f"--speaker={name if name in speakers else speakers[0]}"] if speakers else []
        return [["synthesize", run, text, *choice, "-o", "out.wav"], ["evaluate", run]]


def _readable_rows(names: list[str]) -> dict[str, int]:
    """Of a published symbol list, the rows that text can reach, after the one for padding."""
    rows = {name: row for row, name in enumerate(names) if len(name) == 1 or name == END}
    return {BLANK: 0} | {name: row for name, row in rows.items() if (name, row) != ("_", 0)}
