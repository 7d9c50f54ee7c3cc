"""What results are shown as: lines, tables, figures and sections, and the wording of their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from factgap_core.intervals import ALPHA, Difference, Estimate, holm
from factgap_core.protocol import UNTUNED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ABSENT = "–"
STAR_NOTE = "Brackets hold 95% intervals. * marks a difference that survives Holm's correction over this table."


@dataclass(frozen=True)
class Entry:
    """A table's cell, with a remark in smaller type."""

    text: str
    aside: str = ""
    strong: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".strip()


TableRow = Sequence[str | Entry]


@dataclass(frozen=True)
class Table:
    name: str
    """Its file's name."""
    title: str
    header: Sequence[str]
    rows: Sequence[TableRow]
    labels: int = 1
    """How many columns, from the left, name the row."""
    note: str = ""
    cautions: Sequence[str] = ()
    marks: Sequence[str] = ()
    """A caution for each row, or the empty string."""
    folded: bool = False
    """Whether the page opens with only its title showing."""


@dataclass(frozen=True)
class Line:
    """Of a command's result, on standard output. With no text, it is a blank one."""

    text: str = ""
    style: str = ""


@dataclass(frozen=True)
class Remark:
    """A line on standard error: a warning, or a word about the result."""

    text: str
    style: str = "yellow"


Shown = Line | Remark | Table
"""What a command shows in the terminal."""


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    figure: "Figure"
    note: str = ""
    cautions: Sequence[str] = ()
    folded: bool = False


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    lead: str = ""
    blocks: Sequence[Table | Plot] = ()


def heading(arm: str) -> str:
    return arm.capitalize() if arm in ("known", "unknown", UNTUNED) else arm


def number(value: float, digits: int = 1) -> str:
    """With a true minus sign, which no spreadsheet takes for a formula."""
    return f"{value:z,.{digits}f}".replace("-", "−")


def points(fraction: float) -> str:
    return number(100 * fraction)


def interval(estimate: Estimate, scale: float = 100, digits: int = 1) -> Entry:
    value, low, high = (number(scale * x, digits) for x in (estimate.value, estimate.low, estimate.high))
    return Entry(value, f"[{low}, {high}]")


def starred(differences: Sequence[Difference], scale: float = 100, digits: int = 1) -> list[Entry]:
    """All the differences of one table, with a star on each that survives Holm's correction."""
    adjusted = holm([difference.p_outside() for difference in differences])
    entries = zip((interval(difference, scale, digits) for difference in differences), adjusted, strict=True)
    return [Entry(f"{entry.text}*", entry.aside, strong=True) if p < ALPHA else entry for entry, p in entries]


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
