"""One gap in a sentence, for a study that is still running."""

from factgap.analysis.blocks import points
from factgap.analysis.cell import Cell
from factgap.analysis.gaps import measure_gaps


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
