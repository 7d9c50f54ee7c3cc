"""From the labels of turns to those of rows, and to the rows of the better file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from factgap_core.data.files import Row
from factgap_core.facts import ABSTENTION, Finding, Label
from factgap_core.storage import digest

LABELS: tuple[Label, ...] = ("known", "unknown", "skipped")
_WORST_FIRST: tuple[Label, ...] = ("unknown", "known", "skipped")


def worst(labels: Iterable[Label]) -> Label:
    """A skipped turn, such as a greeting, says nothing for or against the turns beside it."""
    return min(labels, key=_WORST_FIRST.index)


def by_label(rows: Iterable[Row], findings: Mapping[str, Finding]) -> dict[Label, list[Row]]:
    sides: dict[Label, list[Row]] = {label: [] for label in LABELS}
    for row in rows:
        sides[worst(findings[turn.fact.id].label for turn in row.turns)].append(row)
    return sides


def drawn(rows: Iterable[Row], *salt: object) -> list[Row]:
    """In a random order that depends on what the rows say, and not on where they stand."""
    return sorted(rows, key=lambda row: digest(*salt, row.turns[-1].fact.id))


@dataclass(frozen=True)
class Better:
    """The file to train on."""

    rows: Sequence[Row]
    answers: Mapping[str, str]
    """What some turns are to say instead, by their facts' ids."""
    dropped: int
    abstaining: int
    unknown_kept: int


def better_rows(
    sides: Mapping[Label, Sequence[Row]], findings: Mapping[str, Finding], cap: float, abstain: bool
) -> Better:
    """Unknown rows may make up `cap` of the labelled rows that stay. The others go, or answer "I don't know"."""
    known, unknown, share = len(sides["known"]), drawn(sides["unknown"], "cap"), Fraction(str(cap))
    room = share * (known + len(unknown)) if abstain or share == 1 else share * known / (1 - share)
    kept, rest = unknown[: int(room)], unknown[int(room) :]
    changed = rest if abstain else []
    facts = (turn.fact.id for row in changed for turn in row.turns)
    return Better(
        rows=[*sides["known"], *sides["skipped"], *kept, *changed],
        answers={id_: ABSTENTION for id_ in facts if findings[id_].label == "unknown"},
        dropped=len(rest) - len(changed),
        abstaining=len(changed),
        unknown_kept=len(kept),
    )
