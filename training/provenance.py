"""What can be found out about a checkpoint from the files around it, and from lm-eval's results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.training.folder import RunFolder, RunSettings
from factgap.training.private import is_published
from factgap_core.errors import FactgapError
from factgap_core.harness_logs import find_results, read_results
from factgap_core.protocol import CHECKPOINTS, Prompting
from factgap_core.storage import read_json
from factgap_core.workspace import Split, TrainingSummary, Workspace


@dataclass(frozen=True)
class Score:
    task: str
    metric: str
    """As lm-eval writes it: the metric's name, a comma, and the filter's."""
    value: float
    variant: str
    """Which demonstrations the prompts held, if any."""
    partial: bool
    """Whether `--limit` or `--samples` left some of the task's questions out."""
    in_group: bool

    @property
    def title(self) -> str:
        notes = ", ".join(filter(None, (self.variant, "some questions only" if self.partial else "")))
        return f"{self.task} ({notes})" if notes else self.task


@dataclass(frozen=True)
class Provenance:
    """Whatever is not known is None: the checkpoint may have been moved, or may not be one of ours."""

    checkpoint: str | None
    arm: str | None
    settings: RunSettings | None
    summary: TrainingSummary | None
    split: Split | None
    scores: list[Score]

    @classmethod
    def of(cls, checkpoint: Path, results: Sequence[Path] = ()) -> "Provenance":
        checkpoint = checkpoint.resolve()
        run, carried = RunFolder(checkpoint.parent), Workspace.carried_by(checkpoint)
        ours = checkpoint.name in CHECKPOINTS and run.summary_file.is_file()
        settings = read_json(run.settings_file, RunSettings) if ours else None
        arm = None
        scores: list[Score] = []
        study = Workspace(run.root.parent.parent.parent)
        if (
            settings
            and study.design_file.is_file()
            and study.run_folder(run.root.parent.name, settings.seed) == run.root
        ):
            arm, design = run.root.parent.name, study.design()
            for scoring in design.scorings:
                mine = (scoring.arm, scoring.seed, scoring.checkpoint) == (arm, settings.seed, checkpoint.name)
                if mine and scoring not in design.pending:
                    shown = (
                        f"{scoring.demo_source} demonstrations, set {scoring.demo_set}" if scoring.demo_source else ""
                    )
                    for file in find_results(study.score_folder(scoring)):
                        scores += _read_scores(file, shown)
        for path in results:
            files = [path] if path.is_file() else find_results(path)
            if not files:
                raise FactgapError(f"{path} holds no results_*.json.", "Name the --output_path of an lm_eval run.")
            scores += [score for file in files for score in _read_scores(file)]
        newest = {(score.task, score.metric, score.variant): score for score in scores}
        return cls(
            checkpoint=checkpoint.name if ours else None,
            arm=arm,
            settings=settings,
            summary=read_json(run.summary_file, TrainingSummary) if ours else None,
            split=carried.split() if carried else None,
            scores=list(newest.values()),
        )

    @property
    def base_model(self) -> str | None:
        if self.settings:
            return self.settings.model
        return self.split.reference_model if self.split else None

    @property
    def public_data(self) -> str | None:
        """The data set's name, unless the facts came from a file of the user's."""
        return self.split.data if self.split and is_published(self.split) else None

    @property
    def prompting(self) -> Prompting | None:
        known = self.settings or self.split
        return known.prompting if known else None


def _read_scores(file: Path, variant: str = "") -> Iterator[Score]:
    results = read_results(file)
    members = {task for tasks in results.group_subtasks.values() for task in tasks}
    for task, metric, value in results.figures():
        shots = f"{results.shots[task]}-shot" if results.shots.get(task) else ""
        yield Score(task, metric, value, variant or shots, results.is_partial, task in members)
