"""Rows chosen and grouped by the user's own columns: `--keep-where`, `--skip-where` and `--group-by`.

Names and values are compared as a person reads them, whatever their letter case and whichever type a format gives
them, so the same flags choose the same rows of a CSV and of a Parquet file. A column or a value that matches nothing is
an error, since a misspelt `--keep-where` would otherwise delete the very rows that it was meant to protect.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.files import FactFile
from factgap_core.files.columns import key
from factgap_core.files.table import Fault
from factgap_core.files.values import text_of, unpacked
from factgap_core.storage.spilling import Spool

Where = Mapping[str, Any] | str | Iterable[str] | None
"""`{"source": "wiki"}`, `{"source": ["wiki", "faq"]}`, `"source=wiki"` or a list of such strings. Any one suffices."""

_Column = Sequence[tuple[int, tuple[str, ...]]]
"""Each row's index, with its texts."""
_LISTED = 12
"""The most columns or values that a message names."""
_ABSENT = object()
_name_key = lru_cache(4096)(key)


@dataclass(frozen=True)
class ColumnValue:
    flag: str
    column: str
    value: str

    def __str__(self) -> str:
        return f"{self.flag} {self.column}={self.value}"


@dataclass(frozen=True)
class Selection:
    """Rows by their `index`."""

    protected: set[int] = field(default_factory=set)
    left_out: set[int] = field(default_factory=set)
    groups: dict[int, str] = field(default_factory=dict)
    """Every row's value in the column of `--group-by`, if there is one. It is "" for a row that has none."""


def conditions(flag: str, where: Where) -> tuple[ColumnValue, ...]:
    if isinstance(where, Mapping):
        found = []
        for column, given in where.items():
            values = list(given) if isinstance(given, list | tuple | set) else [given]
            if not values:
                raise FactgapError(f"{flag} gives no value for `{column}`.", "Give one, or leave the column out.")
            found += [ColumnValue(flag, str(column), text) for text in _texts(values, str(column))]
        return tuple(found)
    found = []
    for assignment in [where] if isinstance(where, str) else where or ():
        column, equals, value = str(assignment).partition("=")
        if not (equals and column.strip()):
            raise FactgapError(f"{flag} {assignment} is not COLUMN=VALUE.", f"Write it as in {flag} source=handbook.")
        found.append(ColumnValue(flag, column.strip(), text_of(value, column)))
    return tuple(found)


def select(file: FactFile, keep: Iterable[ColumnValue], skip: Iterable[ColumnValue], group_by: str | None) -> Selection:
    keep, skip = list(keep), list(skip)
    flags = {one.column: str(one) for one in (*keep, *skip)}
    if group_by is not None:
        flags[group_by] = f"--group-by {group_by}"
    if not flags:
        return Selection()
    values = _read_columns(file, flags)
    return Selection(
        protected={index for one in keep for index in _matching(one, values[one.column], file.name)},
        left_out={index for one in skip for index in _matching(one, values[one.column], file.name)},
        groups={} if group_by is None else _groups(values[group_by]),
    )


def _read_columns(file: FactFile, flags: Mapping[str, str]) -> Mapping[str, _Column]:
    """Each column's texts in each row. `flags` has the columns, each with the flag that names it."""
    wanted = {key(".".join(column.split(".")[:end])) for column in flags for end in range(1, column.count(".") + 2)}
    values = {column: Spool[tuple[int, tuple[str, ...]]]() for column in flags}
    present, names = set(), dict[str, None]()
    for row, fields in file.fields(lambda name: key(name) in wanted):
        names |= dict.fromkeys(fields)
        for column, flag in flags.items():
            value = _value_at(fields, column)
            if value is not _ABSENT:
                present.add(column)
            try:
                values[column].append((row.index, _texts(None if value is _ABSENT else value, column)))
            except Fault as fault:
                raise FactgapError(
                    f"{flag}: {file.name}, {file.unit} {row.line} {fault.cause}.",
                    f"Name another column, or a key inside this one, as in {column}.KEY.",
                ) from None
    for column, flag in flags.items():
        if column not in present:
            raise FactgapError(
                f"{flag}: {file.name} has no column `{column}`.",
                f"{_suggestion(column, names)}Its columns are {_listed([f'`{name[:40]}`' for name in names])}.",
            )
    return values


def _value_at(fields: Any, column: str) -> Any:
    """`meta.source` is the column of that very name, or else the key `source` inside `meta`."""
    if not isinstance(fields, Mapping):
        return _ABSENT
    if column in fields:
        return fields[column]
    by_key = {_name_key(name): value for name, value in fields.items()}
    if _name_key(column) in by_key:
        return by_key[_name_key(column)]
    for dot in re.finditer(r"\.", column):
        outer = by_key.get(_name_key(column[: dot.start()]))
        inner = _value_at(unpacked(outer), column[dot.end() :])
        if inner is not _ABSENT:
            return inner
    return _ABSENT


def _texts(value: Any, column: str) -> tuple[str, ...]:
    """A list, such as one of tags, has a text for each item."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = unpacked(value)
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(text_of(item, column) for item in items) or ("",)


def _comparable(text: str) -> str:
    """pandas writes a column of whole numbers as 2.0 as soon as it has a gap."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.casefold())


def _matching(condition: ColumnValue, values: _Column, name: str) -> list[int]:
    wanted = _comparable(condition.value)
    matching = [index for index, texts in values if wanted in map(_comparable, texts)]
    if not matching:
        counts = Counter(text for _, texts in values for text in texts)
        listed = [f"`{text[:40]}` ({count:,})" if text else f"none ({count:,})" for text, count in counts.most_common()]
        raise FactgapError(
            f"{condition} matches no row of {name}.",
            f"{_suggestion(condition.value, counts)}The values of `{condition.column}` are {_listed(listed)}.",
        )
    return matching


def _groups(values: _Column) -> dict[int, str]:
    """Spellings that `--keep-where` takes for one value are one group, named by the commonest."""
    counts = Counter(", ".join(own) for _, own in values)
    names: dict[str, str] = {}
    for text, _ in sorted(counts.items(), key=lambda counted: (-counted[1], counted[0])):
        names.setdefault(_comparable(text), text)
    return {index: names[_comparable(", ".join(own))] for index, own in values}


def _suggestion(given: str, offered: Iterable[str]) -> str:
    short = [text for text in offered if len(text) <= 80][:1000]
    return "".join(f"Did you mean `{text}`? " for text in get_close_matches(given, short, 1))


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")
