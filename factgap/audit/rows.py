"""A file's rows by their labels, and in a random order."""

from collections.abc import Iterable, Mapping

from factgap.splitting.remedies import row_label
from factgap_core.data.files import Row
from factgap_core.facts import Fact, Finding, Label
from factgap_core.spilling import Spool
from factgap_core.storage import digest

LABELS: tuple[Label, ...] = ("known", "unknown", "skipped")


def facts_of(row: Row) -> list[Fact]:
    return [turn.fact for turn in row.turns]


def by_label(rows: Iterable[Row], findings: Mapping[str, Finding]) -> dict[Label, Spool[Row]]:
    sides = {label: Spool[Row]() for label in LABELS}
    for row in rows:
        sides[row_label(facts_of(row), findings)].append(row)
    return sides


def lot(row: Row, *salt: object) -> str:
    """Sorts rows into a random order that depends on what they say, and not on where they stand."""
    return digest(*salt, row.turns[-1].fact.id)
