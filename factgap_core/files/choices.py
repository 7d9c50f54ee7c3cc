"""Multiple choice. Files name the right choice by its letter, its text or its number, counted from 0 or from 1.

A row that lists its choices inside its prompt gives the same fact as one with a column of choices.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from factgap_core.facts import ABSTENTION, LETTERS, Fact
from factgap_core.files.columns import ColumnLayout
from factgap_core.files.table import Fault, Fields
from factgap_core.files.values import Number, text_of, unpacked
from factgap_core.text.matching import exact_match
from factgap_core.text.replies import chosen_letter, stated_answer

LETTER, TEXT, FROM_0, FROM_1 = "letters", "the choices' own text", "numbers from 0", "numbers from 1"
_LETTERED = re.compile(r"\(?([A-Ja-j])(?:[.:)]\s*(.*))?", re.DOTALL)
_LETTERS = re.compile(r"(?<![^\s?？])(?:[-*] )?\(?(?P<mark>[A-Ja-j])(?:[.:)][ \t]+|[)、．：][ \t]*)")
_NUMBERS = re.compile(r"(?<!\S)\(?(?P<mark>\d\d?)[.:)][ \t]+")
_BULLETS = re.compile(r"(?m)^[ \t]*[-*•][ \t]+")
_HEADING = r"\b(?:answer )?(?:options|choices)"
_IN_A_ROW = re.compile(rf"(?i)(?:{_HEADING}|\b(?:choose|pick|select)\b[\w ]{{0,30}}):[ \t]*(?P<choices>.+)")
_SEPARATOR = re.compile(r"\s*[,;|]\s+(?:or\s+)?|\s+(?:or|/)\s+")
_LAST_HEADING = re.compile(rf"(?i)(?:^|(?<=[?.!\n]))\s*{_HEADING}:?\s*\Z")
_CUE = re.compile(r"(?i)(?:^|\s)answer:\s*\Z")
_INDENT = 20


@dataclass(frozen=True)
class MultipleChoice:
    choices: tuple[str, ...]
    answer: str
    readings: dict[str, int]
    """The right choice under each convention that fits the answer, the likeliest convention first."""
    has_lettered_columns: bool
    """Then only the answers say where a count begins. A list's begins at 0, and `option_1` shows its own."""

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
    readings = {way: found[way] for way in order if 0 <= found.get(way, -1) < len(choices)}
    is_lettered = len(layout.choices) > 1 and not str(layout.choices[0]).strip().endswith(("0", "1"))
    return MultipleChoice(choices, answer, readings, is_lettered)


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


@dataclass(frozen=True)
class _Listing:
    before: str
    choices: tuple[str, ...]
    after: str
    marks: re.Pattern[str] | None


def with_listed_choices(prompt: str, answer: str) -> Fact | None:
    """The question without its list, the choices and the right one. None, unless the answer picks one of a list."""
    for listing in _listings(_CUE.sub("", prompt)):
        parts = _LAST_HEADING.sub("", listing.before).strip(), listing.after.strip()
        # Numbers and bullets also list the material that a later question is about.
        is_material = listing.marks is not _LETTERS and re.search("[?？]", listing.after)
        if not parts[0] or is_material or not all(listing.choices) or len(listing.choices) > len(LETTERS):
            continue
        fact = Fact(question="\n".join(filter(None, parts)), answers=(answer,), choices=listing.choices)
        if letter := _picked(answer, fact, listing.marks):
            right = f"{letter}:{fact.choices[LETTERS.index(letter)]}"
            return Fact(question=fact.question, answers=(right,), choices=fact.choices)
    return None


def _listings(prompt: str) -> Iterator[_Listing]:
    for marks in (_LETTERS, _NUMBERS, _BULLETS):
        found = list(marks.finditer(prompt))
        if len(found) < 2:
            continue
        opening_a_line = [mark for mark in found if _opens_a_line(mark)]
        run = _last_run(opening_a_line) or _last_run(found)  # on lines of their own, "B. F. Skinner" is no mark
        if run and _is_set_off(run[0]):
            last, _, after = prompt[run[-1].end() :].partition("\n")
            others = (prompt[mark.end() : following.start()].strip().rstrip(",;") for mark, following in pairwise(run))
            yield _Listing(prompt[: run[0].start()], (*others, last.strip()), after, marks)
    if row := _IN_A_ROW.search(prompt):
        choices = tuple(_SEPARATOR.split(row["choices"].strip().rstrip(".?")))
        if len(choices) > 1:
            yield _Listing(prompt[: row.start()], choices, prompt[row.end() :], None)


def _opens_a_line(mark: re.Match[str]) -> bool:
    return mark.string[max(0, mark.start() - _INDENT) : mark.start()].rstrip(" \t").endswith("\n")


def _is_set_off(first: re.Match[str]) -> bool:
    """In the middle of a sentence, "A." is an initial."""
    return ")" in first[0] or first.string[: first.start()].rstrip(" \t").endswith(tuple("\n.?:。？："))


def _last_run(marks: list[re.Match[str]]) -> list[re.Match[str]]:
    """The last two or more marks that count up from A or from 1. Bullets do not count, and are all one run."""
    runs: list[list[re.Match[str]]] = [[]]
    for mark in marks:
        place = _place(mark["mark"]) if mark.groupdict() else len(runs[-1])
        if place == 0:
            runs.append([mark])
        elif place == len(runs[-1]):
            runs[-1].append(mark)
    return next((run for run in reversed(runs) if len(run) > 1), [])


def _place(mark: str) -> int:
    return int(mark) - 1 if mark.isdigit() else LETTERS.index(mark.upper())


def _picked(answer: str, fact: Fact, marks: re.Pattern[str] | None) -> str | None:
    """The letter of the one choice that the answer names by its mark, by its text, or in a sentence."""
    choices = dict(zip(LETTERS, fact.choices, strict=False))
    if marks is _LETTERS:
        if len(re.findall(r"(?m)^\(?[A-Ja-j][.:)]", answer)) > 1:  # it picks several, or goes through them all
            return None
        if letter := chosen_letter(answer.partition("\n")[0], fact):
            return letter
    named = {
        letter
        for letter, choice in choices.items()
        if exact_match(answer, [choice]) or stated_answer(answer, Fact(question=fact.question, answers=(choice,)))
    }
    numbered = re.fullmatch(r"\(?(\d\d?)(?:[.:)]\s*(.*))?", answer) if marks is _NUMBERS else None
    if numbered and 0 < int(numbered[1]) <= len(choices):
        letter = LETTERS[int(numbered[1]) - 1]
        named |= {letter} if not numbered[2] or exact_match(numbered[2], [choices[letter]]) else set()
    return named.pop() if len(named) == 1 else None
