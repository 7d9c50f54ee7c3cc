"""The folder through which the stages meet: where each file lies, and the records in it (docs/workspace.md)."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding
from factgap_core.families import FAMILIES, Family, Traits
from factgap_core.protocol import Arm, DataOptions, DemoSource, Labelling, Level, Pool, Probe, Prompting, Sizes
from factgap_core.storage import Record, read_json, read_jsonl, write_json, write_jsonl
from factgap_core.storage.ownership import RECORD_FOLDER, Owned

_LOCK = "workspace.lock"
FORMAT = 2
"""`migrate.py` brings a folder up to it."""
_NAMES = {
    *("study", "design", "stages", "report", "report-files"),
    *("split", "pools", "labels", "journal", "demonstrations", "analyses", "rephrasings", "similarity", "embeddings"),
    *("arms", "checkpoints", "scores"),
    *("known", "unknown", "skipped", "better", "as_is", "cost", "summary"),  # of `factgap split`
}
"""What a workspace may write, without the suffixes."""


class Split(Record):
    """`split.json`: whose knowledge the labels describe, and how the questions are put."""

    reference_model: str
    data: str
    """A data set's name, or a file's."""
    family: Family
    """The prefix of the tasks that read these pools."""
    prompting: Prompting
    probe: Probe
    precision: str
    sizes: Sizes = Sizes()
    data_options: DataOptions = DataOptions()
    factscore: dict[str, Any] | None = None
    """For biographies and a file's long answers, the settings of FActScore."""
    labelling: Labelling | None = Field(None, exclude_if=not_)
    """For a user's file."""
    shots_from_asked: int | None = Field(None, exclude_if=not_)
    """For a file that was only split, every turn of which is asked. A question is shown this many demonstrations: the
    last of its list that do not give its answer away."""
    credit: str | None = None
    """Who made the data set."""
    caveat: str | None = None
    """To be shown beside every result, such as that the data set is a stand-in."""
    departures: tuple[str, ...] = Field((), exclude_if=not_)
    """What the server that was probed could not do as the protocol asks."""
    template_method: int | None = Field(None, exclude_if=not_)
    """`TEMPLATE_METHOD`, if the questions go through a chat template."""
    weights: tuple[str, ...] = Field((), exclude_if=not_)
    """What tells the reference model from any other of its name: its commit, its files' dates, or a server's mark."""

    @property
    def traits(self) -> Traits:
        return FAMILIES[self.family]

    @property
    def per_relation(self) -> bool:
        """Whether prompts and arms go by relation. MMLU has one list, and one balance, for all of its subjects."""
        return self.traits.per_relation


class DemonstrationList(Record):
    """One row of `demonstrations.jsonl`."""

    source: DemoSource
    set: int
    """From 1."""
    relation: str | None
    """The questions that it is for. Null is the mixed list, for all others."""
    facts: tuple[Fact, ...]


class Written(Record):
    """Digests that show whether a row has been edited since, and whether its writer has other weights now."""

    text: str
    weights: str


class Analysis(Record):
    """One row of `analyses.jsonl`, which users may edit."""

    id: str
    question: str
    answer: str
    analysis: str
    writer: str
    stand_in: bool = False
    """The writer's text failed its check, and this is a template's."""
    written: Written | None = Field(None, exclude_if=not_)


class Rephrasing(Record):
    """One row of `rephrasings.jsonl`, which users may edit."""

    id: str
    level: Level
    question: str
    writer: str
    stand_in: bool = False
    """The writer's text failed its check, and this is the shipped template's."""
    written: Written | None = Field(None, exclude_if=not_)


class Similarity(Record):
    """One row of `similarity.jsonl`: how near a test set's questions lie to those of training."""

    task: str
    embedder: str
    n: int
    mean_pairwise_cosine: float
    """Theorem 4.2's definition."""
    cosine_of_means: float


class Epoch(Record):
    """One row of a training run's `metrics.jsonl`."""

    epoch: int
    """From 1."""
    step: int
    loss: float
    """The mean over the epoch's answer tokens."""
    learning_rate: float
    validation_exact_match: float | None = None
    validation_loss: float | None = None
    validation_learned: float | None = Field(None, exclude_if=lambda value: value is None)
    """The share of answers whose tokens are the likeliest. A long one may miss one in twenty."""
    drift: float | None = Field(None, exclude_if=lambda value: value is None)
    """In nats a token, on the guard's prompts that are held back. It is not measured while it would decide nothing."""
    guard_weight: float | None = Field(None, exclude_if=lambda value: value is None)
    seconds: float


class TrainingSummary(Record):
    """A training run's `summary.json`, written last."""

    examples: int
    too_long: int
    """Examples left out for being over the length limit."""
    epochs: int
    steps: int
    early_stop_epoch: int
    train_accuracy: float
    """The share of training examples whose every answer token is the likeliest, at the end."""
    converged: bool


class Scoring(Record):
    """One checkpoint on one task. For the model before tuning, `arm` and `checkpoint` are both `untuned`."""

    arm: str
    seed: int | None
    checkpoint: str
    task: str
    """The name in lm-eval of one of our tasks, or of any other task, group or tag."""
    demo_source: DemoSource | None = None
    demo_set: int | None = None


class Design(Record):
    """`design.json`: what the study of this model and data set is to score and compare."""

    model: str
    data: str
    protocol: Literal["disjoint", "paper"] = "disjoint"
    """With `paper`, the early stop and the best demonstration set are chosen on the test questions."""
    pool: Pool = "test"
    arms: dict[str, Arm]
    comparisons: tuple[tuple[str, str], ...]
    """Pairs of arms, either of which may be `untuned`. A gap is the first minus the second."""
    margin: float = 0.02
    """A gap has vanished if its whole interval lies within this of zero."""
    scorings: tuple[Scoring, ...]
    pending: tuple[Scoring, ...] = ()
    """Scorings that are missing or may be stale. A report leaves them out, and names them."""


class Served(Record):
    """The model that a server had when a stage finished."""

    url: str
    mark: str


class Entry(Record):
    """`stages/<name>.json`."""

    inputs: dict[str, Any]
    finished: bool
    weights: dict[str, tuple[str, ...]] = Field({}, exclude_if=not_)
    """For each of the stage's models, what `weights_of` gave."""
    served: dict[str, Served] = Field({}, exclude_if=not_)
    excused: dict[str, str] = Field({}, exclude_if=not_)
    """Inputs that the stage is not held to, each with what a run says of that, if anything."""


class _Marker(Record, extra="ignore"):
    format: int


@dataclass(frozen=True)
class Workspace:
    """The files of one model and one data set. A grid is a folder of these."""

    root: Path

    @classmethod
    def open(cls, root: Path) -> "Workspace":
        opened = cls(root)
        if not opened.marker_file.is_file():
            inner = [str(workspace.root) for workspace in cls.within(root)]
            remedy = f"Name one of: {', '.join(inner)}." if inner else "`factgap run` and `factgap split` make one."
            raise FactgapError(f"{root} is not a factgap workspace.", remedy)
        if opened.format > FORMAT:
            raise FactgapError(
                f"{root} has format {opened.format}, and this factgap reads up to {FORMAT}.",
                "Upgrade factgap, or name another folder.",
            )
        return opened

    @classmethod
    def create(cls, root: Path) -> "Workspace":
        if not (root / "workspace.json").exists():
            if taken := sorted(
                path.name for path in root.glob("*") if path.name.partition(".")[0] in _NAMES and path.suffix != ".yaml"
            ):
                raise FactgapError(
                    f"{root} is not a factgap workspace, and has {', '.join(taken)}, which one might overwrite.",
                    "Choose a new or empty folder for --out.",
                )
            Owned(root).begin()
            cls(root).write_marker()
        return cls.open(root)

    @classmethod
    def within(cls, folder: Path) -> list["Workspace"]:
        """The folder itself, or the cells of the grid in it."""
        markers = [*folder.glob("workspace.json")] or sorted(folder.glob("*/*/workspace.json"))
        return [cls.open(marker.parent) for marker in markers]

    @classmethod
    def carried_by(cls, checkpoint: Path) -> "Workspace | None":
        return cls.open(checkpoint / "factgap") if (checkpoint / "factgap" / "workspace.json").is_file() else None

    @property
    def format(self) -> int:
        return read_json(self.marker_file, _Marker).format

    def write_marker(self) -> None:
        write_json(self.marker_file, _Marker(format=FORMAT))

    def check_unlocked(self) -> None:
        """Before slow checks: fail as `locked` would now. It makes no folder."""
        if (self.root / RECORD_FOLDER / _LOCK).exists():
            with self._lock():
                pass

    @property
    def is_locked(self) -> bool:
        try:
            self.check_unlocked()
        except FactgapError:
            return True
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock if this process dies."""
        self.owned.begin()
        with self._lock():
            self.owned.remove_leftovers()
            yield

    def _lock(self) -> AbstractContextManager[object]:
        try:
            return FileLock(self.root / RECORD_FOLDER / _LOCK).acquire(timeout=0)
        except Timeout:
            raise FactgapError(
                f"Another factgap is working in {self.root}.", "Wait for it to end, or choose another --out."
            ) from None

    @property
    def owned(self) -> Owned:
        """Writes and deletes the files below. A training run's folder has a record of its own."""
        return Owned(self.root)

    @property
    def marker_file(self) -> Path:
        return self.root / "workspace.json"

    @property
    def study_file(self) -> Path:
        """The study with every default filled in."""
        return self.root / "study.json"

    @property
    def design_file(self) -> Path:
        return self.root / "design.json"

    @property
    def split_file(self) -> Path:
        return self.root / "split.json"

    @property
    def labels_file(self) -> Path:
        return self.root / "labels.jsonl"

    @property
    def demonstrations_file(self) -> Path:
        return self.root / "demonstrations.jsonl"

    @property
    def analyses_file(self) -> Path:
        return self.root / "analyses.jsonl"

    @property
    def rephrasings_file(self) -> Path:
        return self.root / "rephrasings.jsonl"

    @property
    def similarity_file(self) -> Path:
        return self.root / "similarity.jsonl"

    @property
    def journal_folder(self) -> Path:
        """Findings kept for reuse. Deleting it costs only time."""
        return self.root / "journal"

    def entry_file(self, stage: str) -> Path:
        return self.root / "stages" / f"{stage}.json"

    def pool_file(self, pool: str) -> Path:
        return self.root / "pools" / f"{pool}.jsonl"

    def arm_file(self, arm: str) -> Path:
        return self.root / "arms" / f"{arm}.jsonl"

    def guard_file(self, arm: str) -> Path:
        return self.arm_file(arm).with_suffix(".guard.jsonl")

    def validation_file(self, arm: str) -> Path:
        """The questions that choose the arm's early stop."""
        return self.root / "arms" / f"{arm}.validation.jsonl"

    def run_folder(self, arm: str, seed: int) -> Path:
        """Holds `early_stop`, `convergence`, `settings.json`, `metrics.jsonl` and `summary.json`."""
        return self.root / "checkpoints" / arm / f"seed-{seed}"

    def score_folder(self, scoring: Scoring) -> Path:
        """Holds lm-eval's `results_*.json` and `samples_*.jsonl`."""
        model = scoring.arm if scoring.seed is None else f"{scoring.arm}/seed-{scoring.seed}/{scoring.checkpoint}"
        shown = f"-{scoring.demo_source}-{scoring.demo_set}" if scoring.demo_source else ""
        return self.root / "scores" / model / f"{scoring.task}{shown}"

    def design(self) -> Design:
        return read_json(self.made(self.design_file), Design)

    def split(self) -> Split:
        return read_json(self.made(self.split_file), Split)

    def pool(self, pool: str) -> list[Fact]:
        return read_jsonl(self.made(self.pool_file(pool)), Fact)

    def arm(self, arm: str) -> list[Fact]:
        return read_jsonl(self.made(self.arm_file(arm)), Fact)

    def findings(self) -> dict[str, Finding]:
        return {finding.id: finding for finding in read_jsonl(self.made(self.labels_file), Finding)}

    def demonstrations(self) -> list[DemonstrationList]:
        return read_jsonl(self.made(self.demonstrations_file), DemonstrationList)

    def analyses(self) -> dict[str, Analysis]:
        rows = read_jsonl(self.analyses_file, Analysis) if self.analyses_file.exists() else []
        return {row.id: row for row in rows}

    def rephrasings(self) -> list[Rephrasing]:
        return read_jsonl(self.rephrasings_file, Rephrasing) if self.rephrasings_file.exists() else []

    def carry_to(self, checkpoint: Path) -> None:
        """Put what the tasks need for the test pool into a checkpoint that is being written."""
        self.write_carried(checkpoint / "factgap")

    def write_carried(self, folder: Path) -> None:
        """Write the small workspace with which a checkpoint can be scored anywhere."""
        test, findings, carried = self.pool("test"), self.findings(), Workspace(folder)
        carried.write_marker()
        write_jsonl(carried.labels_file, (findings[fact.id] for fact in test if fact.id in findings))
        pools = [self.pool_file(pool) for pool in ("test", "perturbed_test")]
        for file in (self.split_file, self.demonstrations_file, self.analyses_file, self.rephrasings_file, *pools):
            if file.exists():
                copy = folder / file.relative_to(self.root)
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(file.read_bytes())

    def made(self, file: Path) -> Path:
        """One of the files above, which an earlier stage must have written."""
        if not file.exists():
            remedy = "Run its study to the end with `factgap run`, or name another workspace."
            if file == self.split_file and (self.root / "summary.json").exists():
                remedy = "Run the same `factgap split` into it again. That writes it, from the findings kept there."
            raise FactgapError(f"{self.root} has no {file.relative_to(self.root)}.", remedy)
        return file
