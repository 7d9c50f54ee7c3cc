"""The harness's logs of a base and a tuned model on one task, group or tag, as rows of `measures`."""

from pathlib import Path

import numpy as np

from factgap.analysis.checks.records import Measure
from factgap.analysis.other_tasks import Measurement, OtherScoring, measurements
from factgap_core.harness_logs import Results, find_logs
from factgap_core.workspace import Scoring


def task_measures(task: str, model: str, base_logs: Path, tuned_logs: Path) -> list[Measure]:
    """Each is named `TASK:METRIC`. A group that has figures of its own is not broken down."""
    base, tuned = (Scoring(arm=arm, seed=None, checkpoint=arm, task=task) for arm in ("base", "tuned"))
    found = list(measurements({base: _read(base_logs), tuned: _read(tuned_logs)}))
    whole = [one for one in found if one.task == task] or found
    return [_row(one, model, base, tuned) for one in whole if {base, tuned} <= one.figures.keys()]


def _read(folder: Path) -> OtherScoring:
    logs = {log.task: log for log in find_logs(folder)}
    return OtherScoring.read(logs, next(iter(logs.values())).results() or Results())


def _row(found: Measurement, model: str, base: Scoring, tuned: Scoring) -> Measure:
    cautions = list(found.marks)
    before, after, n = found.figures[base], found.figures[tuned], found.documents[tuned]
    low = high = up = down = None
    of_base, of_tuned = found.of_scoring(base), found.of_scoring(tuned)
    gap = of_tuned - of_base
    if not gap:
        cautions.append(f"no interval, as {found.unpaired_because or 'fewer than two documents have it'}")
    else:
        before, after = of_base.shared_with(of_tuned).mean(), of_tuned.shared_with(of_base).mean()
        change, differences = gap.difference(), gap.values[gap.present]
        low, high, n = change.low, change.high, change.n
        # A group that weights its tasks equally has rescaled rows, whose differences keep no sign.
        if np.isin(differences, (-1, 0, 1)).all() or found.task != found.asked_as or not found.is_fraction:
            up, down = int((differences > 0).sum()), int((differences < 0).sum())
    unanswered = max(found.unanswered.values())
    if unanswered > 0.1:
        cautions.append(f"no answer could be read from {unanswered:.0%} of one model's replies")
    return Measure(
        name=f"{found.task}:{found.name}",
        model=model,
        n=n,
        base=before,
        tuned=after,
        difference=after - before,
        ci_low=low,
        ci_high=high,
        up=up,
        down=down,
        lower_is_better=found.lower_is_better,
        is_task=True,
        caution="; ".join(cautions) or None,
    )
