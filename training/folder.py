"""A run's folder: the settings that it was begun with, and how far an unfinished run has come.

The folder may hold the user's files too. The run writes its results through the folder's record of what is factgap's
own, and keeps all else in `.resume`, which it claims whole.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from factgap.training.estimate import Shape, disk_bytes
from factgap.training.settings import Training
from factgap_core.errors import FactgapError
from factgap_core.protocol import CHECKPOINTS, Prompting
from factgap_core.storage import Record, read_json, remove, to_json, write_json, write_text
from factgap_core.storage.ownership import Owned
from factgap_core.workspace import Epoch

ADAPTER = "adapter"
_FAILURE_BYTES = 4096
_FILES_OF_A_MODEL = ("config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json")


class Halt(FactgapError):
    """An end of the run that all of its processes reach together."""


class Stopped(Halt):
    """The run was asked to stop, and can be resumed."""

    @classmethod
    def at(cls, out: Path) -> "Stopped":
        return cls(f"Training in {out} was stopped.", "Run the same command to go on from its last saved state.")


class FactsDigest(Record):
    facts: int
    digest: str
    """Of the facts, whatever the file's name, format and order."""


class RunSettings(Record):
    """`settings.json`: all that decides a run's result."""

    model: str
    train: FactsDigest
    validation: FactsDigest
    guard: FactsDigest | None = Field(None, exclude_if=not_)
    seed: int
    precision: str
    """Of the arithmetic. Trained weights are held in float32."""
    prompting: Prompting
    training: Training
    template_method: int | None = Field(None, exclude_if=not_)
    """`TEMPLATE_METHOD`, if the examples go through a chat template."""
    commits: tuple[str, ...] = Field((), exclude_if=not_)
    """Of the model, if it is on the Hub."""


class Progress(Record):
    """Where a run stands. The rate, the data order and the random state follow from `step` and the seed."""

    step: int = 0
    epochs: tuple[Epoch, ...] = ()
    best_epoch: int = 0
    loss_sum: float = 0.0
    """Over the answer tokens of the epoch under way."""
    answer_tokens: int = 0
    seconds: float = 0.0
    scaler: dict[str, int | float] | None = None
    """The loss scaler's state, with float16."""
    train_accuracy: float | None = None
    """Set once training is over, and only the checkpoints remain to be written."""


class MicroBatch(Record):
    """Left by a process that ran out of memory, for the next start."""

    size: int


class Failure(Record):
    """Left by a launched process, for the one that launched it."""

    cause: str
    remedy: str


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def owned(self) -> Owned:
        return Owned(self.root)

    @property
    def settings_file(self) -> Path:
        return self.root / "settings.json"

    @property
    def metrics_file(self) -> Path:
        return self.root / "metrics.jsonl"

    @property
    def summary_file(self) -> Path:
        return self.root / "summary.json"

    @property
    def resume(self) -> Path:
        """Holds all that an unfinished run needs and a finished one does not."""
        return self.root / ".resume"

    @property
    def progress_file(self) -> Path:
        return self.resume / "progress.json"

    @property
    def stop_file(self) -> Path:
        """Asks the run to save and stop. Unlike a signal, it reaches every node and starts no launcher's countdown."""
        return self.resume / "stop"

    @property
    def failure_file(self) -> Path:
        return self.resume / "failure.json"

    @property
    def micro_batch_file(self) -> Path:
        return self.resume / "micro_batch.json"

    def state(self, step: int) -> Path:
        """The trained weights and the optimiser's moments after a step."""
        return self.resume / f"step-{step}"

    def snapshot(self, epoch: int) -> Path:
        """The model, or its adapters, after an epoch that may become a checkpoint."""
        return self.resume / f"epoch-{epoch}"

    def is_finished(self) -> bool:
        return bool(self.owned.files(self.summary_file))

    def check(self, settings: RunSettings) -> None:
        """Refuse a folder that holds another run, or files that this one would overwrite. It writes nothing."""
        if self.root.exists() and not self.root.is_dir():
            raise FactgapError(f"{self.root} is a file.", "Name a folder for the run.")
        self.owned.check(self.settings_file)
        finished = self.is_finished()
        if self.settings_file.exists():
            before = read_json(self.settings_file, RunSettings)
            before = before.model_copy(update={"model": recorded_name(before.model)})
            then, now = (
                one.model_dump(exclude={"template_method"}) | {"commits": one.commits} for one in (before, settings)
            )
            if changes := list(_changes(then, now)):
                kind = "a finished" if finished else "an unfinished"
                raise FactgapError(
                    f"{self.root} holds {kind} run with other settings: {'; '.join(changes)}.",
                    "Change them back to keep that run, or name another folder to start afresh.",
                )
            if settings.template_method not in (None, before.template_method):
                raise FactgapError(
                    f"The run in {self.root} was trained on other tokens than the model's chat template gives.",
                    "Name another folder to start afresh.",
                )
        if not finished:
            checkpoints = [self.root / name for name in CHECKPOINTS]
            models = [checkpoint / name for checkpoint in checkpoints for name in _FILES_OF_A_MODEL]
            self.owned.check(self.metrics_file, self.summary_file, *checkpoints, *models)

    def begin(self) -> None:
        """Make `.resume`, unless the user has files under that name."""
        self.owned.claim(self.resume)
        self.resume.mkdir(exist_ok=True)

    def discard(self, path: Path) -> None:
        """Delete `.resume` or a file in it, if it is a run's."""
        if path.exists():
            self.owned.remove(path)

    @contextmanager
    def claimed(self, settings: RunSettings) -> Iterator[None]:
        """Keep other runs out, and clear what a killed or failed one left half written."""
        self.begin()
        try:
            held = FileLock(self.resume / "lock").acquire(timeout=0)
        except Timeout:
            raise FactgapError(
                f"Another process is training in {self.root}.", "Wait for it to end, or name another folder."
            ) from None
        with held:
            for leftover in list(self.resume.glob(".*.partial")):
                remove(leftover)
            self.prune()
            self.owned.remove_leftovers()
            self.owned.write_json(self.settings_file, settings)
            try:
                yield
            except Halt:  # a half-written state may be what has filled the disk
                self.prune()
                raise

    def held_bytes(self) -> int:
        """What an unfinished run takes on the disk."""
        return sum(file.stat().st_size for file in self.resume.rglob("*") if file.is_file())

    def room_needed(self, shape: Shape, training: Training, precision: str, is_merged: bool = True) -> int:
        """The most that the rest of the run adds to the disk at any moment."""
        disk = disk_bytes(shape, training, precision)
        if not is_merged:
            return disk.peak - disk.kept
        if self.owned.files(self.progress_file) and self.progress().train_accuracy is not None:
            return disk.kept if training.lora else 0  # snapshots of the whole model are linked, not copied
        return disk.peak - self.held_bytes()

    def reserve_failure(self) -> None:
        """Take the room for a failure's note beforehand, since the failure may be that the disk is full."""
        write_text(self.failure_file, " " * _FAILURE_BYTES)

    def note_failure(self, error: FactgapError) -> None:
        note = to_json(Failure(cause=error.cause, remedy=error.remedy)).encode()
        with self.failure_file.open("r+b") as file:
            file.write(note.ljust(_FAILURE_BYTES))

    def failure(self) -> Failure | None:
        try:
            return read_json(self.failure_file, Failure)
        except (OSError, FactgapError):  # it is still blank
            return None

    def progress(self) -> Progress:
        return read_json(self.progress_file, Progress) if self.progress_file.exists() else Progress()

    def commit(self, progress: Progress) -> None:
        """Make this the point to resume from. The state and the snapshots that it names must be whole."""
        write_json(self.progress_file, progress)
        self.prune()

    def prune(self, *spared: Path) -> None:
        """Delete the states and snapshots that resuming does not need."""
        saved = self.progress()
        last = self.state(saved.step) if saved.train_accuracy is None else self.snapshot(len(saved.epochs))
        for path in [*self.resume.glob("step-*"), *self.resume.glob("epoch-*")]:
            if path not in (last, self.snapshot(saved.best_epoch), *spared):
                remove(path)

    def micro_batch_limit(self) -> int | None:
        return read_json(self.micro_batch_file, MicroBatch).size if self.micro_batch_file.exists() else None


def recorded_name(model: str) -> str:
    """A folder such as `models/base` is written `./models/base`, or an export would take it for a Hub model's id."""
    is_relative_folder = Path(model).is_dir() and not Path(model).is_absolute()
    return f"./{Path(model).as_posix()}" if is_relative_folder else model


def _changes(before: Any, after: Any, name: str = "") -> Iterator[str]:
    if before == after:
        return
    if name in ("train", "validation", "guard"):
        yield f"the {name} file's facts have changed"
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes(before.get(key), after.get(key), f"{name}.{key}" if name else key)
    else:
        yield f"{name} was {to_json(before)} and is now {to_json(after)}"
