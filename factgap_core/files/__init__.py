"""A user's own file, in any format and shape: its rows, each row's assistant turns, and some rows written again.

A format (`formats.py`) gives rows of named values and knows nothing of facts. A shape (`shapes.py`) finds the turns in
one such row and knows nothing of files. `stream.py` joins the two. A `FactFile` keeps the turns, on disk if they
are many, but not the file: to write rows, it streams them from the file again.
docs/formats.md describes the formats and the shapes.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import FileOptions
from factgap_core.files.chosen import ChosenEdits, Copies
from factgap_core.files.formats import names_in
from factgap_core.files.rewriting import InCommon, NewTurn, copied
from factgap_core.files.several import is_glob, matching_files, would_match
from factgap_core.files.stream import Malformed, Row, RowStream, Turn, with_unique_ids
from factgap_core.files.table import Fault, Fields
from factgap_core.storage import replacing
from factgap_core.storage.spilling import Spool

__all__ = ["Copies", "Data", "FactFile", "Malformed", "NewTurn", "Row", "Turn"]

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any
"""A path or a glob, a list of those, a Hub data set's name, a list of dicts, a DataFrame or a `datasets.Dataset`."""


class FactFile:
    """Reading raises FactgapError at the first malformed row, unless `options.skip_malformed` is set."""

    name: str
    """For messages."""
    names: list[str]
    """The paths, globs or Hub name that were given. A Python object has none."""
    path: Path | None
    """None for several files, a Hub data set or a Python object."""
    rows: Sequence[Row]
    """In file order. There is at least one."""
    malformed: list[Malformed]
    """The rows that were skipped. They are not among `rows`, and are never written."""

    def __init__(self, data: Data, options: FileOptions | None = None) -> None:
        stream, self.names = RowStream(data, options or FileOptions()), names_in(data)
        self.name, self.malformed = stream.name, stream.malformed
        self.path = Path(self.name) if len(self.names) == 1 and Path(self.name).exists() else None
        self._table, self._shapes = stream.table, stream.shapes
        self.rows = with_unique_ids(Spool(stream.rows()))

    @property
    def suffix(self) -> str:
        """Ends the name of a file for `write`: `.csv`, `.jsonl.gz`, or nothing for a saved `datasets` folder."""
        return self._table.suffix

    @property
    def unit(self) -> str:
        """What `Row.line` counts: `line` or `row`."""
        return self._table.unit

    @property
    def turns(self) -> list[Turn]:
        """Those of every row, in order."""
        return [turn for row in self.rows for turn in row.turns]

    @property
    def facts(self) -> list[Fact]:
        """Those of the turns that have no `reason`."""
        return [turn.fact for row in self.rows for turn in row.turns if turn.reason is None]

    def fields(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[Row, Fields]]:
        """Each row with its values, read again. A column whose name is not wanted may come without its value."""
        in_the_table = enumerate(self._table.rows_with(is_wanted))
        for row in self.rows:
            fields = next(fields for index, (_, fields) in in_the_table if index == row.index)
            if not isinstance(fields, Fault):
                yield row, fields

    def write(
        self, path: Path, rows: Iterable[Row], answers: Mapping[str, str] | None = None, copies: Copies | None = None
    ) -> None:
        """Write some rows, or none, in the file's own format, columns and order. The result is whole or absent.

        `answers` maps the ids of some turns' facts to what those turns are to say instead. Their rows then give the
        old answers nowhere. No other row changes.
        """
        self.protect(path)
        with replacing(path) as scratch:
            self._table.write(scratch, self._chosen(rows, answers or {}, copies or {}))

    def select(
        self, rows: Iterable[Row], answers: Mapping[str, str] | None = None, copies: Copies | None = None
    ) -> Any:
        """As `write`, but to a new list, DataFrame or Dataset, whichever was read. None if a file or the Hub was."""
        return None if self.names else self._table.select(self._chosen(rows, answers or {}, copies or {}))

    def rows_to_copy(self) -> list[Row]:
        """Those whose first turn can be written again with another question and answer."""
        trial = [NewTurn("Is this another question?", "It is")]
        possible = self.possible({row.index: trial for row in self.rows})
        return [row for row in self.rows if possible[row.index]]

    def possible(self, copies: Copies) -> Copies:
        """Those that would be read back as they are meant, and so can be written."""
        found: dict[int, list[NewTurn]] = {index: [] for index in copies}
        for row, fields in self.fields(lambda column: True):
            for new in copies.get(row.index, ()):
                with suppress(Fault):
                    copied(self._shapes, self._in_common, new, 1, fields)
                    found[row.index].append(new)
        return found

    @property
    def is_of_preferences(self) -> bool:
        return any(self._shapes.is_a_preference(fields) for _, fields in self.fields(lambda column: False))

    @cached_property
    def _in_common(self) -> InCommon:
        return InCommon(
            every_row=lambda: (fields for _, fields in self.fields(lambda column: True)),
            every_answer=lambda: (turn.fact.answer for row in self.rows for turn in row.turns if not turn.reason),
        )

    def protect(self, *outputs: Path) -> None:
        """Refuse outputs that are the input, by any name, or that hold it or lie in it. Call it before long work."""
        globs = [name for name in self.names if is_glob(name)]
        inputs = [Path(name) for name in self.names if Path(name).exists()]
        inputs += [path for pattern in globs for path in matching_files(pattern)]
        for output in map(Path.resolve, outputs):
            for path in inputs:
                own = path.resolve()
                if (
                    own.is_relative_to(output)
                    or output.is_relative_to(own)
                    or (output.exists() and output.samefile(own))
                ):
                    raise FactgapError(f"The results would overwrite {path}.", "Choose another --out.")
            for pattern in globs:
                if would_match(pattern, output):
                    raise FactgapError(
                        f"{pattern} would take in the result {output.name} as data.", "Choose another --out."
                    )

    def _chosen(self, rows: Iterable[Row], answers: Mapping[str, str], copies: Copies) -> ChosenEdits:
        return ChosenEdits(self._shapes, rows, answers, copies, self._in_common)
