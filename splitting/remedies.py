"""What becomes of Unknown rows before training: they are dropped, or they answer "I don't know".

A study's arms and the better file of `factgap split` are both made here, so that the remedy which a study measures is
the one which a user gets. A row is anything that holds facts: a conversation in a file, or a single fact of an arm.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Generic, TypeVar

from factgap_core.facts import ABSTENTION, Fact, Finding, Label
from factgap_core.storage import digest
from factgap_core.storage.spilling import Shelf, Spool, in_order

R = TypeVar("R")
_WORST_FIRST: tuple[Label, ...] = ("unknown", "known", "skipped")


def row_label(facts: Iterable[Fact], findings: Mapping[str, Finding]) -> Label:
    """The worst among its turns. A skipped turn, such as a greeting, says nothing for or against those beside it."""
    return min((findings[fact.id].label for fact in facts), key=_WORST_FIRST.index)


@dataclass(frozen=True)
class Remedied(Generic[R]):
    """What to train on."""

    rows: Sequence[R]
    """In the order given."""
    answers: Mapping[str, str]
    """What some turns are to say instead, by their facts' ids."""
    dropped: int
    abstaining: int
    unknown_kept: int


def remedy_unknown(
    rows: Sequence[R],
    facts_of: Callable[[R], Sequence[Fact]],
    findings: Mapping[str, Finding],
    *,
    abstain: bool,
    cap: float = 0.0,
) -> Remedied[R]:
    """Unknown rows may make up `cap` of the labelled rows that stay. The others go, or with `abstain` decline."""
    labels = Spool(row_label(facts_of(row), findings) for row in rows)
    counts = Counter(labels)
    kept = min(counts["unknown"], _room_for_unknown(counts["known"], counts["unknown"], cap, abstain))
    over = counts["unknown"] - kept

    def lot(place: int, row: R) -> tuple[str, int]:
        """Random, whatever the rows' order."""
        return digest("cap", facts_of(row)[-1].id), place

    def labelled() -> Iterator[tuple[int, tuple[R, Label]]]:
        return enumerate(zip(rows, labels, strict=True))

    lots = (lot(place, row) for place, (row, label) in labelled() if label == "unknown")
    last_kept = next(islice(in_order(lots, key=tuple), kept - 1, None)) if kept else None
    marked = (
        (row, label == "unknown" and (last_kept is None or lot(place, row) > last_kept))
        for place, (row, label) in labelled()
    )
    if not abstain:
        staying = Spool(row for row, is_over_the_cap in marked if not is_over_the_cap)
        return Remedied(staying, {}, dropped=over, abstaining=0, unknown_kept=kept)
    facts = (fact for row, is_over_the_cap in marked if is_over_the_cap for fact in facts_of(row))
    answers = Shelf((fact.id, ABSTENTION) for fact in facts if findings[fact.id].label == "unknown")
    return Remedied(rows, answers, dropped=0, abstaining=over, unknown_kept=kept)


def _room_for_unknown(known: int, unknown: int, cap: float, abstain: bool) -> int:
    share = Fraction(str(cap))  # exact, since in floats 0.29 of 100 rows is 28
    if abstain or share == 1:  # every row stays
        return int(share * (known + unknown))
    return int(share * known / (1 - share))
