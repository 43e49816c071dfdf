"""The interface between a kind of model and the rest of the package."""

import inspect
import math
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tts.audio.features import LogMel, standardize
from lightning_tts.config.inherited import inherited_symbols
from lightning_tts.config.loading import PACKAGE_DIR
from lightning_tts.config.models import BUILT_IN_TASKS, MODEL_SCHEMAS
from lightning_tts.config.schema import Config, ModelConfig
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.data.examples import Example, collate
from lightning_tts.errors import UserError
from lightning_tts.memory.micro_batches import MicroBatcher, Shape
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import device_of
from lightning_tts.text.normalization.normalize import prepare_text
from lightning_tts.text.symbols import BLANK, END, Symbols

Record = dict[str, Any]  # one utterance's `id`, `text` and scores
Metrics = dict[str, Any]
Scorer = Callable[[list[Example]], list[Record]]
TASKS: dict[str, type["Task"]] = {}  # by `recipe.task`

_NUM_SAMPLES = 10


class Task:
    """A kind of model. docs/own_model.md says which members a subclass may override.

    Attributes:
        name: Stored as `recipe.task`. Defining a subclass with a name registers it.
        settings: The dataclass of the `model` section.
        defaults: Settings, nested as in a YAML file, and any `presets`.
        needs_text: False for a model that has no use for transcripts.
        monitor: The validation metric that picks the best checkpoint.
        mode: "min" or "max", for `monitor`.
        config: The run's settings.
        symbols: The result of `learn_symbols`: it has `names` and a length.
    """

    name: ClassVar[str]
    settings: ClassVar[type[ModelConfig]] = ModelConfig
    defaults: ClassVar[Mapping[str, Any]] = {}
    needs_text: ClassVar[bool] = True
    monitor: ClassVar[str] = "loss"
    mode: ClassVar[str] = "min"

    efficient_rows: ClassVar[int] = 1  # see `Limits`
    is_batch_invariant: ClassVar[bool] = False  # True if tests show it, which spares the check
    evaluation_options: ClassVar[tuple[str, ...]] = ()  # the keywords of `make_scorer`
    scores_test_sets_at_end: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if cls.name in BUILT_IN_TASKS and cls.name in TASKS:
                raise UserError(f"the task name {cls.name!r} is built in. Choose another.")
            TASKS[cls.name] = cls
            MODEL_SCHEMAS[cls.name] = cls.settings

    def __init__(self, config: Config, symbols: Symbols) -> None:
        self.config = config
        self.symbols = symbols

    # The corpus

    def normalize_text(self, text: str) -> str:
        """A transcript as the model learns it: by default in lower case, without punctuation."""
        return prepare_text(text, self.config.text, keep_punctuation=False)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        """The names of the model's tokens or classes, from the training utterances."""
        return Symbols.from_texts((u.text for u in utterances), with_end=False).names

    def inherited_symbols(self) -> list[str]:
        """Those of `model.init_from`, which a fine-tuned model keeps."""
        if not (self.config.model.init_from and self.needs_text):
            return []
        names = inherited_symbols(Path(self.config.model.init_from))
        has_long_units = self.config.text.subwords or self.config.text.spaced_units
        return [x for x in names if has_long_units or len(x) == 1 or x in (BLANK, END)]

    def find_fault(self, utterance: Utterance) -> str | None:
        """Why the utterance must be skipped, as `kind: detail`, or None if it is usable."""
        return None

    def training_warnings(self, utterances: Sequence[Utterance]) -> list[str]:
        """What the user should know before these utterances are trained on."""
        return []

    def encode(self, utterance: Utterance) -> list[int]:
        """The utterance's row of `Batch.tokens`, as indices into `symbols`."""
        return self.symbols.encode(utterance.text)

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        """Standardised log-mels, with SpecAugment in training.

        Args:
            wave: (samples,), mono, at `features.sample_rate_hz`.
            rng: Seeded for this utterance and epoch, or None outside training.

        Returns:
            Float32 of shape (frames, ...), with a frame every `features.hop_samples`.
        """
        mel = standardize(self.log_mel(wave)).numpy()
        if rng:
            mask_spectrogram(mel, self.config.augment, self.config.features.frames_per_second, rng)
        return mel

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> Example:
        tokens = np.array(self.encode(utterance), dtype=np.int64)
        return Example(utterance.id, utterance.text, self.make_features(wave, rng), tokens)

    def collate(self, examples: Sequence[Example], device: torch.device) -> Batch:
        return collate(examples, device)

    @cached_property
    def log_mel(self) -> LogMel:
        return LogMel(self.config.features)

    # Planning memory

    def shape_of(self, utterance: Utterance, speed: float = 1.0) -> Shape:
        """An upper bound on its example's size, from the header and the text alone."""
        frames = math.ceil(utterance.duration / speed * self.config.features.frames_per_second)
        tokens = len(utterance.text) + 1 if self.needs_text else len(self.encode(utterance))
        return Shape(utterance.id, frames, tokens)

    def dummy_example(self, shape: Shape) -> Example:
        frame = self.make_features(torch.zeros(4 * self.config.features.n_fft), None).shape[1:]
        rng = np.random.default_rng(shape.num_frames)
        features = rng.standard_normal((shape.num_frames, *frame), dtype=np.float32)
        # From the last symbol down, since the first may be a blank.
        tokens = len(self.symbols) - 1 - np.arange(shape.num_tokens) % max(len(self.symbols) - 1, 1)
        return Example(shape.id, "", features, tokens)

    def memory_advice(self) -> list[str]:
        """Settings of this model that lower the memory of one utterance."""
        return []

    # Training

    def build_network(self) -> nn.Module:
        """A new network, from `config.model` and `symbols`."""
        raise NotImplementedError(f"{type(self).__name__} must define build_network")

    def compute_losses(self, network: Any, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        """`loss`, and any parts of it to log, each of shape (batch,).

        An utterance's loss must depend on neither its neighbours nor its padding.
        `recompute` asks for activation checkpointing, since memory is short; it may be ignored.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_losses")

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        """What the summed loss of a whole update is divided by."""
        return len(utterances)

    def rate_factor(self, weight_name: str) -> float:
        """This weight's learning rate, as a multiple of `optim.learning_rate`."""
        return 1.0

    def set_step(self, network: Any, step: int) -> Metrics:
        """Follow a schedule of the network's own. Returns what to log with the update."""
        return {}

    def adapt_weights(self, network: Any, source: "Task", source_network: Any) -> None:
        """Give `network` the weights of `model.init_from`."""
        if source.symbols.names != self.symbols.names:
            raise UserError("model.init_from: that model has other symbols than this corpus.")
        network.load_state_dict(source_network.state_dict())

    # Scoring

    def score(self, network: Any, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        """Validation scores, each a tensor or list of shape (batch,). `loss` is added if absent."""
        return self.compute_losses(network, batch, recompute)

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        """Metrics from each utterance's `id`, `text` and scores: by default, the scores' means."""
        names = [name for name, value in records[0].items() if isinstance(value, (int, float))]
        means = {name: sum(record[name] for record in records) / len(records) for name in names}
        return {"utterances": len(records), **means}

    @torch.no_grad()
    def score_examples(
        self, network: Any, examples: Sequence[Example], recompute: bool, **options: Any
    ) -> list[Record]:
        batch = self.collate(examples, device_of(network))
        scores = dict(self.score(network, batch, recompute, **options))
        if "loss" not in scores:
            scores = self.compute_losses(network, batch, recompute) | scores
        columns = {k: x.tolist() if isinstance(x, Tensor) else x for k, x in scores.items()}
        return [
            {"id": example.id, "text": example.text} | {k: x[row] for k, x in columns.items()}
            for row, example in enumerate(examples)
        ]

    def validation_warning(self, metrics: Metrics, step: int) -> tuple[str, str] | None:
        """An event's name and its message, if these metrics call for one."""
        return None

    def make_samples(self, context: "SampleContext") -> tuple[list[Record], Metrics]:
        """What the report shows of a validation, and any metrics that this yields."""
        return context.records[:_NUM_SAMPLES], {}

    def make_scorer(self, network: Any, batcher: MicroBatcher, model_path: Path) -> Scorer:
        """How `evaluate` scores the examples of one shard."""
        return partial(batcher.run_flat, work=partial(self.score_examples, network))

    def make_long_scorer(
        self, network: Any, batcher: MicroBatcher, model_path: Path, **options: Any
    ) -> Callable[[Utterance], Record] | None:
        """How `evaluate` scores an utterance too long to hold at once, if the model can."""
        return None

    def summarize(self, records_by_set: Mapping[str, list[Record]], **options: Any) -> Metrics:
        """The result of `evaluate`: metrics over all sets, and each set's under `sets`."""
        pooled = sorted(
            (r for part in records_by_set.values() for r in part), key=lambda r: r["id"]
        )
        sets = {name: self.aggregate(records) for name, records in records_by_set.items()}
        return self.aggregate(pooled) | {"sets": sets}

    def table_cells(self, metrics: Metrics) -> list[tuple[str, str]]:
        """The titles and texts of the metrics that are printed."""
        return [(name, f"{x:.3f}") for name, x in metrics.items() if isinstance(x, float)]

    def example_commands(self, run: str, utterance: Utterance) -> list[list[str]]:
        """Arguments of commands for the user to try on a finished run."""
        return [["evaluate", run]]

    def source_files(self) -> list[Path]:
        """The code that cached results depend on: this package, and a user's own modules."""
        files = set(PACKAGE_DIR.rglob("*.py"))
        if not type(self).__module__.startswith("lightning_tts."):
            libraries = (sys.prefix, sys.base_prefix)
            loaded = (
                vars(module).get("__file__") for module in list(sys.modules.values()) if module
            )
            files |= {Path(file) for file in loaded if file and not file.startswith(libraries)}
            files |= {Path(file) for kind in type(self).__mro__[:-1] if (file := _file_of(kind))}
        return sorted(files)


class SampleContext(NamedTuple):
    network: Any
    batcher: MicroBatcher
    records: list[Record]  # of the validation that has just ended
    utterances: list[Utterance]  # the same at every validation
    stem: Path  # what the names of any files begin with
    step: int


def make_task(config: Config, symbols: Symbols | None = None) -> Task:
    """Without `symbols`, the task can only filter a corpus."""
    return TASKS[config.recipe.task](config, symbols or Symbols([]))


def _file_of(kind: type) -> str | None:
    return getattr(inspect.getmodule(kind), "__file__", None)
