"""What every format of document is read into: headings, paragraphs and code, in the order of reading."""

from dataclasses import dataclass
from typing import Literal

MINOR = 7
"""The level of a heading that has none of its own, such as a line in bold. It is below HTML's h6."""


@dataclass(frozen=True)
class Block:
    text: str
    kind: Literal["heading", "text", "code", "scan"] = "text"
    """A list's item and a table's row are `text`. A `scan` stands for a page of a PDF that is only a picture."""
    level: int = MINOR
    """Of a heading, from 1."""
    page: int | None = None
    """In a PDF."""
