"""CSV and its kin. A row is written back as the very text that it was read from."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from factgap_core.data.files.header import SEARCHED, find_header, repeats
from factgap_core.data.files.limits import ROW_CHARACTERS, too_long
from factgap_core.data.files.table import Chosen, Fault, Fields, Table
from factgap_core.data.files.textfile import TextFile, ended
from factgap_core.errors import FactgapError
from factgap_core.file_options import Columns

_SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "bar"}
_REREADINGS = 10
_Record = tuple[int, list[str] | Fault, str]
"""A row's first line, its cells, and its text."""


class Delimited(Table):
    unit = "line"

    def __init__(self, file: TextFile, suffix: str, columns: Columns) -> None:
        self.suffix, self._file = suffix, file
        csv.field_size_limit(max(csv.field_size_limit(), ROW_CHARACTERS))
        self._start, self._header, self._separator, self._names = find_header(self._candidates(), columns, file.name)
        while not self._names[-1].strip():
            self._names.pop()
        self._quoted = self._separator != "\t" or not self._has_plain_quotes()

    def _candidates(self) -> Iterator[tuple[str, list[str], tuple[int, str, str, list[str]]]]:
        for number, line in enumerate(islice(self._file.lines(), SEARCHED), 1):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                yield f"{self._file.name}, line {number}", cells, (number, line, separator, cells)

    def _has_plain_quotes(self) -> bool:
        """Many programs write tab-separated text without quoting, so that a cell may begin with a quotation.

        That shows in lines that each have a full set of tabs, but would break or merge if quotes were read as CSV's.
        """
        tabs, form, broken = self._header.count("\t"), _well_quoted("\t"), 0
        for number, line in enumerate(self._body(), self._start + 1):
            if line.strip() and line.count("\t") != tabs:
                return False
            if not broken and '"' in line and not form.fullmatch(line):
                broken = number
        rows = (cells for _, cells, text in self._parsed() if text.strip())
        if broken and all(isinstance(cells, list) and len(cells) == tabs + 1 for cells in rows):
            raise FactgapError(
                f"{self._file.name}, line {broken} has a double quote that may be text or open a multi-line cell.",
                "Save the file as CSV or JSON Lines, where that is clear.",
            )
        return bool(broken)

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
            return Fault(
                f"has {len(cells)} cells, and the header has {len(self._names)}",
                f"Put double quotes around a cell that holds a {_SEPARATORS[self._separator]}.",
            )
        return repeats(cells, self._names)

    def _fields(self, cells: list[str]) -> Fields:
        return dict(zip(self._names, cells + [""] * (len(self._names) - len(cells)), strict=False))

    def write(self, path: Path, chosen: Chosen) -> None:
        self._file.write(path, self._pieces(chosen))

    def _pieces(self, chosen: Chosen) -> Iterator[str]:
        yield ended(self._header, "")
        for index, (_, cells, text) in enumerate(self._records()):
            if index in chosen:
                if (edit := chosen[index]) and isinstance(cells, list):
                    text = self._edited(cells, edit(self._fields(cells)))
                yield ended(text, self._header)

    def _edited(self, cells: list[str], changes: Fields) -> str:
        cells = cells + [""] * (len(self._names) - len(cells))
        for place, name in enumerate(self._names):
            cells[place] = changes.get(name, cells[place])
        if not self._quoted:
            return "\t".join(cells)
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerow(cells)
        return text.getvalue().removesuffix("\r\n")


def _well_quoted(separator: str) -> re.Pattern[str]:
    """As `strict=True` would check, but allowing spaces after a closing quote."""
    cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{separator}\r\n]*+)'
    return re.compile(rf"{cell}(?:[{separator}]{cell})*+[\r\n]*")
