"""Which rows of a file are to be written, and with what edits, at a byte a row.

A turn that is made to decline leaves its answer in none of the row's columns or later turns.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

from factgap_core.files.old_answer import OldAnswer
from factgap_core.files.rewriting import InCommon, NewTurn, answered, copied, ended_after, texts_after, with_question
from factgap_core.files.shapes import Shapes
from factgap_core.files.stream import Row
from factgap_core.files.table import Edit, Fields
from factgap_core.files.turns import EMPTY
from factgap_core.storage.spilling import Shelf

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
        common: InCommon,
    ) -> None:
        self._abstained, self._marks = partial(abstained, shapes, common), bytearray()
        self._answers: Shelf[list[str | None]] = Shelf()
        for row in rows:
            self._marks.extend(bytes(max(row.index + 1 - len(self._marks), 0)))
            self._marks[row.index] = _AS_IT_IS
            if any(turn.fact.id in answers for turn in row.turns):
                self._marks[row.index] = _ANSWERED
                self._answers[str(row.index)] = [answers.get(turn.fact.id) for turn in row.turns]
        numbers = count(1)
        self._copies = {
            index: [partial(copied, shapes, common, new, next(numbers)) for new in copies[index]]
            for index in sorted(copies)
            if self._mark(index)
        }

    def __getitem__(self, index: int) -> list[Edit | None]:
        if self._mark(index) == _LEFT_OUT:
            raise KeyError(index)
        edit = partial(self._abstained, self._answers[str(index)]) if self._mark(index) == _ANSWERED else None
        return [edit, *self._copies.get(index, ())]

    def __iter__(self) -> Iterator[int]:
        return (index for index, mark in enumerate(self._marks) if mark != _LEFT_OUT)

    def __len__(self) -> int:
        return len(self._marks) - self._marks.count(_LEFT_OUT)

    def _mark(self, index: int) -> int:
        return self._marks[index] if 0 <= index < len(self._marks) else _LEFT_OUT


def abstained(shapes: Shapes, common: InCommon, answers: Sequence[str | None], fields: Fields) -> Fields:
    """The columns that change. `answers` has what each turn is to say instead, or None."""
    turns, new = shapes.turns(fields), list(answers)
    declining = [place for place, answer in enumerate(answers) if answer is not None]
    for place in declining:
        fact, reply = turns[place]
        old = OldAnswer(fact)
        for other, (_, beside) in enumerate(turns):
            # In Alpaca's rows the last exchange has columns of its own, and so cannot be cut off.
            must_stay = other > place and beside.places[0][0] != reply.places[0][0]
            if beside.reason == EMPTY and (beside.question, beside.history) == (reply.question, reply.history):
                new[other] = ""  # its thoughts, in a message of their own
            elif must_stay and not old.is_commonplace and old.is_in(f"{beside.question}\n{beside.answers[0]}"):
                new[other] = answers[place]
    row = {**fields, **answered(shapes, common, fields, turns, new)}
    for place in reversed(declining) if len(turns) > 1 else ():
        row |= _without_later_mentions(shapes, row, place, OldAnswer(turns[place][0]))
    return {column: value for column, value in row.items() if value is not fields[column]}


def _without_later_mentions(shapes: Shapes, row: Fields, place: int, old: OldAnswer) -> dict[str, Any]:
    """The conversation ends before the first exchange that names the answer."""
    if old.is_commonplace:
        return {}
    reply, *later = (reply for _, reply in shapes.turns(row)[place:])
    column = reply.places[0][0]
    changes: dict[str, Any] = {}
    if old.is_in(texts_after(row, reply)):
        beside = (one for one in later if one.places[0][0] == column)
        clean = takewhile(lambda one: not old.is_in(texts_after(row, reply, until=one)), beside)
        changes |= ended_after(row, [reply, *clean][-1], [reply, *later][-1])
    names = re.compile(rf"(?i)(?<!\w)(?:{'|'.join(map(re.escape, old.wordings))})(?!\w)")
    for one in later:
        if one.places[0][0] != column and names.search(one.question):
            for name in shapes.columns_of_turns(row) - {column}:
                changes[name] = with_question(row[name], one.question, names.sub("it", one.question))
    return changes
