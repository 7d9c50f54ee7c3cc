"""Which rows of a file are to be written, and with what edits, at a byte a row."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

from factgap_core.data.files.copying import NewTurn, OtherColumns, copied
from factgap_core.data.files.rewriting import answered
from factgap_core.data.files.shapes import Shapes
from factgap_core.data.files.stream import Row
from factgap_core.data.files.table import Edit, Fields
from factgap_core.spilling import Shelf

Copies = Mapping[int, Sequence[NewTurn]]
"""By a row's index, the new rows that take its form and follow it."""
_LEFT_OUT, _AS_IT_IS, _ANSWERED = range(3)


class ChosenEdits(Mapping[int, Sequence[Edit | None]]):
    """What a table's `write` and `select` take. `rows` may come in any order."""

    def __init__(
        self,
        shapes: Shapes,
        rows: Iterable[Row],
        answers: Mapping[str, str],
        copies: Copies,
        other_columns: Callable[[], OtherColumns],
    ) -> None:
        self._shapes, self._marks = shapes, bytearray()
        self._answers: Shelf[list[str | None]] = Shelf()
        for row in rows:
            self._marks.extend(bytes(max(row.index + 1 - len(self._marks), 0)))
            self._marks[row.index] = _AS_IT_IS
            if any(turn.fact.id in answers for turn in row.turns):
                self._marks[row.index] = _ANSWERED
                self._answers[str(row.index)] = [answers.get(turn.fact.id) for turn in row.turns]
        numbers = count(1)
        self._copies = {
            index: [partial(copied, shapes, other_columns(), new, next(numbers)) for new in copies[index]]
            for index in sorted(copies)
            if self._mark(index)
        }

    def __getitem__(self, index: int) -> list[Edit | None]:
        if self._mark(index) == _LEFT_OUT:
            raise KeyError(index)
        edit = partial(self._edit, self._answers[str(index)]) if self._mark(index) == _ANSWERED else None
        return [edit, *self._copies.get(index, ())]

    def __iter__(self) -> Iterator[int]:
        return (index for index, mark in enumerate(self._marks) if mark != _LEFT_OUT)

    def __len__(self) -> int:
        return len(self._marks) - self._marks.count(_LEFT_OUT)

    def _mark(self, index: int) -> int:
        return self._marks[index] if 0 <= index < len(self._marks) else _LEFT_OUT

    def _edit(self, answers: list[str | None], fields: Fields) -> Fields:
        pairs = zip(self._shapes.turns(fields), answers, strict=True)
        return answered(fields, [(reply, answer) for (_, reply), answer in pairs if answer is not None])
