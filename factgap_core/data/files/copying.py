"""Makes a new row in the form of one that a file has: the same columns and wrapping, around another question.

Every copy is read again, so a row that would not say just what was meant is never written.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from factgap_core.data.files.columns import key
from factgap_core.data.files.rewriting import answered
from factgap_core.data.files.shapes import Shapes
from factgap_core.data.files.table import Fault, Fields
from factgap_core.data.files.turns import FoundReply
from factgap_core.data.files.values import Number, as_json, text_of, unpacked

_AN_ID = re.compile(r"(?:\w+_)?(?:id|idx|index|uid|uuid)")
_A_NUMBER_OR_FLAG = re.compile(r"(?i)-?\d+(?:\.\d+)?|true|false")
_SPEAKERS = ("role", "from", "author", "type")


@dataclass(frozen=True)
class NewTurn:
    question: str
    answer: str | None = None
    """None keeps the row's answer and all that the row says about it."""
    subject: str | None = None


@dataclass(frozen=True)
class OtherColumns:
    """What the rows hold besides their turns."""

    varying: Collection[str]
    """Those that differ between rows, and so describe a row's own fact."""
    ids: Mapping[str, int | None]
    """Those that tell every row from every other, each with its highest value if it holds whole numbers."""

    @classmethod
    def of(cls, rows: Iterable[Fields]) -> "OtherColumns":
        first: dict[str, Any] = {}
        varying: set[str] = set()
        ids: dict[str, list[str]] = {}
        for fields in rows:
            for column, value in fields.items():
                if first.setdefault(column, value) != value:
                    varying.add(column)
                if _AN_ID.fullmatch(key(column)) and isinstance(value, str | int):
                    ids.setdefault(column, []).append(str(value))
        unique = {column: values for column, values in ids.items() if len(set(values)) == len(values) > 1}
        return cls(varying, {c: max(map(int, v)) if all(map(str.isdecimal, v)) else None for c, v in unique.items()})

    def new_id(self, column: str, old: Any, number: int) -> Any:
        highest = self.ids[column]
        return f"added-{number}" if highest is None else type(old)(highest + number)


def copied(shapes: Shapes, others: OtherColumns, new: NewTurn, number: int, fields: Fields) -> Fields:
    """The columns in which the copy differs from the row. Of a conversation, it has the first exchange alone.

    `number` counts the file's copies from 1. Raises Fault if the copy would not read as it should.
    """
    old, reply = shapes.turns(fields)[0]
    row = {**fields, **_first_exchange(fields, reply)}
    if new.answer is not None:
        row |= answered(row, [(reply, new.answer)])
    spoken = shapes.columns_of_turns(fields)
    for column, value in row.items():
        if column not in spoken and _keeps_the_old_answer(value, old.question, old.answer, new):
            raise Fault(f"spells out its exchange again in `{column}`", "Remove that column.")
        if column in others.ids:
            row[column] = others.new_id(column, value, number)
        elif column in spoken or _holds(value, old.question):
            row[column] = _with_question(value, old.question, new.question)
        elif new.answer is not None and key(column) == "subject" and value == old.subject:
            row[column] = new.subject or ""
        elif new.answer is not None and column in others.varying:
            row[column] = _emptied(value)
    answers = old.answers if new.answer is None else (text_of(new.answer, "answer"),)
    meant = [(text_of(new.question, "question"), answers, old.system, old.passage, (), None)]
    if meant != [(f.question, f.answers, f.system, f.passage, f.history, r.reason) for f, r in shapes.turns(row)]:
        raise Fault("cannot be written again with another question", "Give its question a column or a message.")
    return {column: value for column, value in row.items() if value is not fields[column]}


def _first_exchange(fields: Fields, reply: FoundReply) -> Fields:
    column, *way = reply.places[0]
    assert isinstance(column, str)
    messages = unpacked(fields[column])
    if not (way and isinstance(way[0], int) and isinstance(messages, list) and way[0] + 1 < len(messages)):
        return {}
    return {column: messages[: way[0] + 1] if messages is fields[column] else as_json(messages[: way[0] + 1])}


def _holds(value: Any, question: str) -> bool:
    return isinstance(value, str) and question in value


def _keeps_the_old_answer(value: Any, question: str, answer: str, new: NewTurn) -> bool:
    """As a second rendering of the row would, in a template that `answered` does not know."""
    said = value.partition(question)[2] if _holds(value, question) else ""
    return new.answer is not None and answer in said and new.answer not in said


def _with_question(value: Any, old: str, new: str) -> Any:
    """In the first place that has it, since an answer or a thought may quote it. Unchanged values are not copied."""
    inner = unpacked(value)
    if inner is not value:
        changed = _with_question(inner, old, new)
        return value if changed is inner else as_json(changed)
    if isinstance(value, dict | list | tuple):
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            if place not in _SPEAKERS and (changed := _with_question(item, old, new)) is not item:
                copy: Any = dict(value) if isinstance(value, dict) else list(value)
                copy[place] = changed
                return copy
    return value.replace(old, new, 1) if _holds(value, old) else value


def _emptied(value: Any) -> Any:
    """Of the same type. A number or a flag stays, since it may be a weight that the trainer needs."""
    if isinstance(value, dict):
        return {name: _emptied(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return []
    return (
        ""
        if isinstance(value, str) and not (isinstance(value, Number) or _A_NUMBER_OR_FLAG.fullmatch(value))
        else value
    )
