"""Every setting, with its type, range and meaning. docs/config.md is generated from this file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

CONFIG_FORMAT_VERSION = 1
Rule = tuple[str, bool, str]  # a key, whether its value is allowed, and what to say if not


def setting(default: Any, doc: str, **rules: Any) -> Any:
    """A field. `rules` are `least`, `above`, `most`, `below`, `multiple_of`, `odd`, `choices`."""
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"doc": doc, **rules})
    return field(default=default, metadata={"doc": doc, **rules})


fixed = partial(setting, is_inherited=True)  # The weights depend on it.


@dataclass
class RecipeConfig:
    name: str = setting("", "The recipe that these settings belong to.")
    task: str = setting("tts", "The kind of model: a built-in task's name, or your own task's.")
    presets: str | None = setting(None, "The presets that were applied. It is filled in.")
    default_root: str = setting("", "Where the corpus is looked for when `data.root` is not set.")
    download_url: str | None = setting(None, "The archive that `--download` fetches.")
    download_sha256: str | None = setting(None, "That archive's checksum, if it is known.")


@dataclass
class CsjConfig:
    talks: str = setting(
        "kaldi",
        "Train on the A and M talks (`kaldi`), or on all but lhotse's held-out ones (`icefall`).",
        choices=("kaldi", "icefall"),
    )
    merging: str = setting(
        "kaldi", "Whose rules give the segments and their references.", choices=("kaldi", "icefall")
    )
    text: str = setting(
        "disfluent", "`fluent` deletes fillers and word fragments.", choices=("disfluent", "fluent")
    )


@dataclass
class SplitsConfig:
    train: str | None = setting(
        None, "The folders or manifests in `data.root` to train on, as in `S,M` or `part*`."
    )
    dev: str | None = setting(None, "Those to validate on.")
    test: str | None = setting(None, "Those to test on.")


@dataclass
class DataConfig:
    root: str | None = setting(None, "The corpus, in any known layout, or several as `[A,B]`.")
    dev: str | None = setting(None, "A validation corpus, in place of a part of `data.root`.")
    test: str | None = setting(None, "A test corpus, in place of the test sets of `data.root`.")
    weights: list[float] = setting(  # noqa: RUF009
        [],
        "For each corpus in `data.root`, how often its utterances are drawn, relative to the rest.",
        above=0,
    )
    speakers: list[str] = setting([], "Only these speakers are used; `[]` is all.")  # noqa: RUF009
    max_duration: float = setting(
        210.0, "Seconds of audio in one update, all devices together.", above=0
    )
    min_utterance_seconds: float = setting(0.05, "Shorter utterances are skipped.", least=0.01)
    max_utterance_seconds: float = setting(
        30.0, "Longer utterances are left out, except from test sets.", above=0
    )
    dev_fraction: float = setting(
        0.05, "The part held out when there is no validation set.", least=0, most=0.5
    )
    dev_max_utterances: int = setting(100, "A cap on that part.", least=1)
    max_lost_fraction: float = setting(
        0.05, "A corpus is refused if one of its sets would lose more.", least=0, most=1
    )
    trim_silence_db: float | None = setting(
        None, "Trim edges that are this far below the clip's peak; `null` keeps them.", above=0
    )
    encoding: str | None = setting(None, "Of transcripts that are not Unicode, such as `cp1252`.")
    separator: str | None = setting(
        None,
        "Between the fields of `metadata.csv`, if it is ambiguous.",
        choices=("pipe", "tab", "comma", "semicolon"),
    )
    text_column: int | None = setting(
        None, "The column of `metadata.csv` with the text, from 1, if it is ambiguous.", least=2
    )
    allow_commands: bool = setting(False, "Run the shell commands in `wav.scp` or a manifest.")
    num_workers: int | None = setting(
        None, "Loader processes per device; by default up to 4 on a GPU and 0 on a CPU.", least=0
    )
    splits: SplitsConfig = field(default_factory=SplitsConfig)
    csj: CsjConfig = field(default_factory=CsjConfig)


@dataclass
class TextConfig:
    language: str = setting(
        "en", "How text is normalised: `en`, `es`, `de`, `fr`, `ja`, another code, or `other`."
    )
    normalize: bool = setting(
        True, "Spell out and lower-case the text. `false` leaves it as written, such as phones."
    )
    phonemes: bool = setting(False, "A voice reads espeak's phonemes, not letters.")
    spaced_units: bool = setting(
        False, "A recogniser's units are what spaces separate, as written: phones, for example."
    )
    subwords: int | None = setting(
        None, "A recogniser writes up to this many SentencePiece units, not characters.", least=8
    )


@dataclass
class FeatureConfig:
    sample_rate_hz: int = setting(22_050, "Audio is resampled to this rate.", least=4000)
    n_fft: int = setting(1024, "Samples in an analysis window.", least=32, multiple_of=2)
    hop_samples: int = setting(256, "Samples between frames.", least=8, multiple_of=2)
    n_mels: int = setting(80, "Mel bands.", least=8)
    max_frequency_hz: float = setting(8000.0, "The top of the highest band.", above=0)

    @property
    def frames_per_second(self) -> float:
        return self.sample_rate_hz / self.hop_samples


@dataclass
class AugmentConfig:
    speeds: list[float] = setting(  # noqa: RUF009
        [1.0], "Each epoch plays an utterance at one of these speeds.", least=0.5, most=2
    )
    frequency_masks: int = setting(0, "SpecAugment masks across bands.", least=0)
    frequency_mask_bands: int = setting(27, "The widest of them.", least=0)
    time_masks_per_second: float = setting(0.0, "SpecAugment masks across time.", least=0)
    time_mask_frames: int = setting(20, "The longest of them.", least=0)
    noise: str | None = setting(None, "A folder of noise recordings, to add to the speech.")
    noise_probability: float = setting(0.5, "How often noise is added.", least=0, most=1)
    noise_snr_db: list[float] = setting(  # noqa: RUF009
        [5.0, 20.0], "The lowest and highest signal-to-noise ratio."
    )
    reverb: str | None = setting(None, "A folder of room impulse responses, to apply to it.")
    reverb_probability: float = setting(0.5, "How often one is applied.", least=0, most=1)

    def unused(self) -> Iterable[str]:
        if not self.noise:
            yield from ("augment.noise_probability", "augment.noise_snr_db")
        if not self.reverb:
            yield "augment.reverb_probability"


@dataclass
class ModelConfig:
    """The `model` section. A task subclasses it with its own settings."""

    display_name: ClassVar[str] = "model"  # what messages call such a model
    refused: ClassVar[tuple[str, ...]] = ()  # prefixes of keys that mean nothing to it
    has_own_languages: ClassVar[bool] = False  # Its `rules` then check `text.language`.

    init_from: str | None = setting(
        None,
        "Start from these weights: a run, a checkpoint, a saved or shipped model, or another "
        "program's model that the task can read.",
    )
    use_dropout: bool = setting(True, "`false` sets every dropout probability to 0.")
    dropout: float = setting(0.1, "Dropout in the convolutions or blocks.", least=0, most=0.9)

    def rules(self, config: "Config") -> Iterable[Rule]:
        """Conditions that involve more than one setting."""
        return ()

    def unused(self, config: "Config") -> Iterable[str]:
        """Keys that have no effect, given the other settings."""
        return ("trainer.align_by_step",)

    def memory_remedies(self) -> list[str]:
        """Changes to these settings that lower the memory of one utterance."""
        return []

    def tuning_settings(self, step: int) -> dict[str, Any]:
        """By dotted key, the defaults of a `tune` run that starts from this model at that step."""
        return {}


@dataclass
class OptimConfig:
    method: str = setting("adamw", "The optimizer.", choices=("adamw", "muon"))
    learning_rate: float = setting(1e-3, "The peak rate.", above=0)
    warmup_steps: int = setting(1000, "Updates of linear warm-up.", least=0)
    decay_steps: int = setting(
        100_000,
        "The update at which the cosine decay ends. Unless you set it, a longer run stretches it.",
        least=1,
    )
    final_rate_fraction: float = setting(0.02, "The rate from then on.", least=0, most=1)
    weight_decay: float = setting(0.01, "Decoupled weight decay.", least=0)
    clip_norm: float = setting(1.0, "The gradient's norm is clipped to this.", above=0)


@dataclass
class TrainerConfig:
    max_steps: int = setting(100_000, "Updates in the whole run.", least=1)
    max_epochs: int | None = setting(
        None,
        "Passes over the corpus. `trainer.max_steps` and `optim.decay_steps` then default to that.",
        least=1,
    )
    max_time: str | None = setting(None, "Per launch: `DD:HH:MM:SS`, `HH:MM:SS` or `90m`.")
    precision: str = setting(
        "auto",
        "`auto` takes what suits the device.",
        choices=("auto", "32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"),
    )
    deterministic: bool = setting(False, "Deterministic kernels and no TF32.")
    reproducible: bool = setting(
        False, "The same weights to the bit, whatever the limit, the devices and the faults."
    )
    part_seconds: float | None = setting(
        None, "With that, the padded audio in one batch; by default the longest utterance.", above=0
    )
    validate_every_n_steps: int = setting(1000, "Updates between validations.", least=1)
    align_by_step: int = setting(
        10_000, "A voice that has not aligned by then is warned of.", least=1
    )
    max_skipped_in_a_row: int = setting(10, "This many skipped updates stop the run.", least=1)
    devices: int | None = setting(None, "As `--devices`, which wins over it.", least=1)
    num_nodes: int | None = setting(None, "As `--num-nodes`, which wins over it.", least=1)
    accelerator: str = setting(
        "auto", "`auto` takes GPUs if there are any.", choices=("auto", "cpu", "gpu", "cuda")
    )
    strategy: str = setting("auto", "`auto` and `ddp` both mean DDP on several devices.")
    fast_dev_run: bool = setting(False, "One update and validation, in a temporary folder.")
    limit_val_batches: str = setting("1.0", "A number of batches, or a fraction of them.")
    log_every_n_steps: int = setting(10, "Updates between two points in the loggers.", least=1)
    detect_anomaly: bool = setting(False, "Have autograd name the operation that gives NaN.")
    profiler: str | None = setting(
        None,
        "Lightning's profiler, which writes to the run's `profile/`.",
        choices=("simple", "advanced", "pytorch"),
    )


@dataclass
class MemoryConfig:
    limit: str | None = setting(
        None, "Per device: `2GB`, `1500MB` or a fraction such as `0.8`; `2GB,1GB` by device."
    )
    offload: str = setting(
        "auto",
        "Keep the model's blocks on the host; `auto` does so if it would not fit otherwise.",
        choices=("auto", "true", "false"),
    )


@dataclass
class RunConfig:
    dir: str | None = setting(None, "The run folder; by default under `runs/`.")


@dataclass
class CheckpointConfig:
    every_minutes: float = setting(10.0, "Minutes between checkpoints.", above=0)
    every_n_steps: int | None = setting(None, "Updates between further checkpoints.", least=1)
    keep: int = setting(3, "The newest checkpoints kept, besides the best.", least=2)


@dataclass
class SupervisorConfig:
    stall_seconds: float = setting(600.0, "How long a run may show no progress.", above=0)
    outage_seconds: float = setting(60.0, "How long a corpus that is away is waited for.", least=0)
    max_restarts: int = setting(3, "Restarts in a row that bring no new checkpoint.", least=0)


@dataclass
class Config:
    format_version: int = setting(CONFIG_FORMAT_VERSION, "The version of this file's format.")
    seed: int = setting(
        0, "Fixes weights, data order, augmentation and dropout.", least=0, below=2**32
    )
    recipe: RecipeConfig = field(default_factory=RecipeConfig)
    data: DataConfig = field(default_factory=DataConfig)
    text: TextConfig = field(default_factory=TextConfig)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    run: RunConfig = field(default_factory=RunConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    supervisor: SupervisorConfig = field(default_factory=SupervisorConfig)

    def __post_init__(self) -> None:
        # By dotted key: the value that the bundled sample has set, and the one that it replaced.
        self.set_by_sample: dict[str, tuple[Any, Any]] = {}
