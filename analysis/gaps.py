"""The rows of `report.json`: every gap that a study's comparisons ask for, and the figures that cannot be paired."""

from collections.abc import Iterator
from itertools import product

from factgap.analysis.balance import BALANCED
from factgap.analysis.blocks import points
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.scores import Scores
from factgap_core.protocol import CHECKPOINTS, UNTUNED, Checkpoint, DemoSource
from factgap_core.storage import Record


class Gap(Record):
    model: str
    data: str
    seed: int | None
    """Null for the mean of several."""
    task: str
    metric: str
    demo_source: DemoSource | None
    demo_set: int | None
    checkpoint: Checkpoint
    arm_a: str
    arm_b: str
    n: int
    """The questions that have this metric in both arms. `a` and `b` are means over these."""
    a: float
    b: float
    gap: float
    ci_low: float
    ci_high: float
    balanced_gap: float | None = None
    """With the answers balanced. Null but for the deciding metric of factgap's own tasks, and for biographies."""
    balanced_ci_low: float | None = None
    balanced_ci_high: float | None = None


class Unpaired(Record):
    """lm-eval's figure for one model, on a metric that has no paired interval."""

    model: str
    data: str
    task: str
    metric: str
    arm: str
    seed: int | None
    checkpoint: str
    value: float
    reason: str


def measure_gaps(cell: Cell) -> Iterator[Gap]:
    for pair, condition, checkpoint in product(cell.design.comparisons, cell.conditions, CHECKPOINTS):
        logged = {m: None for s in cell.scorings(pair[0], checkpoint, condition) for m in cell.answers[s].metrics}
        for metric in sorted(logged, key=lambda metric: metric != condition.metric):
            scores = [cell.scores(arm, checkpoint, condition, metric) for arm in pair]
            balanced = cell.gap(pair, checkpoint, condition, BALANCED) if metric == condition.metric else None
            for row in _rows(cell, pair, checkpoint, condition, metric, scores):
                yield _with_balanced(row, balanced) if balanced else row
    yield from dict.fromkeys(_on_other_tasks(cell))  # a task may be named both alone and in a group


def _with_balanced(row: Gap, gaps: Scores) -> Gap:
    gap = (gaps if row.seed is None else gaps.seed(row.seed)).difference()
    return row.model_copy(update={"balanced_gap": gap.value, "balanced_ci_low": gap.low, "balanced_ci_high": gap.high})


def _on_other_tasks(cell: Cell) -> Iterator[Gap]:
    """Forgetting is what these tasks are for, so each arm is also set against the untuned model."""
    pairs = list(cell.design.comparisons)
    pairs += [(arm, UNTUNED) for arm in cell.design.arms if (arm, UNTUNED) not in pairs and (UNTUNED, arm) not in pairs]
    for pair, measured, checkpoint in product(pairs, cell.measurements, CHECKPOINTS):
        scores = [measured.scores(arm, checkpoint) for arm in pair]
        yield from _rows(cell, pair, checkpoint, Condition(measured.task), measured.name, scores)


def _rows(
    cell: Cell, pair: tuple[str, str], checkpoint: Checkpoint, condition: Condition, metric: str, scores: list[Scores]
) -> Iterator[Gap]:
    """One for each seed that both arms have, and one for the mean of several."""
    a, b = scores
    by_seed = {seed: (a.seed(seed), b.seed(seed)) for seed in (a - b).by_seed}
    if len(by_seed) > 1:
        by_seed[None] = a, b
    for seed, (first, second) in by_seed.items():
        if not first - second:
            continue
        gap = (first - second).difference()
        yield Gap(
            model=cell.design.model,
            data=cell.design.data,
            seed=seed,
            task=condition.task,
            metric=metric,
            demo_source=condition.demo_source,
            demo_set=condition.demo_set,
            checkpoint=checkpoint,
            arm_a=pair[0],
            arm_b=pair[1],
            n=gap.n,
            a=first.shared_with(second).mean(),
            b=second.shared_with(first).mean(),
            gap=gap.value,
            ci_low=gap.low,
            ci_high=gap.high,
        )


def unpaired_figures(cell: Cell) -> Iterator[Unpaired]:
    for measured in cell.measurements:
        if measured.unpaired_because is None:
            continue
        for scoring, value in measured.figures.items():
            yield Unpaired(
                model=cell.design.model,
                data=cell.design.data,
                task=measured.task,
                metric=measured.name,
                arm=scoring.arm,
                seed=scoring.seed,
                checkpoint=scoring.checkpoint,
                value=value,
                reason=measured.unpaired_because,
            )


def first_gap(cell: Cell, zero_shot_task: str) -> str:
    """Of the first pair of arms at convergence, by the deciding metric, and over the seeds if there are several."""
    gaps = [gap for gap in measure_gaps(cell) if (gap.task, gap.checkpoint) == (zero_shot_task, "convergence")]
    if not gaps:
        return "Training is done. The other scorings follow."
    gap = next((gap for gap in gaps if gap.seed is None), gaps[0])
    return (
        f"Zero-shot, the arm {gap.arm_a} gets {points(gap.a)}% of {gap.n:,} held-out questions right, and the arm "
        f"{gap.arm_b} {points(gap.b)}%. That is a gap of {points(gap.gap)} points (95% interval: {points(gap.ci_low)} "
        f"to {points(gap.ci_high)}). The other scorings follow."
    )
