"""What the page says under its answer: what prompts do to the gap, how sure it is, and what to do next."""

from collections.abc import Iterator

from factgap.analysis import cautions
from factgap.analysis.blocks import points
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.obstacles import narrows_by_reversing
from factgap.analysis.scores import Scores

_ENOUGH_SEEDS = 3


def under_prompts(cell: Cell) -> str:
    """What each prompt does to the gap at convergence."""
    pair, plain, sentences = cell.main_pair, _zero_shot_gap(cell), []
    if not (pair and plain):
        return ""
    for condition in cell.prompts:
        a, b = (cell.scores(arm, "convergence", condition) for arm in pair)
        if condition.test_set != cell.main_set or condition.is_zero_shot or not a - b - plain:
            continue
        if cell.at_floor(a, b):
            sentences.append(f"With {condition.prompt} prompts both arms score too little for a gap to be measured.")
            continue
        change, gap = (a - b - plain).difference(), (a - b).difference()
        moved = "smaller than" if change.high < 0 else "larger than" if change.low > 0 else "much as"
        verdict = f"{moved} without them" + ", as far as these questions can tell" * (moved == "much as")
        if change.high < 0 < plain.mean() and narrows_by_reversing(plain.difference(), gap):
            verdict = "it is reversed"
        size = f"{points(gap.value)} points ({points(gap.low)} to {points(gap.high)})"
        marks = "; ".join(cautions.about_answers(cell, pair, condition, "convergence"))
        sentences.append(f"With {condition.prompt} prompts the gap is {size}: {verdict}{f' ({marks})' * bool(marks)}.")
    return " ".join(sentences)


def how_sure(cell: Cell) -> str:
    if not (gap := _zero_shot_gap(cell)):
        return ""
    questions, seeds = gap.difference().n, len(gap.by_seed)
    if seeds > 1:
        wider = gap.difference_over_seeds()
        return (
            f"The interval allows for the choice of {questions:,} test questions. Allowing for the luck of training "
            f"too, over {seeds} seeds, it is {points(max(wider.low, -1))} to {points(min(wider.high, 1))}."
        )
    return (
        f"The interval allows for the choice of {questions:,} test questions, and for nothing else. Each model was "
        "trained once, with one seed, and another run could move the gap."
    )


def next_steps(cell: Cell) -> Iterator[str]:
    if not (gap := _zero_shot_gap(cell)):
        return
    if len(gap.by_seed) < _ENOUGH_SEEDS:
        yield "To see how much is the luck of training, run the study again with --set 'seeds=[0, 1, 2]'."
    difference = gap.difference()
    if difference.low <= 0 <= difference.high:
        yield "To tell a gap of this size from none, ask more questions. “How sure it is”, below, says how many."
    elif difference.low > 0 and cell.main_pair == cell.known_and_unknown:
        yield "For a file of your own, factgap split finds the Unknown rows, and factgap teach lessens their harm."


def _zero_shot_gap(cell: Cell) -> Scores | None:
    pair = cell.main_pair
    return cell.gap(pair, "convergence", Condition(cell.main_set)) if pair else None
