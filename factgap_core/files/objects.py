"""Rows that come as Python objects: a list of dicts, or a DataFrame. On disk they become JSON Lines."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from factgap_core.file_options import Columns
from factgap_core.files.header import declared
from factgap_core.files.limits import check_row
from factgap_core.files.table import Chosen, Fault, Fields, Table
from factgap_core.files.values import as_json


class Dicts(Table):
    suffix = ".jsonl"

    def changes(self, chosen: Chosen) -> Iterator[tuple[int, Fields, Fields]]:
        """Each chosen row's position in the object, its values, and those that change."""
        for index, (number, fields) in enumerate(self.rows()):
            if not isinstance(fields, Fault):
                yield from ((number - 1, fields, edit(fields) if edit else {}) for edit in chosen.get(index, ()))

    def write(self, path: Path, chosen: Chosen) -> None:
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(as_json({**fields, **changed}) + "\n" for _, fields, changed in self.changes(chosen))


class Listed(Dicts):
    def __init__(self, rows: Iterable[Any], name: str) -> None:
        self._rows, self._name = list(rows), name

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, row in enumerate(self._rows, 1):
            if isinstance(row, Mapping):
                check_row(row, f"{self._name}, row {number}")
                yield number, {str(name): _plain(value) for name, value in row.items()}
            else:
                yield number, Fault(f"is a {type(row).__name__}, not a dict", 'Give each row as {"question": ...}.')

    def select(self, chosen: Chosen) -> list[Any]:
        return [{**self._rows[place], **changed} for place, _, changed in self.changes(chosen)]


class Frame(Dicts):
    def __init__(self, frame: Any, columns: Columns, name: str) -> None:
        self._frame, self._name, self._names = frame.copy(deep=False), name, list(map(str, frame.columns))
        declared(self._names, columns, name)

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        columns = [self._frame.iloc[:, place].array for place in range(len(self._names))]
        for number, values in enumerate(zip(*columns, strict=True), 1):
            check_row(values, f"{self._name}, row {number}")
            fields = dict(zip(self._names, map(_plain, values), strict=True))
            if any(value not in (None, "") for value in fields.values()):
                yield number, fields

    def select(self, chosen: Chosen) -> Any:
        import pandas as pd

        changes = [(place, changed) for place, _, changed in self.changes(chosen)]
        frame = self._frame.iloc[[place for place, _ in changes]].copy()
        if any(len(edits) > 1 for edits in chosen.values()):  # a copy would share its original's label
            frame = frame.reset_index(drop=True)
        for name in {name for _, changed in changes for name in changed}:
            old = frame.iloc[:, place := self._names.index(name)]
            values = [changed.get(name, value) for (_, changed), value in zip(changes, old, strict=True)]
            keeps_its_type = isinstance(old.dtype, pd.StringDtype) or not any(isinstance(v, str) for v in values)
            kind = old.dtype if keeps_its_type else object
            frame.isetitem(place, pd.Series(values, frame.index, kind))
        return frame


def _plain(value: Any) -> Any:
    """Without NumPy's arrays and numbers, and with None for each of pandas' ways to say that a value is missing."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    kind = type(value).__name__
    if kind in ("NAType", "NaTType") or (kind.startswith("float") and value != value):
        return None
    if kind == "float32":  # as a double, 1.1 would be 1.10000002384186
        return float(str(value))
    return _plain(value.tolist()) if type(value).__module__ == "numpy" and hasattr(value, "tolist") else value
