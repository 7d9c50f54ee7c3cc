"""What every format offers: rows of named values, and a way to write some of them again. It knows nothing of facts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError

Fields = Mapping[str, Any]
Edit = Callable[[Fields], Fields]
"""From a row, the columns that change, with their new values."""
Chosen = Mapping[int, Sequence[Edit | None]]
"""Rows by their position in the table, in rising order. Each is written once for each edit, and as it is for None."""


class Fault(Exception):
    """What is wrong with one row. The cause continues a sentence such as "facts.csv, line 7 ..."."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy


class Table(ABC):
    suffix: str
    """Ends the name of a file that `write` makes. It is empty for a folder."""
    unit = "row"
    """What the numbers of `rows` count, from 1."""

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        """A stream of the rows that are not empty, each with the number by which a person would find it."""

    def rows_with(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[int, Fields | Fault]]:
        """The same rows, for a caller that wants columns which hold no part of a turn. `rows` may leave those out."""
        return self.rows()

    @abstractmethod
    def write(self, path: Path, chosen: Chosen) -> None: ...

    def select(self, chosen: Chosen) -> Any:
        """The rows in the type that they came in, if they came as a Python object."""
        return None

    def origin(self) -> str:
        """For a message: where the row that `rows` gave last came from, if the table has several files."""
        return ""


class UnchangedFile:
    """A file is read once to label it and again to write its rows, and must be the same file each time."""

    def __init__(self, path: Path, name: str) -> None:
        if not path.is_file():
            raise FactgapError(f"There is no file {name}.", "Check the path.")
        self._path, self._name = path, name
        self._first_seen = self._state()

    @property
    def path(self) -> Path:
        if self._state() != self._first_seen:
            raise FactgapError(
                f"{self._name} changed while factgap was working on it.",
                "Run the command again. What was found out about unchanged rows is kept.",
            )
        return self._path

    def _state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


def choose_split(splits: Sequence[str], wanted: str | None, name: str) -> str:
    split = wanted or (splits[0] if len(splits) == 1 else "train")
    if split not in splits:
        raise FactgapError(f"{name} has no split `{split}`.", f"Choose one with --split: {', '.join(splits)}.")
    return split
