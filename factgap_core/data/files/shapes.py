"""From one row to its assistant turns, whatever its shape."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from pydantic import ValidationError

from factgap_core.data.files import chat
from factgap_core.data.files.choices import Question, convention_of, question_of
from factgap_core.data.files.columns import ALIASES, Layout, key, layout_of
from factgap_core.data.files.table import Fault, Fields, Table
from factgap_core.data.files.turns import EMPTY, MEDIA, Reply
from factgap_core.data.files.values import Number, looks_nested, text_of, unpacked
from factgap_core.facts import Fact, fact_id
from factgap_core.file_options import Columns
from factgap_core.progress import log

_RECORD = {"id", "question", "answers", "relation", "subject", "choices", "evidence"}
_ALL_SET = set(Fact.model_fields)
"""Shared by every fact read here. A set for each would be half of a large file's memory."""
_FILL_IN = "Fill it in, or delete the row."


class Shapes:
    """Reads the rows of one table. Each row has the shape that its own columns give it."""

    def __init__(self, table: Table, columns: Columns, name: str) -> None:
        self._table, self._name = table, name
        self._layout = lru_cache(1024)(lambda names: layout_of(names, columns))
        self._named = columns != Columns()

    def turns(self, fields: Fields) -> list[tuple[Fact, Reply]]:
        if not self._named and _RECORD <= fields.keys() <= _ALL_SET and isinstance(fields["answers"], list):
            return [_record(fields)]
        layout = self._layout(tuple(fields))
        replies = self._conversation(fields, layout) if layout.messages else self._exchange(fields, layout)
        if not replies:
            raise Fault("has no assistant turn", "Add the reply that is to be trained on, or delete the row.")
        system, passage = _text(fields, layout.system), _passage(fields, layout.context)
        relation, subject = _text(fields, layout.relation), _text(fields, layout.subject)
        media = layout.media is not None and fields[layout.media] not in (None, "", [])
        turns = []
        for reply in replies:
            reply.reason = reply.reason or (MEDIA if media else None)
            values: dict[str, Any] = {
                "question": reply.question,
                "answers": reply.answers,
                "relation": sys.intern(relation) or None,
                "subject": subject or None,
                "choices": reply.choices,
                "evidence": None,
                "system": sys.intern(reply.system or system) or None,
                "history": reply.history,
                "passage": sys.intern(passage) or None,
            }
            turns.append((Fact.model_construct(_ALL_SET, id=fact_id(values), **values), reply))
        return turns

    def _conversation(self, fields: Fields, layout: Layout) -> list[Reply]:
        assert layout.messages
        return list(chat.replies(chat.messages_of(fields[layout.messages], layout.messages)))

    def _exchange(self, fields: Fields, layout: Layout) -> list[Reply]:
        assert layout.question
        column = layout.answers[0]
        prompt, completion = unpacked(fields[layout.question]), unpacked(fields[column])
        if chat.is_conversation(prompt):
            before = chat.messages_of(prompt, layout.question)
        else:
            asked = "\n\n".join(filter(None, (_text(fields, layout.question), _text(fields, layout.input))))
            if not asked:
                raise Fault("has no question", _FILL_IN)
            before = [*_history(fields, layout.history), chat.Message("user", asked)]
        # A trainer takes no loss on a prompt's own turns. LLaMA-Factory, whose column `history` is, trains on it.
        first = len(before) if chat.is_conversation(prompt) else 0
        if chat.is_conversation(completion):
            return list(chat.replies(before + chat.messages_of(completion, column), first))
        *earlier, reply = chat.replies([*before, chat.Message("assistant", "...")], first)
        reply.places = tuple((name,) for name in layout.answers)
        if layout.choices and (question := question_of(fields, layout)):
            reply.choices, reply.answers = question.choices, (question.right(self._convention),)
        elif answers := _answers(fields, layout):
            reply.answers = answers
        elif layout.context and isinstance(completion, dict | list):  # SQuAD 2.0
            reply.answers, reply.reason = ("",), "the passage has no answer to the question"
        elif layout.is_reply and isinstance(completion, str):
            reply.answers, reply.reason = ("",), EMPTY
        else:
            raise Fault("has no answer", _FILL_IN)
        return [*earlier, reply]

    @cached_property
    def _convention(self) -> str | None:
        convention, rival = convention_of(self._questions())
        if rival:
            log.warning(
                "%s: the answers are read as %s, but could also be %s. If they are, write them as letters.",
                *(self._name, convention, rival),
            )
        return convention

    def _questions(self) -> Iterator[Question]:
        for _, fields in self._table.rows():
            with suppress(Fault):  # it is reported when its row's turn comes
                if not isinstance(fields, Fault) and (layout := self._layout(tuple(fields))).choices:
                    yield from filter(None, [question_of(fields, layout)])


def _record(fields: Fields) -> tuple[Fact, Reply]:
    """A row that factgap wrote itself. Its `history` is context alone."""
    answers = tuple(text_of(answer, "answers") for answer in fields["answers"])
    try:
        fact = Fact(**{**fields, "id": "", "question": text_of(fields["question"], "question"), "answers": answers})
    except (ValidationError, TypeError) as error:
        reason = f"`{error.errors()[0]['loc'][0]}` is wrong" if isinstance(error, ValidationError) else error
        raise Fault(f"is not a fact as factgap writes them: {reason}", "Correct or delete the row.") from None
    return fact, Reply(fact.question, fact.answers, (("answers",),))


def _text(fields: Fields, column: str | None) -> str:
    return "" if column is None else text_of(fields[column], column)


def _passage(fields: Fields, column: str | None) -> str:
    if column is None or not isinstance(fields[column], list | tuple):
        return _text(fields, column)
    return "\n\n".join(text_of(paragraph, column) for paragraph in fields[column])


def _history(fields: Fields, column: str | None) -> list[chat.Message]:
    pairs = unpacked(fields[column]) if column else None
    if not column or not isinstance(pairs, list | tuple):
        return []
    if chat.is_conversation(pairs):
        return chat.messages_of(pairs, column)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise Fault(f"has a `{column}` that is not a list of pairs", 'Write it as [["question", "answer"], ...].')
    spoken = [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    messages = chat.messages_of(spoken, column)
    for index, message in enumerate(messages):
        message.place = (column, *divmod(index, 2))
    return messages


def _answers(fields: Fields, layout: Layout) -> tuple[str, ...]:
    texts = (text_of(wording, column) for column in layout.answers for wording in _wordings(fields[column], column))
    return tuple(dict.fromkeys(filter(None, texts)))


def listed_in(cell: Any, column: str) -> Any:
    """The list of wordings that a cell spells out, or the cell itself if it is one answer, such as `[0, 1]`."""
    if not looks_nested(cell):
        return cell
    value = unpacked(cell)
    if key(column) in ALIASES:
        if value is cell:
            raise Fault(f"has `{column}` that look like a list but are not JSON: {cell[:80]}", 'Write ["one", "two"].')
        return value
    texts = isinstance(value, list) and value and all(isinstance(v, str) and not isinstance(v, Number) for v in value)
    return value if texts and key(column) == "answer" else cell


def _wordings(cell: Any, column: str) -> list[Any]:
    value = listed_in(cell, column)
    if isinstance(value, dict) and "text" in value:  # SQuAD on the Hub
        value = value["text"]
    elif isinstance(value, dict) and "value" in value and isinstance(value.get("aliases"), list):  # TriviaQA
        value = [value["value"], *value["aliases"]]
    wordings = value if isinstance(value, list | tuple) else [value]
    return [item["text"] if isinstance(item, dict) and "text" in item else item for item in wordings]
