"""Finds the header of a CSV file or a sheet. It may stand below a title, or be missing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from factgap_core.errors import FactgapError
from factgap_core.facts import LETTERS
from factgap_core.file_options import Columns, FileOptions
from factgap_core.files.columns import LAST_RESORTS, USUAL, Ambiguous, ColumnLayout, key, layout_of
from factgap_core.files.table import Fault
from factgap_core.progress import log

SEARCHED = 50
"""How many lines from the top may hold the header."""
_KNOWN = {name for names in USUAL.values() for name in names}
_LIKE_A_QUESTION = re.compile(r"[?？؟]|\S\s+\S+\s+\S+\s+\S")
"""A question mark, or four words."""
_BY_NUMBER = "--column question=1 --column answer=2"


@dataclass(frozen=True)
class TopRow:
    """One way to read one of the first rows."""

    number: int
    cells: Sequence[str]
    separator: str = ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class Header:
    names: list[str]
    row: TopRow
    """The header's row or, if it is not `written`, the first row of facts."""
    written: bool = True

    @property
    def first_row(self) -> int:
        """The number from which on the rows hold facts."""
        return self.row.number + self.written


class NoHeader(FactgapError):
    pass


def find_header(candidates: Sequence[TopRow], options: FileOptions, name: str, unit: str) -> Header:
    """The first candidate that names the columns of facts."""
    if not options.header:
        raise NoHeader(f"{name} is read without a header.", "Leave out --no-header.")
    faults, alone = [], None
    for row in (row for row in candidates if row.filled):
        try:
            layout = layout_of(row.cells, options.columns)
        except Ambiguous as fault:
            raise FactgapError(f"{name}, {unit} {row.number} {fault.cause}.", fault.remedy) from None
        except Fault as fault:
            likeness = len(row.filled) > 1, len(_KNOWN.intersection(map(key, row.filled)))
            faults.append((likeness, row.number, fault))
        else:
            if len(row.filled) > 1 and key(layout.messages) not in LAST_RESORTS:
                return Header(list(row.cells), row)
            alone = alone or Header(list(row.cells), row)  # "Conversations" or "Text" may also be a title
    if alone:
        return alone
    if not faults:
        raise NoHeader(f"{name} has no rows.", "Give it a header, such as `question,answer`, and a row for each fact.")
    _, number, likeliest = max(faults, key=lambda fault: fault[0])
    raise NoHeader(
        f"{name}, {unit} {number} is not the header that is needed: it {likeliest.cause}.",
        f"{likeliest.remedy} If there is no header, say so with --no-header.",
    )


def assume_header(rows: Sequence[TopRow], options: FileOptions, name: str, unit: str) -> Header | None:
    """Names for the columns of a table that has no header, or None if it may well have one.

    Without --no-header, the first two rows must both look like a question and its answer. Columns go by their numbers.
    """
    roles = {role: column for role, column in options.columns.model_dump().items() if column}
    numbered = bool(roles) and all(re.fullmatch(r"\d+(,\d+)*", column) for column in roles.values())
    facts = [row for row in rows if len(row.filled) > 1] or [row for row in rows if row.filled]
    if not facts:
        return None
    first = facts[0]
    width = max(place for place, cell in enumerate(first.cells, 1) if cell.strip())
    names = [str(number) for number in range(1, width + 1)]
    if not {"question", "messages"} & roles.keys():
        if width == 1:
            names = ["messages"]
        elif width > 3 and first.cells[width - 1].strip() in list(LETTERS[: width - 2]):  # as MMLU is published
            names = ["question", *LETTERS[: width - 2], "answer"]
        elif width == 2 or numbered:
            names[:2] = ["question", "answer"]
        elif not options.header:
            raise FactgapError(f"{name} has {width} columns, and no header.", f"Number them, as in {_BY_NUMBER}.")
    if options.header and not numbered:
        asks = all(_LIKE_A_QUESTION.search(row.cells[0]) for row in facts[:2])
        if roles or names[0] != "question" or not asks:
            return None
        log.warning(
            "%s has no header, so %s %d is read as the first fact, in the columns %s.",
            *(name, unit, first.number, ", ".join(names)),
        )
    return Header(names, first, written=False)


def repeats(cells: Sequence[object], names: Sequence[str]) -> Fault | None:
    """Files that were joined end to end have their headers among the rows."""
    for cell, name in zip(cells, names, strict=False):
        if str(cell or "").strip("\ufeff ").casefold() != name.strip().casefold():
            return None
    return Fault("repeats the header", "Delete it.")


def declared(names: Sequence[str], columns: Columns, name: str) -> ColumnLayout:
    """For a format that states its columns, so that a fault in them is the file's and not a row's."""
    try:
        return layout_of(names, columns)
    except Fault as fault:
        raise FactgapError(f"{name} {fault.cause}.", fault.remedy) from None
