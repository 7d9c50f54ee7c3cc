"""Puts another answer in a row, in the form that the old one had."""

from collections.abc import Sequence
from typing import Any

from factgap_core.data.files.chat import kind_of_part
from factgap_core.data.files.shapes import listed_in
from factgap_core.data.files.table import Fields
from factgap_core.data.files.turns import FoundReply, Place
from factgap_core.data.files.values import Number, as_json, unpacked

_THOUGHTS = ("reasoning_content", "reasoning", "thinking")
"""A message's own way to its old answer."""


def answered(fields: Fields, answers: Sequence[tuple[FoundReply, str]]) -> dict[str, Any]:
    """The columns that change, with their new values. The row itself is left as it is."""
    changes: dict[str, Any] = {}
    for reply, answer in reversed(answers):  # a change to a rendered text moves the spans after it
        text = answer + reply.end_marker
        for column, *way in reply.places:
            assert isinstance(column, str)
            cell = changes.get(column, fields[column])
            value = unpacked(cell) if way else listed_in(cell, column)
            new = _replaced(value, tuple(way), text)
            changes[column] = new if value is cell else as_json(new)
        # Alpaca's `text` is the whole row in its template, and trainers prefer it to the other columns.
        whole = changes.get("text", fields.get("text"))
        if isinstance(whole, str) and reply.answer_ends(whole) and all(place[0] != "text" for place in reply.places):
            changes["text"] = text.join(whole.rsplit(reply.answers[0] + reply.end_marker, 1))
    return changes


def _replaced(value: Any, way: Place, text: str) -> Any:
    if not way:
        return _like(value, text)
    if isinstance(way[0], slice):
        return value[: way[0].start] + _like(value[way[0]], text) + value[way[0].stop :]
    if isinstance(value, dict):
        cleared = {name: "" for name in _THOUGHTS if isinstance(value.get(name), str)}
        return value | cleared | {way[0]: _replaced(value.get(way[0]), way[1:], text)}
    return [_replaced(item, way[1:], text) if index == way[0] else item for index, item in enumerate(value)]


def _like(old: Any, text: str) -> Any:
    if isinstance(old, list | tuple):
        texts = (item for item in old if kind_of_part(item) == "text")
        return [_like(next(texts, ""), text)]
    if isinstance(old, dict):  # a part of a message, or SQuAD's or TriviaQA's answers
        new = {name: _like(value, text) for name, value in old.items() if _is_wording(name) and value is not None}
        if "answer_start" in old:
            new["answer_start"] = [-1] if isinstance(old["answer_start"], list) else -1
        return old | (new or {"text": text})
    if isinstance(old, str) and not isinstance(old, Number):  # the space around a completion is part of its format
        return old[: len(old) - len(old.lstrip())] + text + old.lstrip()[len(old.strip()) :]
    return text


def _is_wording(name: str) -> bool:
    return name.removeprefix("normalized_") in ("text", "value", "aliases")
