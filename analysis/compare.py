"""A paired comparison of two `lm_eval --log_samples` folders, on any task."""

from os import PathLike
from pathlib import Path

from factgap.analysis.blocks import STAR_NOTE, Table, TableRow, number, starred
from factgap.analysis.runs import Metric, Run, check_same_questions, logs_by_task, metric_name, read_run, why_not_paired
from factgap.analysis.versions import Mismatch, find_mismatches
from factgap_core.errors import FactgapError
from factgap_core.intervals import Difference
from factgap_core.progress import log
from factgap_core.storage import Record


class Comparison(Record):
    task: str
    metric: str
    """With its filter, as `exact_match,strict-match`, if the task has several."""
    n: int
    a: float
    b: float
    difference: float
    """a − b."""
    ci_low: float
    ci_high: float
    warnings: tuple[str, ...] = ()
    """Why the difference may not be the models': the runs had other prompts, say, or other versions of the task."""


def compare(a: str | PathLike[str], b: str | PathLike[str]) -> list[Comparison]:
    """One row for each task that both folders hold and each metric that is a mean over its documents.

    Raises `FactgapError` if the two runs of a task did not see the same questions. What is left out is logged,
    and so is each row's `warnings`.
    """
    return [row for row, _, _ in _compare(Path(a), Path(b))]


def comparison_table(a: Path, b: Path) -> Table:
    compared = _compare(a, b)
    entries = starred([difference for _, difference, _ in compared], scale=1, digits=4)
    rows: list[TableRow] = [
        [row.task, row.metric, f"{row.n:,}", number(row.a, 4), number(row.b, 4), entry]
        for (row, _, _), entry in zip(compared, entries, strict=True)
    ]
    marks = ["; ".join(mismatch.mark for mismatch in mismatches) for _, _, mismatches in compared]
    header = ["Task", "Metric", "n", "A", "B", "A − B"]
    return Table("compare", f"A: {a}   B: {b}", header, rows, 2, STAR_NOTE, marks=marks)


def _compare(a: Path, b: Path) -> list[tuple[Comparison, Difference, list[Mismatch]]]:
    ours, theirs = logs_by_task(a), logs_by_task(b)
    if not ours.keys() & theirs.keys():
        raise FactgapError(
            f"The two runs share no task: {a} has {', '.join(ours)}, and {b} has {', '.join(theirs)}.",
            "Run lm_eval with the same --tasks for both.",
        )
    if alone := sorted(ours.keys() ^ theirs.keys()):
        log.warning("Left out, as only one run has them: %s.", ", ".join(alone))
    rows = []
    for task in sorted(ours.keys() & theirs.keys()):
        first, second = (read_run(logs[task]) for logs in (ours, theirs))
        check_same_questions(task, first, second)
        mismatches = list(find_mismatches(first, second))
        warnings = tuple(mismatch.warning for mismatch in mismatches)
        for warning in warnings:
            log.warning("%s", warning)
        metrics = list(first.values | second.values)
        for metric in metrics:
            name = metric_name(metric, metrics)
            if fault := why_not_paired(first, metric) or why_not_paired(second, metric):
                log.warning("Left out %s of %s: %s.", name, task, fault)
            elif paired := _row(name, first, second, metric, warnings):
                rows.append((*paired, mismatches))
            else:
                log.warning("Left out %s of %s: fewer than two documents have it in both runs.", name, task)
    if not rows:
        raise FactgapError("No metric of these runs can be compared.", "Use a task with a mean over documents.")
    return rows


def _row(name: str, a: Run, b: Run, metric: Metric, warnings: tuple[str, ...]) -> tuple[Comparison, Difference] | None:
    ours, theirs = a.scores(metric, like=a), b.scores(metric, like=a)
    if not (gap := ours - theirs):
        return None
    difference = gap.difference()
    row = Comparison(
        task=a.task,
        metric=name,
        n=difference.n,
        a=ours.shared_with(theirs).mean(),
        b=theirs.shared_with(ours).mean(),
        difference=difference.value,
        ci_low=difference.low,
        ci_high=difference.high,
        warnings=warnings,
    )
    return row, difference
