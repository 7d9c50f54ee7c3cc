"""From one row to its assistant turns, whatever its shape."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, fact_id
from factgap_core.file_options import Columns
from factgap_core.files import chat
from factgap_core.files.choices import (
    FROM_0,
    FROM_1,
    MultipleChoice,
    convention_of,
    multiple_choice_of,
    with_listed_choices,
)
from factgap_core.files.columns import ALIASES, ColumnLayout, key, layout_of, names_the_truth
from factgap_core.files.end_markers import EndMarkers, without_markup
from factgap_core.files.table import Fault, Fields, Table
from factgap_core.files.turns import EMPTY, MEDIA, THUMBS_DOWN, FoundReply
from factgap_core.files.values import Number, is_false, looks_nested, text_of, unpacked
from factgap_core.progress import log

_RECORD = {"id", "question", "answers", "relation", "subject", "choices", "evidence"}
_ALL_SET = set(Fact.model_fields)
"""Shared by every fact read here. A set for each would be half of a large file's memory."""
_FILL_IN = "Fill it in, or delete the row."
_MEDIA_FILE = re.compile(r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|opus|m4a|mp4|mov|avi|mkv|webm)\b")
_NOTHING: tuple[Any, ...] = (None, "", [], "[]", "NaN", "null", "None", [None], [""])
T = TypeVar("T")


class Shapes:
    """Reads the rows of one table. Each row has the shape that its own columns give it."""

    def __init__(self, table: Table, columns: Columns, name: str) -> None:
        self._table, self._name = table, name
        self._layout = lru_cache(1024)(lambda names: layout_of(names, columns))
        self._columns, self._named = columns, columns != Columns()
        self._end_markers = EndMarkers(lambda: self._from_every_row(self._exchanges), name)
        self._shared = lru_cache(64)(lambda text: text or None)
        """One copy of a system prompt or a passage serves all the rows that repeat it."""

    def turns(self, fields: Fields) -> list[tuple[Fact, FoundReply]]:
        if self._is_record(fields):
            return [_record(fields)]
        layout = self._layout(tuple(fields))
        replies = self._replies(fields, layout)
        system, passage = _system(fields, layout.system), _passage(fields, layout.context)
        relation, subject = _text(fields, layout.relation), _text(fields, layout.subject)
        reason = MEDIA if _has_media(fields, layout) else THUMBS_DOWN if self._is_bad(fields, layout) else None
        turns = []
        for reply in replies:
            reply.reason = reply.reason or reason
            self._take_off_end_marker(reply)
            values: dict[str, Any] = {
                **_as_judged(reply),
                "relation": self._shared(relation),
                "subject": subject or None,
                "evidence": None,
                "system": self._shared(reply.system or system),
                "history": reply.history,
                "passage": self._shared(passage),
            }
            turns.append((Fact.model_construct(_ALL_SET, id=fact_id(values), **values), reply))
        return turns

    def columns_of_turns(self, fields: Fields) -> set[str]:
        """Those that are read, but for the subject."""
        if self._is_record(fields):
            return set(fields) - {"id", "subject", "evidence"}
        layout = self._layout(tuple(fields))
        return layout.columns - {layout.subject}

    def is_a_preference(self, fields: Fields) -> bool:
        return not self._is_record(fields) and self._layout(tuple(fields)).chosen is not None

    def all_turns(self) -> Iterator[tuple[Fact, FoundReply]]:
        """Another pass through the table, without its malformed rows."""
        return self._from_every_row(self.turns)

    def _from_every_row(self, read: Callable[[Fields], list[T]]) -> Iterator[T]:
        for _, fields in self._table.rows():
            with suppress(Fault):  # it is reported when its row's turn comes
                yield from [] if isinstance(fields, Fault) else read(fields)

    def _is_record(self, fields: Fields) -> bool:
        return not self._named and _RECORD <= fields.keys() <= _ALL_SET and isinstance(fields["answers"], list)

    def _is_bad(self, fields: Fields, layout: ColumnLayout) -> bool:
        if layout.label is None or not is_false(fields[layout.label]):
            return False
        # In a column that is only called `label`, 0 is as often a class as a thumb.
        is_boolean = str(fields[layout.label]).strip().lower() == "false"
        return is_boolean or bool(self._columns.label) or key(layout.label) != "label"

    def _exchanges(self, fields: Fields) -> list[tuple[str, str]]:
        replies = self._replies(fields, self._layout(tuple(fields)))
        return [(reply.question, reply.answers[0]) for reply in replies if not reply.reason]

    def _take_off_end_marker(self, reply: FoundReply) -> None:
        _, reply.end_marker = self._end_markers.split(reply.answers[0])
        if reply.end_marker:
            reply.answers = tuple(dict.fromkeys(self._end_markers.split(answer)[0] for answer in reply.answers))
            reply.history = tuple((asked, self._end_markers.split(said)[0]) for asked, said in reply.history)

    def _replies(self, fields: Fields, layout: ColumnLayout) -> list[FoundReply]:
        replies = _conversation(fields, layout) if layout.messages else self._exchange(fields, layout)
        if not replies:
            raise Fault("has no assistant turn", "Add the reply that is to be trained on, or delete the row.")
        return replies

    def _exchange(self, fields: Fields, layout: ColumnLayout) -> list[FoundReply]:
        assert layout.question
        column = layout.answers[0]
        prompt, completion = unpacked(fields[layout.question]), unpacked(fields[column])
        if isinstance(prompt, dict) and "messages" in prompt:  # OpenAI's preference files
            prompt = prompt["messages"]
        if chat.is_conversation(prompt):
            before = chat.messages_of(prompt, layout.question)
        else:
            asked = "\n\n".join(filter(None, (_text(fields, layout.question), _text(fields, layout.input))))
            if not asked:
                raise Fault("has no question", _FILL_IN)
            before = [*_history(fields, layout.history), chat.Message("user", asked)]
        # A trainer takes no loss on a prompt's own turns. LLaMA-Factory, whose column `history` is, trains on it.
        first = len(before) if chat.is_conversation(prompt) or layout.chosen else 0
        if chat.is_conversation(completion):
            messages, trained_from = chat.completed(before, chat.messages_of(completion, column))
            return list(chat.replies(messages, trained_from if first or trained_from != len(before) else 0))
        *earlier, reply = chat.replies([*before, chat.Message("assistant", "...")], first)
        reply.places = tuple((name,) for name in layout.answers)
        if layout.choices and (question := multiple_choice_of(fields, layout)):
            reply.choices, reply.answers = question.choices, (question.right(self._convention),)
        elif answers := _answers(fields, layout):
            reply.answers = tuple(dict.fromkeys(filter(None, map(chat.final_answer, answers)))) or ("",)
            reply.reason = reply.reason or (None if reply.answers[0] else EMPTY)
        elif layout.context and isinstance(completion, dict | list):  # SQuAD 2.0
            reply.answers, reply.reason = ("",), "the passage has no answer to the question"
        elif layout.is_reply and isinstance(completion, str):
            reply.answers, reply.reason = ("",), EMPTY
        else:
            raise Fault("has no answer", _FILL_IN)
        return [*earlier, reply]

    @cached_property
    def _convention(self) -> str | None:
        convention, rival = convention_of(self._from_every_row(self._multiple_choice))
        if {convention, rival} == {FROM_0, FROM_1} and any(
            question.has_lettered_columns for question in self._from_every_row(self._multiple_choice)
        ):
            raise FactgapError(
                f"{self._name}: the answers could count the choices' columns from 0 or from 1.",
                "Write each answer as its letter. If they count from 1, name the columns option_1, option_2, …",
            )
        if rival:
            log.warning(
                "%s: the answers are read as %s, but could also be %s. If they are, write them as letters.",
                *(self._name, convention, rival),
            )
        return convention

    def _multiple_choice(self, fields: Fields) -> list[MultipleChoice]:
        layout = self._layout(tuple(fields))
        question = multiple_choice_of(fields, layout) if layout.choices else None
        return [question] if question else []


def _as_judged(reply: FoundReply) -> dict[str, Any]:
    """A fact's question, answers and choices. The reply keeps them as the row spells them, to be found there again."""
    if reply.reason or reply.choices:
        return {"question": reply.question, "answers": reply.answers, "choices": reply.choices}
    answers = tuple(dict.fromkeys(without_markup(answer, reply.question) for answer in reply.answers))
    if listed := with_listed_choices(reply.question, answers[0]):
        return {"question": listed.question, "answers": listed.answers, "choices": listed.choices}
    return {"question": reply.question, "answers": answers, "choices": ()}


def _conversation(fields: Fields, layout: ColumnLayout) -> list[FoundReply]:
    """In a preference file, only the chosen reply is trained on."""
    assert layout.messages
    messages, first = chat.messages_of(fields[layout.messages], layout.messages), 0
    if layout.chosen == layout.messages:
        first = chat.last_exchange(messages)
    elif layout.chosen and fields[layout.chosen] and messages and messages[-1].role != "assistant":
        messages, first = chat.completed(messages, _chosen(fields, layout.chosen))
    replies = list(chat.replies(messages, first))
    if layout.chosen and replies and chat.is_conversation(unpacked(fields[layout.chosen])):
        with suppress(Fault):  # UltraFeedback has the chosen reply among its `messages` too
            copy = _chosen(fields, layout.chosen)[-1]
            if copy.text == replies[-1].answers[0] and copy.place not in replies[-1].places:
                replies[-1].places += (copy.place,)
    return replies


def _chosen(fields: Fields, column: str) -> list[chat.Message]:
    if chat.is_conversation(unpacked(fields[column])):
        return chat.messages_of(fields[column], column)
    return [chat.spoken("assistant", _text(fields, column), (column,))]


def _has_media(fields: Fields, layout: ColumnLayout) -> bool:
    filled = (fields[column] for column in layout.media)
    names = (str(fields[column]) for column in layout.files)
    return any(not is_false(cell) and cell not in _NOTHING for cell in filled) or any(map(_MEDIA_FILE.search, names))


def _system(fields: Fields, column: str | None) -> str:
    """A text, Bedrock's list of parts, or Gemini's message."""
    value = unpacked(fields[column]) if column else None
    parts = value.get("parts") if isinstance(value, dict) else value
    if column and isinstance(parts, list | tuple) and all(isinstance(part, dict) for part in parts):
        words = chat.text_in(parts, column)
        if words or value is fields[column]:  # a system prompt may also be a text that happens to be JSON
            return words
    return _text(fields, column)


def _record(fields: Fields) -> tuple[Fact, FoundReply]:
    """A row that factgap wrote itself. Its `history` is context alone."""
    answers = tuple(text_of(answer, "answers") for answer in fields["answers"])
    try:
        fact = Fact(**{**fields, "id": "", "question": text_of(fields["question"], "question"), "answers": answers})
    except (ValidationError, TypeError) as error:
        reason = f"`{error.errors()[0]['loc'][0]}` is wrong" if isinstance(error, ValidationError) else error
        raise Fault(f"is not a fact as factgap writes them: {reason}", "Correct or delete the row.") from None
    return fact, FoundReply(fact.question, fact.answers, (("answers",),))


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


def _answers(fields: Fields, layout: ColumnLayout) -> tuple[str, ...]:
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
    may_be_a_list = key(column) == "answer" or (names_the_truth(column) and key(column) != "target")
    return value if texts and may_be_a_list else cell


def _wordings(cell: Any, column: str) -> list[Any]:
    value = listed_in(cell, column)
    if isinstance(value, dict) and "text" in value:  # SQuAD on the Hub
        value = value["text"]
    elif isinstance(value, dict) and "value" in value and isinstance(value.get("aliases"), list):  # TriviaQA
        value = [value["value"], *value["aliases"]]
    wordings = value if isinstance(value, list | tuple) else [value]
    return [item["text"] if isinstance(item, dict) and "text" in item else item for item in wordings]
