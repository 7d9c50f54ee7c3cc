"""CSV and its kin. A row is written back as the very text that it was read from."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from factgap_core.errors import FactgapError
from factgap_core.file_options import Columns, FileOptions
from factgap_core.files.header import SEARCHED, Header, NoHeader, TopRow, assume_header, find_header, repeats
from factgap_core.files.limits import ROW_CHARACTERS, too_long
from factgap_core.files.table import Chosen, Fault, Fields, Table
from factgap_core.files.textfile import TextFile, ended
from factgap_core.progress import log

_SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "bar"}
_ALL_QUOTED = re.compile(r'(?:"(?:[^"]++|"")*+"[\t\r\n]*+)++')
_REREADINGS = 10
_Record = tuple[int, list[str] | Fault, str]
"""A row's first line, its cells, and its text."""


class Delimited(Table):
    unit = "line"

    def __init__(self, file: TextFile, suffix: str, options: FileOptions) -> None:
        self.suffix, self._file = suffix, file
        top = list(islice(file.lines(), SEARCHED))
        header = _header_of(top, options, file.name)
        self._names, self._separator, self._start = header.names, header.row.separator, header.first_row - 1
        self._first_line, self._has_header = top[header.row.number - 1], header.written
        while not self._names[-1].strip():
            self._names.pop()
        self._quoted = self._separator != "\t" or not self._has_plain_quotes()

    def _has_plain_quotes(self) -> bool:
        """Many programs write tab-separated text without quoting, so that a cell may begin with a quotation.

        That shows in lines that each have a full set of tabs, but would break or merge if quotes were read as CSV's.
        """
        tabs, form, broken = self._first_line.count("\t"), _well_quoted("\t"), 0
        for number, line in enumerate(self._body(), self._start + 1):
            if line.strip() and line.count("\t") != tabs:
                return False
            if not broken and '"' in line and not form.fullmatch(line):
                broken = number
        if not broken:
            return False
        doubtful = False
        for _, cells, text in self._parsed():
            if text.strip() and (isinstance(cells, Fault) or len(cells) != tabs + 1):
                return True
            doubtful |= _spans_lines(text) and not _ALL_QUOTED.fullmatch(text)
        if doubtful:
            raise FactgapError(
                f"{self._file.name}, line {broken} has a double quote that may be text or open a multi-line cell.",
                "Save the file as CSV or JSON Lines, where that is clear.",
            )
        return False

    def _body(self) -> Iterator[str]:
        return islice(self._file.lines(), self._start, None)

    def _records(self) -> Iterator[_Record]:
        for number, cells, text in self._parsed() if self._quoted else self._split():
            if isinstance(cells, Fault) or "".join(cells).strip():
                yield number, cells, text

    def _split(self) -> Iterator[_Record]:
        for number, line in enumerate(self._body(), self._start + 1):
            yield number, line.rstrip("\r\n").split("\t"), line

    def _parsed(self) -> Iterator[_Record]:
        lines, number, form = self._body(), self._start + 1, _well_quoted(self._separator)
        taken: list[str] = []
        again: deque[str] = deque()
        size = reread = 0

        def next_line() -> str:
            nonlocal size
            taken.append(line := again.popleft() if again else next(lines, ""))
            if (size := size + len(line)) > ROW_CHARACTERS:
                raise too_long(f"{self._file.name}, line {number}")
            return line

        def reader() -> Iterator[list[str]]:
            return csv.reader(iter(next_line, ""), delimiter=self._separator, skipinitialspace=True)

        rows = reader()
        while (cells := next(rows, None)) is not None:
            text = "".join(taken)
            if '"' in text and not form.fullmatch(text):
                # A stray quote may have swallowed the rows below it, so they are read again.
                again.extendleft(reversed(taken[1:]))
                if (reread := reread + len(taken)) > _REREADINGS * (number + len(again)):
                    raise FactgapError(
                        f"{self._file.name} has so many stray double quotes, as on line {number}, that its rows "
                        "cannot be told apart.",
                        "Save it again from the program that made it.",
                    )
                del taken[1:]
                rows = reader()
                remedy = 'Put quotes around the whole cell and double those inside it, as in "the ""Iliad""".'
                yield number, Fault("is not CSV: a double quote is left open or stands inside a cell", remedy), taken[0]
            else:
                yield number, cells, text
            number, size = number + len(taken), 0
            taken.clear()

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, cells, _ in self._records():
            yield number, cells if isinstance(cells, Fault) else self._fault(cells) or self._fields(cells)

    def _fault(self, cells: list[str]) -> Fault | None:
        if "".join(cells[len(self._names) :]).strip():
            top = "header" if self._has_header else "first row"
            return Fault(
                f"has {len(cells)} cells, and the {top} has {len(self._names)}",
                f"Put double quotes around a cell that holds a {_SEPARATORS[self._separator]}.",
            )
        return repeats(cells, self._names)

    def _fields(self, cells: list[str]) -> Fields:
        return dict(zip(self._names, cells + [""] * (len(self._names) - len(cells)), strict=False))

    def write(self, path: Path, chosen: Chosen) -> None:
        # Only quotes can hold a tab or a line break in a cell, and a reader takes either all quotes as CSV's or none.
        requoted = not self._quoted and any(re.search(r"[\t\r\n]", "".join(cells)) for cells, _ in self._rows(chosen))
        try:
            self._file.write(path, self._pieces(chosen, requoted))
        except UnicodeEncodeError:
            log.warning("%s cannot hold a new answer, so %s is written in UTF-8.", self._file.encoding, path.name)
            # Excel takes a file for UTF-8 only if it has the byte-order mark.
            self._file.write(path, self._pieces(chosen, requoted), encoding="utf-8-sig")

    def _rows(self, chosen: Chosen) -> Iterator[tuple[list[str], str | None]]:
        """The cells of each chosen row, with its own text unless it was edited."""
        for index, (_, cells, text) in enumerate(self._records()):
            if index not in chosen or isinstance(cells, Fault):
                continue
            padded = cells + [""] * (len(self._names) - len(cells))
            for edit in chosen[index]:
                if edit is None:
                    yield cells, text
                    continue
                changes = edit(self._fields(cells))
                named = [changes.get(name, cell) for name, cell in zip(self._names, padded, strict=False)]
                yield named + padded[len(self._names) :], None

    def _pieces(self, chosen: Chosen, requoted: bool) -> Iterator[str]:
        if self._has_header:
            yield ended(self._first_line, "")
        for cells, text in self._rows(chosen):
            if requoted or (text is None and self._quoted):
                # With every cell quoted, a row of several lines cannot be taken for unquoted rows.
                is_doubtful = self._separator == "\t" and any(map(_spans_lines, cells))
                line = io.StringIO()
                writer = csv.writer(
                    line, delimiter=self._separator, quoting=csv.QUOTE_ALL if is_doubtful else csv.QUOTE_MINIMAL
                )
                writer.writerow(cells)
                text = line.getvalue().removesuffix("\r\n")
            yield ended(text or "\t".join(cells), self._first_line)


def is_a_table(path: Path, options: FileOptions) -> bool:
    """Whether a text file is rows and not prose: it has a header of facts, or nearly all its lines have like cells."""
    if not options.header or options.columns != Columns():
        return True
    try:
        top = list(islice(TextFile(path, str(path), options.encoding).lines(), SEARCHED))
        headers = [row for row in _candidates(top) if len(row.filled) > 1 or row.number == 1]
        find_header(headers, options, str(path), "line")
    except NoHeader:
        tables = {separator: _top_rows(top, separator) for separator in _SEPARATORS}
        if 2 * sum(row.cells[0].rstrip().endswith("?") for row in tables[","] if len(row.filled) > 1) < len(top):
            del tables[","]  # prose has commas too
        return not top or any(_rows_of_one_width(rows) >= 0.8 for rows in tables.values())
    except FactgapError:  # which whoever reads the file will raise
        pass
    return True


def _spans_lines(text: str) -> bool:
    return re.search(r"[\r\n][^\r\n]", text) is not None


def _candidates(top: list[str]) -> list[TopRow]:
    csv.field_size_limit(max(csv.field_size_limit(), ROW_CHARACTERS))
    return [
        TopRow(number, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), separator)
        for number, line in enumerate(top, 1)
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True)
    ]


def _header_of(top: list[str], options: FileOptions, name: str) -> Header:
    try:
        return find_header(_candidates(top), options, name, "line")
    except NoHeader:
        # The comma is tried last, since it is the likeliest to stand inside every row's text too.
        rows = max((_top_rows(top, separator) for separator in "\t;|,"), key=_rows_of_one_width)
        assumed = assume_header(rows, options, name, "line")
        if assumed is None:
            raise
        return assumed


def _top_rows(top: list[str], separator: str) -> list[TopRow]:
    reader, rows, number = csv.reader(top, delimiter=separator, skipinitialspace=True), [], 1
    for cells in reader:
        rows.append(TopRow(number, cells, separator))
        number = reader.line_num + 1
    return rows


def _rows_of_one_width(rows: list[TopRow]) -> float:
    """The largest share of the rows that have equally many cells, and more than one."""
    widths = Counter(len(row.cells) for row in rows if len(row.filled) > 1)
    return max(widths.values(), default=0) / max(1, sum(bool(row.filled) for row in rows))


def _well_quoted(separator: str) -> re.Pattern[str]:
    """As `strict=True` would check, but allowing spaces after a closing quote."""
    cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{separator}\r\n]*+)'
    return re.compile(rf"{cell}(?:[{separator}]{cell})*+[\r\n]*")
