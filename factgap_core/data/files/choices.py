"""Multiple choice. Files name the right choice by its letter, its text or its number, counted from 0 or from 1."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from factgap_core.data.files.columns import ColumnLayout
from factgap_core.data.files.table import Fault, Fields
from factgap_core.data.files.values import Number, text_of, unpacked
from factgap_core.facts import ABSTENTION, LETTERS

LETTER, TEXT, FROM_0, FROM_1 = "letters", "the choices' own text", "numbers from 0", "numbers from 1"
_LETTERED = re.compile(r"\(?([A-Ja-j])(?:[.:)]\s*(.*))?", re.DOTALL)


@dataclass(frozen=True)
class MultipleChoice:
    choices: tuple[str, ...]
    answer: str
    readings: dict[str, int]
    """The right choice under each convention that fits the answer, the likeliest convention first."""

    def right(self, convention: str | None) -> str:
        """The answer as `letter:content`. A number is read only by the convention of the whole file."""
        for way in (convention, LETTER, TEXT):
            if way in self.readings:
                return f"{LETTERS[self.readings[way]]}:{self.choices[self.readings[way]]}"
        if self.answer == ABSTENTION:
            return ABSTENTION
        raise Fault(
            f"has the answer `{self.answer[:40]}`, which is none of its {len(self.choices)} choices",
            "Give the right choice's letter or its text. If these are not choices, say so with --column choices=",
        )


def multiple_choice_of(fields: Fields, layout: ColumnLayout) -> MultipleChoice | None:
    """None if the row's list of choices is empty."""
    labels, choices = _choices(fields, layout.choices)
    if not choices and len(layout.choices) == 1:
        return None
    if len(choices) < 2:
        raise Fault("has fewer than two choices", "Fill them in, or delete the row.")
    if len(choices) > len(LETTERS):
        raise Fault(f"has {len(choices)} choices, and the limit is {len(LETTERS)}", "Remove some wrong choices.")
    value = fields.get(layout.answers[0])
    value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    answer = text_of(value, layout.answers[0])
    if not answer:
        raise Fault("has no answer", "Give the right choice's letter.")
    folded = [choice.casefold() for choice in choices]
    found: dict[str, int] = {}
    if answer in labels:
        found[LETTER] = labels.index(answer)
    elif (match := _LETTERED.fullmatch(answer)) and (index := LETTERS.index(match[1].upper())) < len(choices):
        found |= {LETTER: index} if not match[2] or match[2].casefold() == folded[index] else {}
    if answer.casefold() in folded:
        found[TEXT] = choices.index(answer) if answer in choices else folded.index(answer.casefold())
    if number := re.fullmatch(r"(\d\d?)(\.0)?", answer):
        found |= {FROM_0: int(number[1]), FROM_1: int(number[1]) - 1}
    counted = (FROM_1, FROM_0) if str(layout.choices[0]).strip().endswith("1") else (FROM_0, FROM_1)
    order = (LETTER, *counted, TEXT) if isinstance(value, Number | int) else (LETTER, TEXT, *counted)
    return MultipleChoice(choices, answer, {way: found[way] for way in order if 0 <= found.get(way, -1) < len(choices)})


def convention_of(questions: Iterable[MultipleChoice]) -> tuple[str | None, str | None]:
    """The convention that fits the most rows, and a rival that fits as many but would read some otherwise."""
    fits: Counter[str] = Counter()
    differ: set[tuple[str, str]] = set()
    for question in questions:
        fits.update(question.readings.keys())
        differ.update((a, b) for a, i in question.readings.items() for b, j in question.readings.items() if i != j)
    best = max(fits, key=fits.__getitem__, default=None)
    return best, next((way for way in fits if (best, way) in differ and fits[way] == max(fits.values())), None)


def _choices(fields: Fields, columns: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    labels: Any = []
    value = unpacked(fields.get(columns[0])) if len(columns) == 1 else [fields.get(column) for column in columns]
    if isinstance(value, dict):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
        labels, value = (value.get("label"), value["text"]) if "text" in value else (list(value), list(value.values()))
    if not isinstance(value, list | tuple):
        if not text_of(value, columns[0]):
            return [], ()
        raise Fault(
            f"has `{columns[0]}` that are not a list",
            'Write them as ["one", "two"]. If these are not choices, say so with --column choices=',
        )
    if value and all(isinstance(item, dict) and "text" in item for item in value):
        labels, value = [item.get("label") for item in value], [item["text"] for item in value]
    choices = [text_of(item, columns[0]) for item in value]
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) > 1 and all(re.match(rf"\(?{a}[.:)]\s", b) for a, b in zip(LETTERS, choices, strict=False)):
        choices = [choice.split(maxsplit=1)[1] for choice in choices]  # a prompt gives them their letters
    return [text_of(label, columns[0]) for label in labels] if isinstance(labels, list) else [], tuple(choices)
