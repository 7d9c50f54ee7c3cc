"""One sheet of an Excel workbook. Cells keep their type and number format, so text never becomes a formula."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files.header import (
    SEARCHED,
    Header,
    NoHeader,
    TopRow,
    assume_header,
    declared,
    find_header,
    repeats,
)
from factgap_core.files.limits import ROW_CHARACTERS, check_expansion, too_long
from factgap_core.files.table import Chosen, Fault, Fields, Table, UnchangedFile

_PLAIN_NUMBER = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%)?")
_CELL_CHARACTERS = 32_767
_NEEDS_AN_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


@dataclass(slots=True)
class _Special:
    """A cell that is more than its value. The others are held as bare values."""

    value: Any
    format: str
    kind: str
    """`f` for a formula with no saved result, `e` for an error."""


class Sheet(Table):
    suffix = ".xlsx"

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._file = path, UnchangedFile(path, str(path))
        with self._opened(results=False) as book:
            self._title, self._header = self._find(book, options)
        self._names = [unescape(name) for name in self._header.names]
        self._used = declared(self._names, options.columns, str(path)).columns

    @contextmanager
    def _opened(self, results: bool) -> Iterator[Any]:
        try:
            with zipfile.ZipFile(self._file.path) as archive:
                check_expansion(str(self._path), self._path.stat().st_size, sum(f.file_size for f in archive.filelist))
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it does not read
                book = openpyxl.load_workbook(self._path, read_only=True, data_only=results)
            with closing(book):
                yield book
        except (zipfile.BadZipFile, zlib.error, KeyError, IndexError, SyntaxError, TypeError, ValueError) as error:
            raise FactgapError(
                f"{self._path} cannot be read as an Excel workbook: {error}.",
                "Open it in Excel and save it as .xlsx, without a password.",
            ) from None

    def _find(self, book: Any, options: FileOptions) -> tuple[str, Header]:
        titles = [sheet.title for sheet in book.worksheets]
        if options.sheet:
            sheets = [sheet for sheet in book.worksheets if sheet.title.casefold() == options.sheet.casefold()]
        else:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            raise FactgapError(
                f"{self._path} has no sheet `{options.sheet}`.", f"Choose one with --sheet: {', '.join(titles)}."
            )
        tops = {sheet.title: _top_rows(sheet) for sheet in sheets}
        found, faults = [], []
        for title, top in tops.items():
            try:
                found.append((title, find_header(top, options, f"{self._path}, sheet {title}", "row")))
            except NoHeader as fault:
                faults.append(fault)
        for title, top in {} if found else tops.items():
            header = assume_header(top, options, f"{self._path}, sheet {title}", "row")
            found += [(title, header)] if header else []
        if not found:
            raise min(faults, key=lambda fault: fault.cause.endswith("has no rows."))
        if len(found) > 1:
            raise FactgapError(
                f"{self._path} has facts on {len(found)} sheets.",
                f"Choose one with --sheet: {', '.join(title for title, _ in found)}.",
            )
        return found[0]

    def _rows(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """From the header on. A formula would compute something else once rows are gone, so it gives its result."""
        results, reached, computed = self._cells(results=True), 0, tuple[Any, ...]()
        for number, cells in self._cells(results=False):
            if any(_kind(cell) == "f" for cell in cells):
                while reached < number:  # the second reading starts only at the first formula
                    reached, computed = next(results, (number, ()))
                saved = computed if reached == number else ()
                cells = tuple(own if result is None else result for own, result in zip_longest(cells, saved))
            yield number, cells

    def _cells(self, results: bool) -> Iterator[tuple[int, tuple[Any, ...]]]:
        packed, unpacked = self._path.stat().st_size, 0
        for number, row in self._stored_rows(results):
            cells = tuple(map(_held, row))
            texts = [text for text in map(_value, cells) if isinstance(text, str)]
            if (size := sum(map(len, texts))) > ROW_CHARACTERS:
                raise too_long(f"{self._path}, row {number}")
            # One stored text can fill any number of cells, and one cell far to the right makes a wide row.
            check_expansion(str(self._path), packed, unpacked := unpacked + size + 8 * len(cells))
            if len(texts) < len(cells) - cells.count(None) or "".join(texts).strip():
                yield number, cells

    def _stored_rows(self, results: bool) -> Iterator[tuple[int, tuple[Any, ...]]]:
        with self._opened(results) as book:
            yield from enumerate(_quietly(book[self._title], self._header.row.number), self._header.row.number)

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, cells in islice(self._rows(), self._header.written, None):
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
        with closing(book.create_sheet(self._title)) as sheet:
            self._fill(sheet, chosen)
        book.save(path)

    def _fill(self, sheet: Any, chosen: Chosen) -> None:
        rows, written = self._rows(), 0
        if self._header.written:
            sheet.append([_written(sheet, cell) for cell in next(rows)[1]])
            written += 1
        for index, (number, cells) in enumerate(rows):
            for edit in chosen.get(index, ()):
                written += 1
                row = [_moved(cell, place, number, written) for place, cell in enumerate(cells, 1)]
                row += [None] * (len(self._names) - len(row))
                for name, value in edit(self._fields(cells)).items() if edit else ():
                    where = f"{self._path}, row {number}"
                    row[self._names.index(name)] = _escaped(value, where) if isinstance(value, str) else value
                sheet.append([_written(sheet, cell) for cell in row])


def _quietly(sheet: Any, first: int) -> Iterator[tuple[Any, ...]]:
    """A sheet's rows from the number `first` on, without openpyxl's warnings about what it does not read."""
    sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    rows = sheet.iter_rows(min_row=first)
    while True:
        with warnings.catch_warnings(action="ignore"):
            some = list(islice(rows, SEARCHED))
        if not some:
            return
        yield from some


def _top_rows(sheet: Any) -> list[TopRow]:
    rows = enumerate(islice(_quietly(sheet, 1), SEARCHED), 1)
    return [TopRow(number, ["" if cell.value is None else str(cell.value) for cell in row]) for number, row in rows]


def _escaped(text: str, where: str) -> str:
    """As Excel stores text. openpyxl would refuse a control character, and cut a long text without a word."""
    stored = _NEEDS_AN_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(stored) > _CELL_CHARACTERS:
        raise FactgapError(
            f"{where} would get more than the {_CELL_CHARACTERS:,} characters that an Excel cell holds.",
            "Save the file as CSV or JSON Lines.",
        )
    return stored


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
