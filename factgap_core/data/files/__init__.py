"""A user's own file, in any format and shape: its rows, each row's assistant turns, and some rows written again.

A format (`formats.py`) gives rows of named values and knows nothing of facts. A shape (`shapes.py`) finds the turns in
one such row and knows nothing of files. docs/formats.md describes both.
"""

import gc
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from factgap_core.data.files.formats import open_table
from factgap_core.data.files.rewriting import answered
from factgap_core.data.files.shapes import Shapes
from factgap_core.data.files.table import Chosen, Fault, Fields
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import FileOptions
from factgap_core.progress import log
from factgap_core.storage import replacing

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any
"""A path, a Hub data set's name, a list of dicts, a pandas DataFrame or a `datasets.Dataset`."""


@dataclass(slots=True)
class Turn:
    """One thing that the assistant says."""

    fact: Fact
    """Its id is unique in the file."""
    reason: str | None = None
    """Why, by its structure alone, the turn is no fact. Its question or its answer may then be empty."""


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    """Its position among the file's rows, malformed ones included, from 0."""
    line: int
    """Where a person would look for it: a line or a row (`FactFile.unit`), from 1."""
    turns: tuple[Turn, ...]
    """One or more."""


@dataclass(frozen=True, slots=True)
class Malformed:
    line: int
    cause: str
    """A sentence that names the file and the line."""


class FactFile:
    """Reading raises FactgapError at the first malformed row, unless `options.skip_malformed` is set."""

    name: str
    """For messages."""
    path: Path | None
    """None for a Hub data set or a Python object."""
    rows: list[Row]
    """In file order. There is at least one."""
    malformed: list[Malformed]
    """The rows that were skipped. They are not among `rows`, and are never written."""

    def __init__(self, data: Data, options: FileOptions | None = None) -> None:
        options = options or FileOptions()
        named = isinstance(data, str | os.PathLike)
        self.name = str(data) if named else f"The {type(data).__name__}"
        self.path = Path(data) if named and Path(data).exists() else None  # type: ignore[arg-type]
        self._table = open_table(data, options, self.name)
        self._shapes = Shapes(self._table, options.columns, self.name)
        self.rows, self.malformed = [], []
        with _without_collection():
            self._read(options.skip_malformed)
            self._number_repeats()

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

    def write(self, path: Path, rows: Iterable[Row], answers: Mapping[str, str] | None = None) -> None:
        """Write some rows, or none, in the file's own format, columns and order. The result is whole or absent.

        `answers` maps the ids of some turns' facts to what those turns are to say instead. Nothing else changes.
        """
        self.protect(path)
        with replacing(path) as scratch:
            self._table.write(scratch, self._chosen(rows, answers or {}))

    def select(self, rows: Iterable[Row], answers: Mapping[str, str] | None = None) -> Any:
        """As `write`, but to a new list, DataFrame or Dataset, whichever was read. None if a file or the Hub was."""
        return self._table.select(self._chosen(rows, answers or {}))

    def protect(self, *outputs: Path) -> None:
        """Refuse outputs that are the input, by any name, or that hold it or lie in it. Call it before long work."""
        for output in outputs if self.path else ():
            assert self.path
            own, other = self.path.resolve(), output.resolve()
            if own.is_relative_to(other) or other.is_relative_to(own) or (other.exists() and other.samefile(own)):
                raise FactgapError(f"The results would overwrite {self.path}.", "Choose another --out.")

    def _read(self, skip: bool) -> None:
        first_remedy = "Give it a row for each fact."
        for index, (line, fields) in enumerate(self._table.rows()):
            try:
                if isinstance(fields, Fault):
                    raise fields
                turns = tuple(Turn(fact, reply.reason) for fact, reply in self._shapes.turns(fields))
                self.rows.append(Row(index, line, turns))
            except Fault as fault:
                cause = f"{self.name}, {self.unit} {line} {fault.cause}."
                if not skip:
                    raise FactgapError(cause, f"{fault.remedy} --skip-malformed leaves such rows out.") from None
                first_remedy = first_remedy if self.malformed else fault.remedy
                self.malformed.append(Malformed(line, cause))
        if not self.rows:
            why = f" that can be read. {self.malformed[0].cause}" if self.malformed else "."
            raise FactgapError(f"{self.name} has no rows{why}", first_remedy)
        for row in self.malformed[:10]:
            log.warning("%s", row.cause)
        if self.malformed:
            total = len(self.rows) + len(self.malformed)
            log.warning("Skipped as malformed: %s of %s rows.", f"{len(self.malformed):,}", f"{total:,}")

    def _number_repeats(self) -> None:
        """As `facts.number_repeats`, but in place, or a file of repeats would be in memory twice."""
        seen: Counter[str] = Counter()
        for turn in sorted(self.turns, key=lambda turn: turn.fact.relation or ""):
            seen[own := turn.fact.id] += 1
            if seen[own] > 1:
                fields: dict[str, Any] = vars(turn.fact) | {"id": f"{own}-{seen[own]}"}
                turn.fact = Fact.model_construct(turn.fact.model_fields_set, **fields)

    def _chosen(self, rows: Iterable[Row], answers: Mapping[str, str]) -> Chosen:
        return {
            row.index: partial(self._edit, row, answers) if any(t.fact.id in answers for t in row.turns) else None
            for row in sorted(rows, key=lambda row: row.index)
        }

    def _edit(self, row: Row, answers: Mapping[str, str], fields: Fields) -> Fields:
        pairs = zip(row.turns, self._shapes.turns(fields), strict=True)
        return answered(
            fields, ((reply, answers[turn.fact.id]) for turn, (_, reply) in pairs if turn.fact.id in answers)
        )


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector would walk all rows read so far, again and again, and find no garbage among them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
