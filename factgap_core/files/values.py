"""Single values: as the text that was typed, and as JSON that keeps its numbers' spelling."""

import ast
import json
import math
import re
import unicodedata
import warnings
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from factgap_core.files.table import Fault


class Number(str):
    """A JSON number as it is spelled, so that 1.10 is neither read nor written as 1.1."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def as_json(value: Any) -> str:
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(str(key))}: {as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def text_of(value: Any, column: str) -> str:
    """A value as a person would type it, or "" for none. Texts that look the same come out the same."""
    if isinstance(value, str):
        if _NOT_TEXT.search(value):
            raise Fault(f"has a NUL or half of a character in `{column}`", "Remove it.")
        if isinstance(value, Number):
            return "" if value == "NaN" else str(value)  # how pandas and Python write a missing value
        return unicodedata.normalize("NFC", value).replace("\u00a0", " ").strip()
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):  # a column of whole numbers becomes one of floats as soon as it has a gap
        return "" if math.isnan(value) else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, int | Decimal | date | time | timedelta):
        return str(value)
    kind = "a nested value" if isinstance(value, dict | list | tuple) else f"a value of type {type(value).__name__}"
    raise Fault(f"has {kind} in `{column}`, where text is needed", "Make it text, or name another column.")


def is_false(value: Any) -> bool:
    """False or 0, in whichever type a format gives it. A missing value is not false."""
    return isinstance(value, str | int | float) and str(value).strip().lower() in ("false", "0", "0.0")


def looks_nested(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip()[:1] + value.rstrip()[-1:] in ("[]", "{}")


def unpacked(value: Any) -> Any:
    """The list or object that a cell spells out, as JSON or as pandas writes it. Any other value is left as it is."""
    if not looks_nested(value):
        return value
    text = value.strip()
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    # Python would read NumPy's ['a' 'b'] as ['ab'].
    exact = isinstance(literal, list | dict) and repr(literal).replace(" ", "") == text.replace(" ", "")
    return literal if exact else value
