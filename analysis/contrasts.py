"""The parts from which a claim's tests are built: two arms' scores side by side, and evidence made from those.

Every test goes through `evidence`, which looks at all the answers behind it for a reason that it can decide nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from factgap.analysis.balance import BALANCED
from factgap.analysis.cautions import is_mostly_wording
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.scores import Scores
from factgap.analysis.verdicts import FLOOR, NO_GAP, Basis, Evidence, find_obstacle
from factgap_core.intervals import Difference

Quantity = Callable[[str | None], Scores]
"""A per-question quantity under the metric that is named, or with None under the deciding one."""


@dataclass(frozen=True)
class Contrast:
    """Two arms at one checkpoint, each with the condition under which it is asked. Either may be unscored."""

    cell: Cell
    checkpoint: str
    sides: tuple[tuple[str, Condition], tuple[str, Condition]]

    @classmethod
    def of(cls, cell: Cell, checkpoint: str, condition: Condition, pair: tuple[str, str] | None = None) -> "Contrast":
        """The Known and the Unknown arm, unless others are named."""
        a, b = pair or cell.known_and_unknown or ("", "")
        return cls(cell, checkpoint, ((a, condition), (b, condition)))

    def scores(self, metric: str | None = None) -> list[Scores]:
        return [self.cell.scores(arm, self.checkpoint, condition, metric) for arm, condition in self.sides]

    def gap(self, metric: str | None = None) -> Scores:
        a, b = self.scores(metric)
        return a - b

    def level(self, metric: str | None = None) -> Scores:
        """The mean of the two arms."""
        return Scores.average(self.scores(metric))

    @property
    def estimate(self) -> Difference:
        return self.gap().difference_over_seeds()

    @property
    def by_exact_match(self) -> bool:
        return all(self.cell.metric(condition) == "exact_match" for _, condition in self.sides)

    def bases(self) -> Iterator[Basis]:
        for (arm, condition), unparsed in zip(self.sides, self.scores("unparsed"), strict=True):
            versions = self.cell.task_versions([arm], self.checkpoint, condition)
            yield Basis(condition.task, versions, unparsed.mean() if unparsed else 0)


def floor_or_no_gap(*measured: Contrast, gap_before: Contrast | None = None) -> str | None:
    """Arms at the floor show nothing, and a gap that was never there can neither narrow nor vanish."""
    if any(contrast.cell.at_floor(*contrast.scores()) for contrast in measured):
        return FLOOR
    if gap_before and not (gap_before.gap() and gap_before.estimate.low > 0):
        return NO_GAP
    return None


def evidence(
    where: str,
    measure: Quantity,
    rests_on: Sequence[Contrast],
    in_scores: str | None,
    *,
    reverses: bool = False,
    remark: str = "",
) -> Iterator[Evidence]:
    """One test, or none if its scorings are missing. It belongs to the cell of the first contrast that it rests on."""
    scores, cell = measure(None), rests_on[0].cell
    if not scores:
        return
    checked: list[Quantity] = [contrast.gap for contrast in rests_on if contrast.by_exact_match]
    if len(checked) == len(rests_on):  # a change may be all wording, where neither of its two gaps is
        checked.append(measure)
    wording = any(is_mostly_wording(quantity(None), quantity("contains")) for quantity in checked)
    obstacle = find_obstacle([basis for contrast in rests_on for basis in contrast.bases()], wording, in_scores)
    estimate, seeds = scores.difference_over_seeds(), len(scores.by_seed)
    balanced = weighted.difference_over_seeds() if (weighted := measure(BALANCED)) else None
    yield Evidence(cell.name, where, estimate, cell.design.margin, seeds, obstacle, remark, reverses, balanced)


def difference(first: Quantity, second: Quantity) -> Quantity:
    return lambda metric: first(metric) - second(metric)
