"""One sheet of an Excel workbook. Cells keep their type and number format, so text never becomes a formula."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from factgap_core.data.files.header import SEARCHED, NoHeader, declared, find_header, repeats
from factgap_core.data.files.limits import ROW_CHARACTERS, check_expansion, too_long
from factgap_core.data.files.table import Chosen, Fault, Fields, Table
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions

_PLAIN_NUMBER = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%)?")


@dataclass(slots=True)
class _Special:
    """A cell that is more than its value. The others are held as bare values, in a fraction of the room."""

    value: Any
    format: str
    kind: str
    """`f` for a formula with no saved result, `e` for an error."""


class Sheet(Table):
    suffix = ".xlsx"

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path = path
        with self._opened(results=False) as book:
            self._title, self._start = self._find(book, options)
            self._rows = dict(self._cells(book[self._title]))
        formulas = {n for n, cells in self._rows.items() if any(_kind(cell) == "f" for cell in cells)}
        if formulas:  # a formula would compute something else once rows are gone, so its result takes its place
            with self._opened(results=True) as book:
                for number, results in self._cells(book[self._title]):
                    if number in formulas:
                        own = self._rows[number]
                        self._rows[number] = (
                            *(a if b is None else b for a, b in zip(own, results, strict=False)),
                            *own[len(results) :],
                        )
        self._header = self._rows.pop(self._start)
        self._names = [str(_shown(cell) or "") for cell in self._header]
        self._used = declared(self._names, options.columns, str(path)).columns

    @contextmanager
    def _opened(self, results: bool) -> Iterator[Any]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                check_expansion(str(self._path), self._path.stat().st_size, sum(f.file_size for f in archive.filelist))
            with (
                warnings.catch_warnings(action="ignore"),  # about styles and extensions that it does not read
                closing(openpyxl.load_workbook(self._path, read_only=True, data_only=results)) as book,
            ):
                yield book
        except (zipfile.BadZipFile, zlib.error, KeyError, IndexError, SyntaxError, TypeError, ValueError) as error:
            raise FactgapError(
                f"{self._path} cannot be read as an Excel workbook: {error}.",
                "Open it in Excel and save it as .xlsx, without a password.",
            ) from None

    def _find(self, book: Any, options: FileOptions) -> tuple[str, int]:
        titles = [sheet.title for sheet in book.worksheets]
        if options.sheet:
            sheets = [sheet for sheet in book.worksheets if sheet.title.casefold() == options.sheet.casefold()]
        else:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            raise FactgapError(
                f"{self._path} has no sheet `{options.sheet}`.", f"Choose one with --sheet: {', '.join(titles)}."
            )
        found, faults = [], []
        for sheet in sheets:
            sheet.reset_dimensions()
            name = f"{self._path}, sheet {sheet.title}"
            top = enumerate(islice(sheet.iter_rows(min_row=1, values_only=True), SEARCHED), 1)
            rows = ((f"{name}, row {n}", ["" if v is None else str(v) for v in values], n) for n, values in top)
            try:
                found.append((sheet.title, find_header(rows, options.columns, name)))
            except NoHeader as fault:
                faults.append(fault)
        if not found:
            raise min(faults, key=lambda fault: fault.cause.endswith("has no rows."))
        if len(found) > 1:
            raise FactgapError(
                f"{self._path} has facts on {len(found)} sheets.",
                f"Choose one with --sheet: {', '.join(title for title, _ in found)}.",
            )
        return found[0]

    def _cells(self, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
        packed, unpacked = self._path.stat().st_size, 0
        for number, row in enumerate(sheet.iter_rows(min_row=self._start), self._start):
            cells = tuple(map(_held, row))
            texts = [text for text in map(_value, cells) if isinstance(text, str)]
            if (size := sum(map(len, texts))) > ROW_CHARACTERS:
                raise too_long(f"{self._path}, row {number}")
            # One stored text can fill any number of cells, and one cell far to the right makes a wide row.
            check_expansion(str(self._path), packed, unpacked := unpacked + size + 8 * len(cells))
            if len(texts) < len(cells) - cells.count(None) or "".join(texts).strip():
                yield number, cells

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, cells in self._rows.items():
            fields = self._fields(cells)
            yield number, self._fault(cells) or repeats(list(map(_value, cells)), self._names) or fields

    def _fields(self, cells: tuple[Any, ...]) -> Fields:
        return {name: _shown(cells[place]) if place < len(cells) else "" for place, name in enumerate(self._names)}

    def _fault(self, cells: tuple[Any, ...]) -> Fault | None:
        for name, cell in zip(self._names, cells, strict=False):
            if name in self._used and _kind(cell) == "e":
                return Fault(f"has the error {cell.value} in `{name}`", "Correct the cell.")
            if name in self._used and _kind(cell) == "f":
                return Fault(
                    f"has a formula with no saved result in `{name}`",
                    "Open the workbook in Excel and save it, or store the cell as text.",
                )
        return None

    def write(self, path: Path, chosen: Chosen) -> None:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet(self._title)
        sheet.append([_written(sheet, cell) for cell in self._header])
        rows = (row for index, row in enumerate(self._rows.items()) if index in chosen)
        for below, ((number, cells), edit) in enumerate(zip(rows, chosen.values(), strict=True), 2):
            row = [_moved(cell, place, number, below) for place, cell in enumerate(cells, 1)]
            for name, value in edit(self._fields(cells)).items() if edit else ():
                row += [None] * (len(self._names) - len(row))
                row[self._names.index(name)] = value
            sheet.append([_written(sheet, cell) for cell in row])
        book.save(path)


def _held(cell: Any) -> Any:
    if cell.value is None:  # a formula's empty result is told from a missing one by its type
        return "" if cell.data_type == "str" else None
    if cell.data_type in ("f", "e") or cell.number_format != "General":
        return _Special(cell.value, cell.number_format, cell.data_type)
    return cell.value


def _kind(cell: Any) -> str | None:
    return cell.kind if isinstance(cell, _Special) else None


def _value(cell: Any) -> Any:
    return cell.value if isinstance(cell, _Special) else cell


def _shown(cell: Any) -> Any:
    """What was typed: Excel stores 007, 1.10 and 25% as numbers with a format. No digit is rounded away."""
    value = _value(cell)
    if isinstance(value, str):
        return unescape(value) if "_x" in value else value
    if _kind(cell) != "n" or not (form := _PLAIN_NUMBER.fullmatch(cell.format)):
        return "" if value is None else value
    grouped, digits, decimals, percent = form.groups(default="")
    number = 100 * value if percent else value
    places = max(len(decimals), len(f"{number:.15g}".partition(".")[2]))
    width = len(digits) + (places and places + 1) + (number < 0)
    return f"{number:0{width}{',' if grouped else ''}.{places}f}{percent}"


def _moved(cell: Any, column: int, old_row: int, new_row: int) -> Any:
    if _kind(cell) == "f" and isinstance(cell.value, str):
        origin = f"{get_column_letter(column)}{old_row}"
        with suppress(TranslatorError):
            return _Special(
                Translator(cell.value, origin).translate_formula(row_delta=new_row - old_row), cell.format, "f"
            )
    return cell


def _written(sheet: Any, cell: Any) -> Any:
    value = _value(cell)
    if value is cell and not (isinstance(value, str) and value.startswith(("=", "#"))):
        return value
    written = WriteOnlyCell(sheet, value)
    if isinstance(value, str) and _kind(cell) not in ("f", "e"):
        written.data_type = "s"
    if isinstance(cell, _Special):
        written.number_format = cell.format
    return written
