"""JSON Lines. A row is written back as the very text that it was read from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from factgap_core.files.limits import NESTING, check_row, too_deep
from factgap_core.files.table import Chosen, Fault, Fields, Table
from factgap_core.files.textfile import TextFile, ended
from factgap_core.files.values import DECODER, as_json

_ONE_A_LINE = "Put one JSON object on each line."


class JsonLines(Table):
    unit = "line"

    def __init__(self, file: TextFile, suffix: str) -> None:
        self.suffix, self._file = suffix, file

    def _lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in enumerate(self._file.lines(), 1) if not line.isspace())

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, line in self._lines():
            try:
                value = DECODER.decode(line.lstrip("\ufeff"))  # files that were joined keep their byte-order marks
            except json.JSONDecodeError as error:
                cause = f"is not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
                yield number, Fault(cause, _ONE_A_LINE)
            except RecursionError:
                raise too_deep(f"{self._file.name}, line {number}") from None
            else:
                yield number, as_row(value, line, self._file.name, number)

    def write(self, path: Path, chosen: Chosen) -> None:
        self._file.write_json(path, self._pieces(chosen))

    def _pieces(self, chosen: Chosen) -> Iterator[str]:
        first = ""
        for index, (_, line) in enumerate(self._lines()):
            first = first or line
            for edit in chosen.get(index, ()):
                text = line.lstrip("\ufeff")
                if edit:
                    fields = DECODER.decode(text)
                    text = as_json(fields | edit(fields))
                yield ended(text, first)


def as_row(value: Any, text: str, name: str, line: int) -> Fields | Fault:
    """A value that was parsed from `text`."""
    if text.count("{") + text.count("[") > NESTING and isinstance(value, dict | list):
        check_row(value, f"{name}, line {line}")
    return value if isinstance(value, dict) else Fault("is not a JSON object", "Write each row as {...}.")
