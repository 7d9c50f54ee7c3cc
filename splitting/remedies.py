"""What becomes of Unknown rows before training: they are dropped, or they answer "I don't know".

A study's arms and the better file of `factgap split` are both made here, so that the remedy which a study measures is
the one which a user gets. A row is anything that holds facts: a conversation in a file, or a single fact of an arm.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Generic, TypeVar

from factgap_core.facts import ABSTENTION, Fact, Finding, Label
from factgap_core.storage import digest

R = TypeVar("R")
_WORST_FIRST: tuple[Label, ...] = ("unknown", "known", "skipped")


def row_label(facts: Iterable[Fact], findings: Mapping[str, Finding]) -> Label:
    """The worst among its turns. A skipped turn, such as a greeting, says nothing for or against those beside it."""
    return min((findings[fact.id].label for fact in facts), key=_WORST_FIRST.index)


@dataclass(frozen=True)
class Remedied(Generic[R]):
    """What to train on."""

    rows: list[R]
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
    labels = [row_label(facts_of(row), findings) for row in rows]
    unknown = [place for place, label in enumerate(labels) if label == "unknown"]
    unknown.sort(key=lambda place: digest("cap", facts_of(rows[place])[-1].id))  # random, whatever the rows' order
    kept = min(len(unknown), _room_for_unknown(labels.count("known"), len(unknown), cap, abstain))
    over_the_cap = set(unknown[kept:])
    if not abstain:
        staying = [row for place, row in enumerate(rows) if place not in over_the_cap]
        return Remedied(staying, {}, dropped=len(over_the_cap), abstaining=0, unknown_kept=kept)
    facts = (fact for place in over_the_cap for fact in facts_of(rows[place]))
    answers = {fact.id: ABSTENTION for fact in facts if findings[fact.id].label == "unknown"}
    return Remedied(list(rows), answers, dropped=0, abstaining=len(over_the_cap), unknown_kept=kept)


def _room_for_unknown(known: int, unknown: int, cap: float, abstain: bool) -> int:
    share = Fraction(str(cap))  # exact, since in floats 0.29 of 100 rows is 28
    if abstain or share == 1:  # every row stays
        return int(share * (known + unknown))
    return int(share * known / (1 - share))
