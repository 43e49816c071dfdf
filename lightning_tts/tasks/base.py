"""The interface between a kind of model and the rest of the package."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
from torch import Tensor, nn
from typing_extensions import TypeVar

from lightning_tts.audio.features import LogMel, standardize
from lightning_tts.config.pretrained import describe_init_from
from lightning_tts.config.schema import Config, ModelConfig
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.augment import mask_spectrogram
from lightning_tts.errors import UserError
from lightning_tts.memory.offload import listed_blocks
from lightning_tts.model_files.description import Description
from lightning_tts.models.batch import Batch
from lightning_tts.optim.optimizers import make_optimizer
from lightning_tts.registry import BUILT_IN_TASKS, OWN_TASKS, is_built_in, task_class
from lightning_tts.saved_models.folder import save_model
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.scoring.edit_distance import error_rates
from lightning_tts.text.normalization.normalize import prepare_text
from lightning_tts.text.subwords import learn_symbols
from lightning_tts.text.symbols import BLANK, END, Symbols

Record = dict[str, Any]  # one utterance's `id`, `text` and scores
Metrics = dict[str, Any]
Network = TypeVar("Network", bound=nn.Module, default=Any)


class Task(Generic[Network]):
    """A kind of model. Only `build_network` and `compute_losses` must be overridden.

    Attributes:
        name: Stored as `recipe.task`. By default the class's name.
        settings: The dataclass of the `model` section.
        extends: A built-in recipe, and then any presets, whose settings lie under `defaults`.
        defaults: Settings, nested as in a YAML file, and any `presets`.
        needs_text: False for a model that has no use for transcripts.
        monitor: The validation metric that picks the best checkpoint.
        mode: "min" or "max", for `monitor`.
        part_size: For a loss that depends on the other rows: each update is cut into parts of
            at most this many utterances, the same on any hardware, and a batch is one part.
        efficient_rows: Recomputing activations is preferred to batches of fewer rows than this.
        config: The run's settings.
        symbols: The result of `learn_symbols`: it has `names` and a length.
        step: The update in hand, or the last one behind a loaded model.
    """

    name: ClassVar[str]
    settings: ClassVar[type[ModelConfig]] = ModelConfig
    extends: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[Mapping[str, Any]] = {}
    needs_text: ClassVar[bool] = True
    monitor: ClassVar[str] = "loss"
    mode: ClassVar[str] = "min"
    part_size: int | None = None
    efficient_rows: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)
        if not is_built_in(cls):
            if cls.name in BUILT_IN_TASKS:
                raise UserError(f"the task name {cls.name!r} is built in. Choose another.")
            OWN_TASKS[cls.name] = cls

    def __init__(self, config: Config, symbols: Symbols) -> None:
        self.config = config
        self.symbols = symbols
        self.step = 0

    # The corpus

    def normalize_text(self, text: str) -> str:
        """A transcript as the model learns it: by default in lower case, without punctuation."""
        if self.config.text.spaced_units:
            return " ".join(text.split())
        return prepare_text(text, self.config.text, keep_punctuation=False)

    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]:
        """The names of the model's tokens or classes: by default a blank, then the text's units."""
        return learn_symbols([utterance.text for utterance in utterances], self.config.text)

    def inherited_symbols(self) -> list[str]:
        """Those of `model.init_from`, which a fine-tuned model keeps."""
        names = self.pretrained.symbols if self.pretrained and self.needs_text else []
        has_long_units = self.config.text.subwords or self.config.text.spaced_units
        return [x for x in names if has_long_units or len(x) == 1 or x in (BLANK, END)]

    def find_fault(self, utterance: Utterance) -> str | None:
        """Why the utterance must be skipped, as `kind: detail`, or None if it is usable."""
        return None

    # Examples

    def encode(self, utterance: Utterance) -> list[int]:
        """The utterance's `tokens`, as indices into `symbols`."""
        return self.symbols.encode(utterance.text)

    def make_features(self, wave: Tensor, rng: random.Random | None) -> np.ndarray:
        """Its `features`: by default standardised log-mels, with SpecAugment in training."""
        mel = standardize(self.log_mel(wave)).numpy()
        if rng:
            mask_spectrogram(mel, self.config.augment, self.config.features.frames_per_second, rng)
        return mel

    def make_example(
        self, utterance: Utterance, wave: Tensor, rng: random.Random | None
    ) -> dict[str, np.ndarray]:
        """Named arrays, which the engine pads on their first axis.

        Args:
            utterance: Its text is normalised.
            wave: (samples,), mono, at `features.sample_rate_hz`.
            rng: Seeded for this utterance and epoch, or None outside training.
        """
        tokens = np.array(self.encode(utterance), dtype=np.int64)
        return {"features": self.make_features(wave, rng), "tokens": tokens}

    def size(self, utterance: Utterance) -> dict[str, int]:
        """What its arrays' lengths grow with, without its audio. The planner tries the largest."""
        frames = math.ceil(utterance.duration * self.config.features.frames_per_second)
        return {"features": frames, "tokens": len(utterance.text) + 1}

    @cached_property
    def log_mel(self) -> LogMel:
        """Call it on a wave for (frames, n_mels), by the `features` settings."""
        return LogMel(self.config.features)

    # The network

    def build_network(self) -> Network:
        """A new network, from `config.model` and `symbols`."""
        raise NotImplementedError(f"{type(self).__name__} must define build_network")

    @cached_property
    def pretrained(self) -> Description | None:
        """The settings and symbols of `model.init_from`, if that is a model of this kind."""
        source = self.config.model.init_from
        return describe_init_from(Path(source), self.name) if source else None

    def load_pretrained(self, network: Network, source: str) -> None:
        """Give a new network the weights of `model.init_from`, which is `source`."""
        if self.pretrained and self.pretrained.symbols == self.symbols.names:
            network.load_state_dict(read_weights(Path(source))[0])
        elif self.pretrained:
            raise UserError(f"model.init_from={source}: has other symbols than this corpus.")
        elif "init_from" not in self.build_network.__code__.co_names:  # Otherwise it has been read.
            raise UserError(
                f"model.init_from={source}: is no saved model of the task {self.name!r}. To start "
                f"from another kind, define {type(self).__name__}.load_pretrained."
            )

    def export(self, network: Network, target: Path) -> None:
        """Write the model for use elsewhere: by default as a saved model, in a new folder."""
        if target.suffix.lower() == ".onnx":
            raise UserError(f"{target}: {type(self).__name__} has no ONNX export. Name a folder.")
        save_model(target, self.config, self.symbols.names, network.state_dict(), self.step)

    # Training

    def compute_losses(self, network: Network, batch: Batch, recompute: bool) -> dict[str, Tensor]:
        """`loss`, and any parts of it to log, each of shape (batch,).

        An utterance's loss must depend on neither its neighbours nor its padding.
        `recompute` asks for activation checkpointing, since memory is short; it may be ignored.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_losses")

    def loss_divisor(self, utterances: Sequence[Utterance]) -> float:
        """What the summed loss of a whole update is divided by."""
        return len(utterances)

    def follow_schedule(self, network: Network) -> Metrics:
        """Set up the network for `step`. Returns what to log with the update."""
        return {}

    def outer_layers(self, network: Network) -> Iterable[nn.Module]:
        """The layers that read or write symbols or frames, which Muon leaves to AdamW.

        By default: embeddings, the last linear layer, and any with an output for each symbol.
        """
        linears = [x for x in network.modules() if isinstance(x, nn.Linear)]
        heads = [x for x in linears if x.out_features == len(self.symbols)] + linears[-1:]
        return heads + [x for x in network.modules() if isinstance(x, nn.Embedding)]

    def offloaded_blocks(self, network: Network) -> Iterable[nn.Module]:
        """The layers that may be kept on the host: by default the members of its module lists.

        A block's weights must be used within its own `forward` alone.
        """
        return listed_blocks(network)

    def configure_optimizer(self, network: Network) -> Any:
        """One optimizer, which `optim`'s schedule then drives; or one with a scheduler of its own,
        in any form that Lightning's `configure_optimizers` may return.
        """
        return make_optimizer(network, self.config.optim, self.outer_layers(network))

    # Scoring

    def score(self, network: Network, batch: Batch, recompute: bool) -> Mapping[str, Any]:
        """Validation scores, each a tensor or list of shape (batch,). `loss` is added if absent."""
        return self.compute_losses(network, batch, recompute)

    def aggregate(self, records: Sequence[Record]) -> Metrics:
        """Metrics from each utterance's `id`, `text` and scores.

        By default the scores' means, and with a `hypothesis` the CER and WER in percent.
        """
        metrics: Metrics = {"utterances": len(records), "loss": None}
        for name in dict.fromkeys(name for record in records for name in record):
            values = [record[name] for record in records if name in record]
            if isinstance(values[0], (int, float)):
                metrics[name] = sum(values) / len(values)
        if "hypothesis" in records[0]:
            metrics |= error_rates(*([r[key] for r in records] for key in ("text", "hypothesis")))
        return metrics


def make_task(config: Config, symbols: Symbols | None = None) -> Task:
    """Without `symbols`, the task can only filter a corpus."""
    return task_class(config.recipe.task)(config, symbols or Symbols([]))
