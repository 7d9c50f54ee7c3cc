"""Finds the header of a CSV file or a sheet, which may stand below a title."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from factgap_core.data.files.columns import USUAL, Ambiguous, Layout, key, layout_of
from factgap_core.data.files.table import Fault
from factgap_core.errors import FactgapError
from factgap_core.file_options import Columns

SEARCHED = 50
"""How many lines from the top may hold the header."""
_KNOWN = {name for names in USUAL.values() for name in names}
T = TypeVar("T")


class NoHeader(FactgapError):
    pass


def find_header(candidates: Iterable[tuple[str, Sequence[str], T]], columns: Columns, name: str) -> T:
    """Each candidate is where it stands, its cells, and what to return if it is the first to name facts' columns."""
    faults = []
    for where, cells, found in candidates:
        if filled := [key(cell) for cell in cells if cell.strip()]:
            try:
                layout_of(cells, columns)
            except Ambiguous as fault:
                raise FactgapError(f"{where} {fault.cause}.", fault.remedy) from None
            except Fault as fault:
                faults.append(((len(filled) > 1, len(_KNOWN.intersection(filled)), min(len(filled), 2)), where, fault))
            else:
                return found
    if not faults:
        raise NoHeader(f"{name} has no rows.", "Give it a header, such as `question,answer`, and a row for each fact.")
    _, where, likeliest = max(faults, key=lambda fault: fault[0])
    raise NoHeader(
        f"{where} is not the header that is needed: it {likeliest.cause}.",
        f"{likeliest.remedy} If there is no header, add one, such as `question,answer`.",
    )


def repeats(cells: Sequence[object], names: Sequence[str]) -> Fault | None:
    """Files that were joined end to end have their headers among the rows."""
    for cell, name in zip(cells, names, strict=False):
        if str(cell or "").strip("\ufeff ").casefold() != name.strip().casefold():
            return None
    return Fault("repeats the header", "Delete it.")


def declared(names: Sequence[str], columns: Columns, name: str) -> Layout:
    """For a format that states its columns, so that a fault in them is the file's and not a row's."""
    try:
        return layout_of(names, columns)
    except Fault as fault:
        raise FactgapError(f"{name} {fault.cause}.", fault.remedy) from None
