"""The run folder: where things lie, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_tts.config.loading import config_to_yaml, read_config
from lightning_tts.config.schema import Config
from lightning_tts.corpora.checks.fingerprints import take_fingerprints
from lightning_tts.corpora.checks.summary import problem_line
from lightning_tts.corpora.prepared import CORPUS_FILE, PreparedCorpus
from lightning_tts.errors import UserError
from lightning_tts.files import partial_files, write_bytes, write_text
from lightning_tts.runs.checkpoints import Checkpoints
from lightning_tts.runs.inputs import store_inputs
from lightning_tts.runs.logs import EventLog, MetricsLog

_LOCK_WAIT_SECONDS = 2  # for the ranks of a job that has just been killed


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.yaml"
        self.corpus_file = self.path / CORPUS_FILE
        self.inputs_file = self.path / "inputs.json"
        self.problems_file = self.path / "problems.txt"
        self.report_file = self.path / "report.html"
        self.model = self.path / "model"
        self.samples = self.path / "samples"
        self.metrics = MetricsLog(self.path / "metrics.jsonl")
        self.events = EventLog(self.path / "events.jsonl")
        self.checkpoints = Checkpoints(self.path / "checkpoints", self.metrics)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it clears when its owner dies."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"{self.path}: another run is using this folder. Stop it, or set another run.dir."
            ) from None
        except OSError as error:
            raise UserError(
                f"{self.path}: cannot be used as the run folder ({error.strerror}). Set run.dir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def require_unused(self) -> None:
        """For a new run. Only a run that ended before its first checkpoint may be replaced."""
        if self.config_file.exists():
            config = read_config(self.config_file)  # Someone else's config.yaml is refused here.
        if self.config_file.exists() and self.corpus_file.exists():
            found = sorted(set(self.model.glob("*")) - partial_files(self.model).keys())
            found += [self.metrics.path] if self._has_saved(config) else []
        else:
            ours = self.model, self.samples, self.metrics.path, self.events.path, *self._files()
            found = [path for path in ours if path.exists()]
            if self.config_file.exists():  # `store` was cut short
                found = [path for path in found if path not in (self.config_file, self.inputs_file)]
        if found:
            raise UserError(
                f"{self.path}: has no checkpoint to resume from, and a new run would overwrite "
                f"{found[0]}. Set another run.dir, or move this folder away."
            )
        self.inputs_file.unlink(missing_ok=True)

    def _has_saved(self, config: Config) -> bool:
        """Whether its metrics are those of weights that were saved, and have been moved away."""
        lines = self.metrics.read()
        ends = [x for x in lines[-1:] if x["step"] >= config.trainer.max_steps]
        saves = [x for x in lines if x["split"] == "dev"] + ends
        was_cut_short = bool(partial_files(self.checkpoints.folder))
        return not was_cut_short and any(line.get("loss") is not None for line in saves)

    def _files(self) -> list[Path]:
        """Those that are written whole, at the top of the folder."""
        return [
            self.config_file,
            self.corpus_file,
            self.inputs_file,
            self.problems_file,
            self.report_file,
        ]

    def store(self, config: Config, corpus: PreparedCorpus | None) -> None:
        """Write what the ranks will read. `corpus` is None if the stored one stands."""
        text = config_to_yaml(config)
        # The config goes last on a resume, since it says where the stored corpus lay.
        if not self.config_file.exists():
            write_text(self.config_file, text)
        store_inputs(self.inputs_file, config)
        if corpus:
            corpus.fingerprints = corpus.fingerprints or take_fingerprints(corpus)
            write_bytes(self.corpus_file, corpus.to_json())
            write_text(self.problems_file, "".join(problem_line(p) + "\n" for p in corpus.problems))
        if self.config_file.read_bytes() != text.encode("utf-8", "backslashreplace"):
            write_text(self.config_file, text)

    def remove_partial_files(self) -> None:
        """Only those of our own files: the folder may also hold the user's."""
        for folder in (self.path, self.checkpoints.folder, self.model, self.samples):
            for path, name in partial_files(folder).items():
                if folder != self.path or folder / name in self._files():
                    path.unlink()
