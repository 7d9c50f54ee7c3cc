"""The limits on what is read. They lie well above real use, and stop a damaged or hostile file early."""

from collections.abc import Iterator, Mapping
from typing import Any

from factgap_core.errors import FactgapError

ROW_CHARACTERS = 10_000_000
NESTING = 100
MESSAGES = 2_000
"""In one conversation. Each turn carries those before it, so the work grows with the square of this."""
UNPACKED_BYTES = 4_000_000_000
EXPANSION = 400
"""Times its size that a compressed file may unpack to. Text reaches about 10, and a run of one byte 1,030."""
ANY_EXPANSION_BYTES = 100_000_000
DOCUMENT_BYTES = 200_000_000
DOCUMENT_CHARACTERS = 10_000_000
"""Some 3,000 printed pages."""
DOCUMENT_MARKUP_BYTES = 50_000_000
"""The XML in a Word file, which is parsed whole."""


def too_long(where: str) -> FactgapError:
    return FactgapError(
        f"{where} is longer than the limit of {ROW_CHARACTERS:,} characters for a row.",
        "Shorten or delete the row, or look there for a missing line break or closing quote.",
    )


def too_deep(where: str) -> FactgapError:
    return FactgapError(f"{where} is nested deeper than the limit of {NESTING} levels.", "Flatten or delete the row.")


def check_row(row: Any, where: str) -> None:
    """Level by level, so that even a row that contains itself comes to an end."""
    level, size = [row], 0
    for _ in range(NESTING):
        below = []
        for value in _children(level):
            size += len(value) + 1 if isinstance(value, str) else 1
            if size > ROW_CHARACTERS:
                raise too_long(where)
            if isinstance(value, dict | list | tuple):
                below.append(value)
        if not (level := below):
            return
    raise too_deep(where)


def _children(level: list[Any]) -> Iterator[Any]:
    for value in level:
        yield from value.values() if isinstance(value, Mapping) else value


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > UNPACKED_BYTES:
        raise FactgapError(
            f"{name} unpacks to more than the limit of {UNPACKED_BYTES / 1e9:g} GB.", "Divide it into smaller files."
        )
    if unpacked > max(ANY_EXPANSION_BYTES, EXPANSION * packed):
        raise FactgapError(
            f"{name} unpacks to more than the limit of {EXPANSION} times its size.",
            "If you trust it, save it without compression.",
        )


def check_document(name: str, size: int = 0, unpacked: int = 0, characters: int = 0) -> None:
    limits = (
        (size, DOCUMENT_BYTES, "is larger"),
        (unpacked, DOCUMENT_MARKUP_BYTES, "unpacks to more"),
        (characters, DOCUMENT_CHARACTERS, "has more text"),
    )
    for amount, limit, excess in limits:
        if amount > limit:
            raise FactgapError(
                f"{name} {excess} than the limit of {limit / 1e6:g} MB for a document.", "Divide it into smaller files."
            )
