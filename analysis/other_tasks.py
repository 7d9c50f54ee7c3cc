"""A study's scores on tasks and groups of the harness that are not factgap's, such as `nq_open` or `mmlu`.

They show what tuning made a model forget, and bear on none of the paper's claims. Nothing is assumed of their documents
or metrics. A metric is paired where lm-eval's own figure can be rebuilt as a mean over documents, and otherwise that
figure is passed on without an interval.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from factgap.analysis.runs import (
    NOT_A_MEAN,
    OUR_FIELDS,
    Metric,
    Run,
    are_fractions,
    clusters_of,
    is_close,
    metric_name,
    read_run,
    why_not_paired,
)
from factgap.analysis.scores import FRACTION, UNBOUNDED, Scores, Values
from factgap.analysis.versions import find_mismatches
from factgap_core.harness_logs import Log, Results
from factgap_core.intervals import Estimate
from factgap_core.protocol import UNTUNED
from factgap_core.workspace import Scoring

OTHER_QUESTIONS = "the models did not see the same questions"


def is_our_task(log: Log, results: Results) -> bool:
    """By its documents, since a task of the user's may have any name."""
    first = next(log.samples(), None)
    has_our_fields = first is None or first.doc.keys() >= OUR_FIELDS | {"label"}
    return has_our_fields and not results.configs.get(log.task, {}).get("dataset_path")


@dataclass(frozen=True)
class OtherScoring:
    """One model on one task, or on the tasks of one group or tag."""

    logs: dict[str, Log]
    runs: dict[str, Run]
    results: Results

    @classmethod
    def read(cls, logs: dict[str, Log], results: Results) -> "OtherScoring":
        return cls(logs, {task: read_run([log], results) for task, log in logs.items()}, results)

    @property
    def names(self) -> list[str]:
        """The groups, and then the tasks."""
        return [*(group for group, members in self.results.group_subtasks.items() if members), *sorted(self.runs)]

    def runs_of(self, name: str, metric: Metric) -> list[Run]:
        """The task's run, or those of the group's tasks that have the metric."""
        runs = (self.runs[leaf] for leaf in self.results.leaves(name) if leaf in self.runs)
        return [run for run in runs if metric in run.values]

    def metrics(self, name: str) -> list[Metric]:
        """A group has only those that lm-eval aggregates for it."""
        if name in self.runs:
            return list(self.runs[name].values)
        logged = dict.fromkeys(metric for run in self.runs.values() for metric in run.values)
        return [m for m in logged if self.results.reported(name, *m) is not None and self.runs_of(name, m)]


@dataclass(frozen=True)
class Measurement:
    """One metric of one task or group, for every model that has it."""

    asked_as: str
    """The name in the study. `task` is that, or a member of it."""
    task: str
    metric: Metric
    name: str
    """The metric's, with its filter if there are several."""
    lower_is_better: bool
    figures: dict[Scoring, float]
    """lm-eval's own."""
    documents: dict[Scoring, int]
    rows: dict[Scoring, Values]
    """A value for each document, whose mean is the figure. Empty if the metric cannot be paired."""
    clusters: NDArray[np.int64]
    is_mean: bool
    """Whether each document's logged value is its score."""
    is_fraction: bool
    unpaired_because: str | None
    unanswered: dict[Scoring, float]
    """The share of replies from which no answer was read."""
    marks: list[str]
    """How the models' runs differ besides the models."""

    def scores(self, arm: str, checkpoint: str) -> Scores:
        rows = {s.seed: row for s, row in self.rows.items() if s.arm == arm and s.checkpoint in (checkpoint, UNTUNED)}
        seeds = sorted({scoring.seed for scoring in self.rows if scoring.seed is not None})
        return self._scores(rows).for_each_seed(seeds)

    def of_scoring(self, scoring: Scoring) -> Scores:
        return self._scores({None: self.rows[scoring]} if scoring in self.rows else {})

    def _scores(self, by_seed: dict[int | None, Values]) -> Scores:
        return Scores(by_seed, self.clusters, FRACTION if self.is_fraction else UNBOUNDED)

    def figure(self, arm: str, checkpoint: str) -> float | None:
        """The mean over seeds."""
        return _over_seeds(self.figures, arm, checkpoint)

    def share_unanswered(self, arm: str, checkpoint: str) -> float:
        return _over_seeds(self.unanswered, arm, checkpoint) or 0

    def level(self, scores: Scores) -> Estimate:
        return scores.level() if self.is_fraction else scores.difference()


def _over_seeds(values: Mapping[Scoring, float], arm: str, checkpoint: str) -> float | None:
    own = [value for s, value in values.items() if s.arm == arm and s.checkpoint in (checkpoint, UNTUNED)]
    return fmean(own) if own else None


def measurements(scorings: Mapping[Scoring, OtherScoring]) -> Iterator[Measurement]:
    found: dict[tuple[str, str], dict[Metric, dict[Scoring, OtherScoring]]] = {}
    for scoring, other in scorings.items():
        for task in sorted(other.names, key=lambda name: name != scoring.task):
            for metric in other.metrics(task):
                found.setdefault((scoring.task, task), {}).setdefault(metric, {})[scoring] = other
    for (asked_as, task), by_metric in found.items():
        for metric, models in by_metric.items():
            yield _measure(asked_as, task, metric, metric_name(metric, by_metric), models)


def _measure(
    asked_as: str, task: str, metric: Metric, name: str, models: Mapping[Scoring, OtherScoring]
) -> Measurement:
    runs = {scoring: other.runs_of(task, metric) for scoring, other in models.items()}
    reported = {scoring: other.results.reported(task, *metric) for scoring, other in models.items()}
    figures = {scoring: figure for scoring, figure in reported.items() if figure is not None}
    first, *rest = runs.values()
    fault = next(filter(None, (why_not_paired(run, metric) for own in runs.values() for run in own)), None)
    is_mean = fault is None
    marks: list[str] = []
    if any([run.targets for run in own] != [run.targets for run in first] for own in rest):
        fault = OTHER_QUESTIONS
    else:
        pairs = (pair for own in rest for pair in zip(first, own, strict=True))
        marks = list(dict.fromkeys(mismatch.mark for pair in pairs for mismatch in find_mismatches(*pair)))

    rows: dict[Scoring, Values] = {}
    is_fraction = False
    if not fault:
        by_task = {
            scoring: [run.row(metric, like) for run, like in zip(own, first, strict=True)]
            for scoring, own in runs.items()
        }
        is_fraction = all(are_fractions(part) for parts in by_task.values() for part in parts)
        rows = _rows_that_give(figures, by_task)
        fault = None if rows else NOT_A_MEAN
    documents = {scoring: sum(len(run.values[metric]) for run in own) for scoring, own in runs.items()}
    direction = (next(iter(models.values())).results.higher_is_better.get(task) or {}).get(metric[0])
    return Measurement(
        asked_as=asked_as,
        task=task,
        metric=metric,
        name=name,
        lower_is_better=direction is False,
        figures={scoring: float(np.nanmean(row)) for scoring, row in rows.items()} | figures,
        documents=documents,
        unanswered={s: sum(run.unanswered[metric[1]] for run in own) / documents[s] for s, own in runs.items()},
        rows=rows,
        clusters=clusters_of(first),
        is_mean=is_mean,
        is_fraction=is_fraction and not fault,
        unpaired_because=fault,
        marks=marks,
    )


def _rows_that_give(figures: Mapping[Scoring, float], by_task: Mapping[Scoring, list[Values]]) -> dict[Scoring, Values]:
    """The results file does not say how a group weights its tasks, so take the way that gives every model's figure."""
    for join in (np.concatenate, _with_equal_tasks):
        rows = {scoring: join(parts) for scoring, parts in by_task.items()}
        if all(is_close(figure, float(np.nanmean(rows[scoring]))) for scoring, figure in figures.items()):
            return rows
    return {}


def _with_equal_tasks(parts: Sequence[Values]) -> Values:
    """Values whose mean is the mean of the tasks' means, and whose spread is that of a weighted mean."""
    mean, sizes = fmean(np.nanmean(part) for part in parts), [np.count_nonzero(~np.isnan(part)) for part in parts]
    return np.concatenate([mean + (part - mean) * fmean(sizes) / size for part, size in zip(parts, sizes, strict=True)])
