"""Steps from one value of a JSON document to the next, with only a window of the text in memory.

Python's `json` parses every value. The cursor only passes the brackets and commas around the rows, and so knows each
row's line and its own text. A streaming parser such as ijson knows neither, respells `1e3`, and refuses pandas' `NaN`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from factgap_core.data.files.limits import ROW_CHARACTERS, too_deep, too_long
from factgap_core.data.files.textfile import TextFile
from factgap_core.data.files.values import DECODER
from factgap_core.errors import FactgapError

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks


class Parsed(NamedTuple):
    value: Any
    text: str
    line: int
    indent: str
    """The white space before it."""


class JsonCursor:
    def __init__(self, file: TextFile) -> None:
        self._name, self._blocks = file.name, file.blocks(ROW_CHARACTERS + 1)
        self._window, self._at, self._exhausted = "", 0, False
        self._line, self._column, self._space = 1, 1, ""

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end. A whole row after it is then in the window."""
        while True:
            space = self._advance(_SPACE.match(self._window, self._at).end())  # type: ignore[union-attr]
            self._space = space.replace("\ufeff", "") or self._space
            if self._exhausted or len(self._window) - self._at > ROW_CHARACTERS:
                return self._window[self._at : self._at + 1]
            block = next(self._blocks, "")
            self._window, self._at, self._exhausted = self._window[self._at :] + block, 0, not block

    def parse(self) -> Parsed:
        self.peek()
        try:
            value, end = DECODER.raw_decode(self._window, self._at)
        except json.JSONDecodeError as error:
            cut_by_the_window = error.msg.startswith("Unterminated") and not self._exhausted
            if cut_by_the_window or error.pos - self._at > ROW_CHARACTERS - len("\\u0000"):
                raise too_long(self._where()) from None
            self._advance(error.pos)
            raise self._broken(error.msg.removesuffix(" at")) from None
        except RecursionError:
            raise too_deep(self._where()) from None
        if end - self._at > ROW_CHARACTERS:
            raise too_long(self._where())
        line, indent, self._space = self._line, self._space, ""
        return Parsed(value, self._advance(end), line, indent)

    def members(self) -> Iterator[str]:
        """Stops before each value of the list or object that comes next, for the caller to pass. Gives its key."""
        closing = "]" if self._take("[", "{") == "[" else "}"
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            key = ""
            if closing == "}":
                key = str(self.parse().value)
                self._take(":")
            yield key
            if self._take(",", closing) == closing:
                return

    def items(self) -> Iterator[Parsed]:
        """The values of the list or object that comes next."""
        return (self.parse() for _ in self.members())

    def expect_end(self) -> None:
        if self.peek():
            raise self._broken("Extra data")

    def _take(self, *marks: str) -> str:
        if self.peek() not in marks:
            raise self._broken(f"Expecting {' or '.join(map(repr, marks))}")
        self._space = ""
        return self._advance(self._at + 1)

    def _advance(self, end: int) -> str:
        passed, self._at = self._window[self._at : end], end
        self._line += passed.count("\n")
        self._column = len(passed) - passed.rfind("\n") if "\n" in passed else self._column + len(passed)
        return passed

    def _where(self) -> str:
        return f"{self._name}, line {self._line}"

    def _broken(self, why: str) -> FactgapError:
        return FactgapError(
            f"{self._where()} is not JSON: {why} at character {self._column}.",
            "Correct it. A row like this can be skipped only in JSON Lines, where the next one can be found.",
        )
