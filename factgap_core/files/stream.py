"""The rows of a user's data as a stream of turns, which holds one row at a time and a count of each id."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import FileOptions
from factgap_core.files.columns import Ambiguous
from factgap_core.files.formats import names_in, open_table
from factgap_core.files.shapes import Shapes
from factgap_core.files.table import Fault
from factgap_core.progress import log
from factgap_core.storage.spilling import Spool, repeated


@dataclass
class Turn:
    """One thing that the assistant says."""

    fact: Fact
    """Its id is unique in the file."""
    reason: str | None = None
    """Why, by its structure alone, the turn is no fact. Its question or its answer may then be empty."""


@dataclass(frozen=True)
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


class RowStream:
    """Reading raises FactgapError at the first malformed row, unless `options.skip_malformed` is set."""

    def __init__(self, data: Any, options: FileOptions) -> None:
        self.name = ", ".join(names_in(data)) or f"The {type(data).__name__}"
        self.table = open_table(data, options, self.name)
        self.shapes = Shapes(self.table, options.columns, self.name)
        self.malformed: list[Malformed] = []
        self._skip_malformed = options.skip_malformed

    def turns(self) -> Iterator[Turn]:
        turns = (turn for row in self.rows() for turn in row.turns)
        return numbered(turns, lambda: (fact for fact, _ in self.shapes.all_turns()))

    def rows(self) -> Iterator[Row]:
        """Repeated facts still share their id: see `numbered`."""
        first_remedy, read = "Give it a row for each fact.", 0
        for index, (line, fields) in enumerate(self.table.rows()):
            origin = self.table.origin()
            try:
                if isinstance(fields, Fault):
                    raise fields
                turns = tuple(Turn(fact, reply.reason) for fact, reply in self.shapes.turns(fields))
            except Fault as fault:
                cause = f"{self.name}, {self.table.unit} {line}{origin} {fault.cause}."
                if not self._skip_malformed:
                    otherwise = "" if isinstance(fault, Ambiguous) else " --skip-malformed leaves such rows out."
                    raise FactgapError(cause, fault.remedy + otherwise) from None
                first_remedy = first_remedy if self.malformed else fault.remedy
                self.malformed.append(Malformed(line, cause))
            else:
                read += 1
                yield Row(index, line, turns)
        if not read:
            why = f" that can be read. {self.malformed[0].cause}" if self.malformed else "."
            raise FactgapError(f"{self.name} has no rows{why}", first_remedy)
        for row in self.malformed[:10]:
            log.warning("%s", row.cause)
        if self.malformed:
            log.warning("Skipped as malformed: %s of %s rows.", f"{len(self.malformed):,}", f"{index + 1:,}")


def numbered(turns: Iterable[Turn], every_fact: Callable[[], Iterable[Fact]]) -> Iterator[Turn]:
    """Gives each repeat of a fact its suffix, in place, as `facts.number_repeats` does: in the order of relations.

    A later row may have an earlier relation, so `every_fact` is gone through once, when the first relation is met.
    """
    seen: Counter[tuple[str, str]] = Counter()
    earlier: dict[tuple[str, str], int] | None = None
    for turn in turns:
        own, relation = turn.fact.id, turn.fact.relation or ""
        if relation and earlier is None:
            earlier = _copies_in_earlier_relations(every_fact())
        seen[own, relation] += 1
        number = seen[own, relation] + (earlier.get((own, relation), 0) if earlier else 0)
        if number > 1:
            fields: dict[str, Any] = vars(turn.fact) | {"id": f"{own}-{number}"}
            turn.fact = Fact.model_construct(turn.fact.model_fields_set, **fields)
        yield turn


def with_unique_ids(rows: Spool[Row]) -> Spool[Row]:
    """Only the facts that are repeated are counted in memory."""

    def plain_id(turn: Turn) -> str:
        return turn.fact.id.partition("-")[0]

    def repeats_in(some: Iterable[Row]) -> Iterator[Turn]:
        return (turn for row in some for turn in row.turns if plain_id(turn) in repeats)

    def renumbered() -> Iterator[Row]:
        waiting: deque[Turn] = deque()
        numbering = numbered(iter(waiting.popleft, None), lambda: (turn.fact for turn in repeats_in(rows)))
        for row in rows:
            for turn in repeats_in([row]):
                waiting.append(turn)
                next(numbering)
            yield row

    repeats = repeated(plain_id(turn) for row in rows for turn in row.turns)
    return Spool(renumbered()) if repeats else rows


def _copies_in_earlier_relations(facts: Iterable[Fact]) -> dict[tuple[str, str], int]:
    # A fact that has its suffix already is counted under its plain id.
    copies = Counter((fact.id.partition("-")[0], fact.relation or "") for fact in facts)
    earlier, last_id, so_far = {}, None, 0
    for own, relation in sorted(copies):
        if own != last_id:
            last_id, so_far = own, 0
        else:
            earlier[own, relation] = so_far
        so_far += copies[own, relation]
    return earlier
