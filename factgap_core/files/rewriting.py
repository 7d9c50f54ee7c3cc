"""Puts another answer or question in a row, or in a copy of it, in the form that the old one had.

The columns stay, and so do an answer's tags, such as `<think>` and `<answer>`, with nothing else in them. Every copy is
read again, so a row that would not say just what was meant is never written.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from factgap_core.facts import Fact
from factgap_core.files.chat import final_answer, kind_of_part
from factgap_core.files.columns import key
from factgap_core.files.old_answer import AN_ID, SPEAKERS, OldAnswer, emptied, is_named_for_an_answer
from factgap_core.files.shapes import Shapes, listed_in
from factgap_core.files.table import Fault, Fields
from factgap_core.files.turns import FoundReply, Place
from factgap_core.files.values import Number, as_json, text_of, unpacked

_THOUGHT = re.compile(r"(<think(?:ing)?>\s*).*?(\s*</think(?:ing)?>)", re.DOTALL)
_TAG = r"<[^<>\s]+>|\[/?[A-Z_]{3,}\]"
_TAGS_AND_SPACE = rf"(?:\s|{_TAG})*+"
_A_NUMBER_OR_FLAG = re.compile(r"(?i)-?\d+(?:\.\d+)?|true|false")


@dataclass(frozen=True)
class InCommon:
    every_row: Callable[[], Iterable[Fields]]
    every_answer: Callable[[], Iterable[str]]

    @cached_property
    def varying(self) -> Collection[str]:
        """The columns that differ between rows, and so describe a row's own fact."""
        first: dict[str, Any] = {}
        varying: set[str] = set()
        for fields in self.every_row():
            varying.update(column for column, value in fields.items() if first.setdefault(column, value) != value)
        return varying

    @cached_property
    def ids(self) -> Mapping[str, int | None]:
        """The columns that tell every row from every other, each with its highest value if it holds whole numbers."""
        ids: dict[str, list[str]] = {}
        for fields in self.every_row():
            for column, value in fields.items():
                if AN_ID.fullmatch(key(column)) and isinstance(value, str | int):
                    ids.setdefault(column, []).append(str(value))
        unique = {column: values for column, values in ids.items() if len(set(values)) == len(values) > 1}
        return {column: max(map(int, own)) if all(map(str.isdecimal, own)) else None for column, own in unique.items()}

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """Those that every answer has, in the same order, although they are none that the reader takes off."""
        each = map(tags_around, self.every_answer())
        first = next(each, ())
        return first if first and all(tags == first for tags in each) else ()

    def new_id(self, column: str, old: Any, number: int) -> Any:
        highest = self.ids[column]
        return f"added-{number}" if highest is None else type(old)(highest + number)


@dataclass
class _NewAnswer:
    text: str
    end_marker: str
    file_tags: tuple[str, ...]
    swaps: list[tuple[str, str]] = field(default_factory=list)
    """Each text that it has replaced, with what stands there now."""

    def in_place_of(self, old: str) -> str:
        new = wrapped_like(old, self.text, self.end_marker, self.file_tags)
        self.swaps.append((old, new))
        return new


def answered(
    shapes: Shapes,
    common: InCommon,
    fields: Fields,
    turns: Sequence[tuple[Fact, FoundReply]],
    answers: Sequence[str | None],
) -> dict[str, Any]:
    """The columns that change if the row's `turns` give these `answers`. None leaves a turn as it is.

    Neither an old answer nor the reasoning that led to it stays in any other column.
    """
    row, spoken = dict(fields), shapes.columns_of_turns(fields)
    changed = [(*turn, answer) for turn, answer in zip(turns, answers, strict=True) if answer is not None]
    for fact, reply, answer in reversed(changed):  # a change to a rendered text moves the spans after it
        new_answer = _NewAnswer(answer, reply.end_marker, common.tags)
        for column, *way in reply.places:
            assert isinstance(column, str)
            value = unpacked(row[column]) if way else listed_in(row[column], column)
            new = _replaced(value, tuple(way), new_answer)
            row[column] = new if value is row[column] else as_json(new)
        if fact.answer:
            row |= _other_columns(row, spoken, common, OldAnswer(fact), new_answer)
    return {column: value for column, value in row.items() if value is not fields[column]}


def _other_columns(row: Fields, spoken: set[str], common: InCommon, old: OldAnswer, new: _NewAnswer) -> dict[str, Any]:
    changes, first_line = {}, old.question.partition("\n")[0]
    others = {column: value for column, value in row.items() if column not in spoken and key(column) != "subject"}
    for column, value in others.items():
        changes[column] = old.taken_out_of(value, column, column in common.varying)
    swaps = [*new.swaps, *((value, "") for column, value in others.items() if value and changes[column] == "")]
    for column, value in others.items():
        # Alpaca's `text` is the whole row in its template, and trainers prefer it to the other columns.
        if key(column).endswith("text") and isinstance(value, str) and first_line in value:
            before, _, after = value.partition(first_line)
            for said, instead in sorted(swaps, key=lambda swap: -len(swap[0])):
                after = instead.strip().join(after.rsplit(said.strip(), 1)) if said.strip() else after
            after = _THOUGHT.sub(r"\1\2", after)
            is_clean = old.is_commonplace or not old.is_in((first_line + after).replace(new.text, " "))
            changes[column] = before + first_line + after if is_clean else ""
    return changes


def _replaced(value: Any, way: Place, answer: _NewAnswer) -> Any:
    if not way:
        return _like(value, answer)
    if isinstance(way[0], slice):
        return value[: way[0].start] + answer.in_place_of(value[way[0]]) + value[way[0].stop :]
    if isinstance(value, dict):  # a message may have its own way to its old answer, such as `reasoning_content`
        cleared = {name: emptied(item) for name, item in value.items() if is_named_for_an_answer(name)}
        return value | cleared | {way[0]: _replaced(value.get(way[0]), way[1:], answer)}
    return [_replaced(item, way[1:], answer) if at == way[0] else item for at, item in enumerate(value)]


def _like(old: Any, answer: _NewAnswer) -> Any:
    if isinstance(old, list | tuple):
        texts = (item for item in old if kind_of_part(item) == "text")
        return [_like(next(texts, ""), answer)]
    if isinstance(old, dict):  # a part of a message, or SQuAD's or TriviaQA's answers
        wordings = {name: value for name, value in old.items() if _is_wording(name) and value is not None}
        new = {name: _like(value, answer) for name, value in wordings.items()}
        if "answer_start" in old:
            new["answer_start"] = [-1] if isinstance(old["answer_start"], list) else -1
        return old | (new or {"text": answer.text})
    return answer.in_place_of(old) if isinstance(old, str) and not isinstance(old, Number) else answer.text


def _is_wording(name: str) -> bool:
    return name.removeprefix("normalized_") in ("text", "value", "aliases")


def with_question(value: Any, old: str, new: str) -> Any:
    """In the first place that has it, since an answer or a thought may quote it. Unchanged values are not copied."""
    inner = unpacked(value)
    if inner is not value:
        changed = with_question(inner, old, new)
        return value if changed is inner else as_json(changed)
    if isinstance(value, dict | list | tuple):
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            if place not in SPEAKERS and (changed := with_question(item, old, new)) is not item:
                copy: Any = dict(value) if isinstance(value, dict) else list(value)
                copy[place] = changed
                return copy
    return value.replace(old, new, 1) if isinstance(value, str) and old in value else value


def ended_after(fields: Fields, reply: FoundReply, last: FoundReply) -> dict[str, Any]:
    """The reply's column without what is said after it. A rendered text keeps what closes the `last` reply."""
    column, *way = reply.places[0]
    assert isinstance(column, str)
    messages = unpacked(fields[column])
    if way and isinstance(way[0], slice):
        closing = last.places[0][-1]
        return {column: messages[: way[0].stop] + messages[closing.stop :]} if isinstance(closing, slice) else {}
    if not (way and isinstance(way[0], int) and isinstance(messages, list) and way[0] + 1 < len(messages)):
        return {}
    return {column: messages[: way[0] + 1] if messages is fields[column] else as_json(messages[: way[0] + 1])}


def texts_after(fields: Fields, reply: FoundReply, until: FoundReply | None = None) -> str:
    """All that the reply's column holds after it, thoughts included, up to the end of a later reply."""
    column, *way = reply.places[0]
    assert isinstance(column, str)
    end: Any = until.places[0][1] if until else None
    if way and isinstance(way[0], slice):
        return fields[column][way[0].stop : end and end.stop]
    if way and isinstance(way[0], int):
        return "\n".join(_texts_in(unpacked(fields[column])[way[0] + 1 : end and end + 1]))
    return ""


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in SPEAKERS]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield value


def tags_around(answer: str) -> tuple[str, ...]:
    """Those of an answer that opens with one."""
    return tuple(re.findall(_TAG, answer)) if re.match(_TAG, answer) else ()


def wrapped_like(old: str, new: str, end_marker: str = "", file_tags: tuple[str, ...] = ()) -> str:
    """`file_tags` are those that every answer of the file has after it is read. They are its form, and no markup."""
    said = final_answer(old).removesuffix(end_marker)
    start = _start_of(said, old)
    before, after = old[:start], old[start + len(said) :]
    if file_tags and tags_around(said) == file_tags:
        between = [found for found in re.finditer(rf"(?:{_TAG})|([^\s<\[](?:(?!{_TAG}).)*|\S)", said, re.S) if found[1]]
        if between:
            last = between[-1]
            before, after = before + said[: last.start()], said[last.start() + len(last[0].rstrip()) :] + after
    return _bare(before) + new + after


def _start_of(said: str, old: str) -> int:
    """The last place that is not within a tag, as the `a` of `</answer>` is."""
    tags = [found.span() for found in re.finditer(_TAG, old)]
    start = old.rfind(said)
    while start > 0 and any(opens < start < closes for opens, closes in tags):
        start = old.rfind(said, 0, start + len(said) - 1)
    return max(start, 0)


def _bare(text: str) -> str:
    """The tags and the space at both ends. What stands between them was the way to the old answer."""
    opening = re.match(_TAGS_AND_SPACE, text)[0]  # type: ignore[index]
    closing = ""
    for piece in reversed(re.split(f"({_TAG})", text[len(opening) :])):
        if piece.strip() and not re.fullmatch(_TAG, piece):
            return opening + piece[len(piece.rstrip()) :] + closing
        closing = piece + closing
    return opening + closing


@dataclass(frozen=True)
class NewTurn:
    question: str
    answer: str | None = None
    """None keeps the row's answer and all that the row says about it."""
    subject: str | None = None


def copied(shapes: Shapes, common: InCommon, new: NewTurn, number: int, fields: Fields) -> Fields:
    """The columns in which the copy differs from the row. Of a conversation, it has the first exchange alone.

    `number` counts the file's copies from 1. Raises Fault if the copy would not read as it should.
    """
    (old, reply), *later = turns = shapes.turns(fields)
    row = {**fields, **ended_after(fields, reply, turns[-1][1])}
    if new.answer is not None:
        row |= answered(shapes, common, row, turns[:1], [new.answer])
    spoken = shapes.columns_of_turns(fields)
    for column, value in row.items():
        is_a_rendering = _holds(fields[column], old.question) and not is_named_for_an_answer(column)
        is_not_rewritten = not value or any(_holds(value, fact.question) for fact, _ in later)
        if column not in spoken and is_a_rendering and is_not_rewritten:
            raise Fault(f"spells out its exchange again in `{column}`", "Remove that column.")
        if column in common.ids:
            row[column] = common.new_id(column, fields[column], number)
        elif column in spoken or _holds(value, old.question):
            row[column] = with_question(value, old.question, new.question)
        elif new.answer is not None and key(column) == "subject" and value == old.subject:
            row[column] = new.subject or ""
        elif new.answer is not None and column in common.varying:
            row[column] = _emptied(value)
    answers = old.answers
    if new.answer is not None:
        answer = text_of(new.answer, "answer")
        answers = (wrapped_like(old.answer, answer, file_tags=common.tags) if common.tags else answer,)
    meant = [(text_of(new.question, "question"), answers, old.system, old.passage, (), None)]
    if meant != [(f.question, f.answers, f.system, f.passage, f.history, r.reason) for f, r in shapes.turns(row)]:
        raise Fault("cannot be written again with another question", "Give its question a column or a message.")
    return {column: value for column, value in row.items() if value is not fields[column]}


def _holds(value: Any, question: str) -> bool:
    return isinstance(value, str) and question in value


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
