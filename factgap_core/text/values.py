"""The kinds of value that an entailment model misjudges, read by libraries: dates, amounts, units and addresses.

Such a model takes July 6 for 2006-06-07 and a billion for a million, and does not know that 24 months are 2 years.
`in_the_terms_of` writes a reply's values as the reference writes them, and `conflict` finds one that differs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from math import isclose
from typing import Any
from urllib.parse import urlsplit

import regex
from dateutil import parser as dates
from text_to_num import alpha2digit, text2num

_DATE = regex.compile(r"(?<![\w./-])(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4})(?![\w/-]|\.\d)")
_AMOUNT = regex.compile(
    r"""(?x) (?<![\w.,:/-]) (?P<currency>\p{Sc})? (?P<figure>-?\d+(?:,\d{3})*(?:\.\d+)?) (?![\d:/-]|[.,]\d)
    (?: \ (?P<scale>thousand|[mb]illion|trillion)\b | (?(currency)(?P<scale>bn|[kKmMbB])\b|(?!)) )?
    (?: \ ?(?P<unit>[°%\p{L}]+(?:/\p{L}+)?) )?"""
)
"""It only finds where a figure and the word after it stand. Whether that word is a unit is pint's to say."""
_AN_ORDER = regex.compile(r"(?i)\b(?:order(?:ed)?|rank\w*|sort(?:ed)?|sequence|chronolog\w+|respectively)\b")
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_WORDS_BEFORE_UNITS = frozenset({"a", "am", "are", "as", "at", "has", "in", "pm", "point", "points", "rd", "th", "us"})
"""pint reads each as a unit, and after a figure in a sentence it seldom is one."""
_LARGE = 1e6
_ROUNDING = 0.02
"""By how much a value may differ after it has been converted from another unit."""
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905


@dataclass(frozen=True)
class _Address:
    text: str
    kind: str
    place: tuple[str, ...]

    def equals(self, other: "_Amount | _Address") -> bool:
        return isinstance(other, _Address) and self.place == other.place


@dataclass(frozen=True)
class _Amount:
    text: str
    value: float
    unit: Any
    """One of pint's, or None for a large number."""

    @property
    def kind(self) -> object:
        return None if self.unit is None else self.unit.dimensionality

    def equals(self, other: "_Amount | _Address") -> bool:
        if not isinstance(other, _Amount) or self.kind != other.kind:
            return False
        if self.unit is None or self.unit == other.unit:
            return isclose(self.value, other.value)
        try:
            converted = _units().Quantity(self.value, self.unit).m_as(other.unit)
        except TypeError:  # pint's error for a scale that does not convert, as a temperature to a difference
            return False
        return self.value != other.value and isclose(converted, other.value, rel_tol=_ROUNDING)


def with_dates_spelt(text: str, other: str = "") -> str:
    """2006-06-27 becomes June 27, 2006. In 06/07/2006 the month is first, unless the `other` text names July."""

    def spelt(found: regex.Match[str]) -> str:
        try:
            readings = [dates.parse(found[0]), *([] if found[1] else [dates.parse(found[0], dayfirst=True)])]
        except ValueError:
            return found[0]
        date = next((one for one in readings if _month(one)[:3] in other), readings[0])
        return f"{_month(date)} {date.day}, {date.year}"

    return _DATE.sub(spelt, text)


def in_the_terms_of(reference: str, reply: str) -> str:
    """The reply, with each value that equals one of the reference's written as that is."""
    wanted = _values(reference)
    for value in _values(reply) if wanted else ():
        same = next(filter(value.equals, wanted), value)
        if same.text != value.text:
            reply = (reply if value.text in reply else in_figures(reply)).replace(value.text, same.text)
    return reply


def conflict(reference: str, reply: str, question: str) -> tuple[str, str] | None:
    """A value of the reference's that the reply lacks, and another of its kind that the reply has in its place."""
    wanted = _values(reference)
    if not wanted:
        return None
    said, asked = _values(reply), _values(question)
    rivals = [value for value in said if not any(map(value.equals, [*wanted, *asked]))]
    lacking = [value for value in wanted if not any(map(value.equals, [*said, *asked]))]
    return next(((one.text, rival.text) for one in lacking for rival in rivals if one.kind == rival.kind), None)


def asks_for_an_order(question: str) -> bool:
    return bool(_AN_ORDER.search(question))


def addresses(text: str) -> list[str]:
    """Of email and of the web, as they are written."""
    return [address.text for address in _addresses(text)]


def in_figures(text: str) -> str:
    """With English numbers in figures, so that "one hundred" does not seem to hold a 1. "4.2 million" stays."""
    pieces = regex.split(r"((?<=\d) (?:thousand|[mb]illion|trillion)\b)", text)
    return "".join(piece if index % 2 else alpha2digit(piece, "en", 0) for index, piece in enumerate(pieces))


def _month(date: datetime) -> str:
    """`strftime` would give it in the language of the machine."""
    return _MONTHS[date.month - 1]


def _values(text: str) -> list[_Amount | _Address]:
    return [*_amounts(text), *_addresses(text)]


def _addresses(text: str) -> Iterator[_Address]:
    for word in text.split():
        word = word.strip(".,;:!?()<>[]*`'\"“”")
        try:
            parts = urlsplit(word if "://" in word else f"//{word}")
        except ValueError:
            continue
        name, _, ending = (parts.hostname or "").removeprefix("www.").rpartition(".")
        if name and len(ending) > 1 and ending.isalpha() and ending.isascii() and ending in word:
            place = (parts.username or "").lower(), name, ending, parts.path.rstrip("/"), parts.query
            yield _Address(word, "email" if parts.username else "web", place)


def _amounts(text: str) -> Iterator[_Amount]:
    for found in _AMOUNT.finditer(in_figures(text)):
        value = float(found["figure"].replace(",", ""))
        if scale := found["scale"]:
            value *= text2num(_SHORT_SCALES.get(scale.lower(), scale), "en")
        is_a_decade = found["unit"] == "s" and found[0] == f"{found['figure']}s" and value % 10 == 0
        unit = None if is_a_decade else _unit(found["unit"] or "")
        if unit is not None or scale or value >= _LARGE:
            end = found.end() if unit is not None else found.end("scale" if scale else "figure")
            yield _Amount(found.string[found.start("figure") : end], value, unit)


def _unit(word: str) -> Any:
    import pint

    if not word or word in _WORDS_BEFORE_UNITS:
        return None
    try:
        unit = _units().Unit(word)
        _units().Quantity(1.0, unit).to_base_units()  # it fails for some that it can name, such as dB%
        return unit
    except (pint.PintError, ValueError, TypeError, SyntaxError):  # its parser raises each of these for a mere word
        return None


@cache
def _units() -> Any:
    import pint

    return pint.UnitRegistry()
