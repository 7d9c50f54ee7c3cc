"""How a gap changes: with training, under a prompt, and on other questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.scores import Scores
from factgap_core.intervals import Difference
from factgap_core.protocol import CHECKPOINTS

Place = tuple[str, Condition]
"""A checkpoint and a condition."""


@dataclass(frozen=True)
class Change:
    cause: str
    """What differs between the two places."""
    held: str
    """What does not."""
    places: tuple[Place, Place]
    before: float
    after: float
    change: Difference


def measure_changes(cell: Cell, pair: tuple[str, str]) -> Iterator[Change]:
    for cause, held, places in _contrasts(cell, pair):
        before, after = (cell.gap(pair, *place) for place in places)
        if before and after and (change := _change(before, after)):
            yield Change(cause, held, places, *change)


def _contrasts(cell: Cell, pair: tuple[str, str]) -> Iterator[tuple[str, str, tuple[Place, Place]]]:
    home = Condition(cell.main_set)
    asked = [condition for condition in cell.prompts if condition.test_set == cell.main_set]
    if not cell.stops_at_the_end(pair):
        for condition in asked:
            yield "early stop → convergence", condition.prompt, (("early_stop", condition), ("convergence", condition))
    for condition, checkpoint in product(cell.prompts, CHECKPOINTS):
        plain, held = Condition(condition.test_set), CHECKPOINT_NAMES[checkpoint]
        if condition != plain and (condition.has_long_answers or condition.metric == plain.metric):
            where = held if plain == home else f"{plain.task}, {held}"
            yield f"zero-shot → {condition.prompt}", where, ((checkpoint, plain), (checkpoint, condition))
        elif condition == plain != home and not condition.task.endswith(("_known", "_unknown")):
            yield f"{home.task} → {condition.task}", held, ((checkpoint, home), (checkpoint, condition))


def _change(before: Scores, after: Scores) -> tuple[float, float, Difference] | None:
    """Paired where the questions are mostly the same, and otherwise between two samples with no question in common."""
    shared = before.present & after.present
    if 2 * shared.sum() > min(before.present.sum(), after.present.sum()):
        change = after - before
        if not change:
            return None
        return before.shared_with(after).mean(), after.shared_with(before).mean(), change.difference()
    first, second = before.difference(), after.where(~shared).difference()
    return first.value, second.value, second.minus_independent(first)
