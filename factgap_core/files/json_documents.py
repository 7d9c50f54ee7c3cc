"""Rows in one JSON document: a list, a list under a key, SQuAD's articles, or columns as pandas writes them.

A cursor steps from one value to the next, with only a window of the text in memory.
Python's `json` parses every value. The cursor only passes the brackets and commas around the rows, and so knows each
row's line and its own text. A streaming parser such as ijson knows neither, respells `1e3`, and refuses pandas' `NaN`.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files.chat import is_conversation
from factgap_core.files.columns import layout_of
from factgap_core.files.json_lines import JsonLines, as_row
from factgap_core.files.limits import ROW_CHARACTERS, check_row, too_deep, too_long
from factgap_core.files.table import Chosen, Fault, Fields, Table, choose_split
from factgap_core.files.textfile import TextFile
from factgap_core.files.values import DECODER, as_json
from factgap_core.progress import log

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks
_OPENS_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{\s*[\r\n])")
_ONE_A_LINE = re.compile(r'\s*+(\{[^\r\n]*[^\s\[{,]|[^\s\[{][^\r\n]*+)[ \t]*+[\r\n]\s*+[^"}\],]')
"""A first line that is not the opening of a document, and a second that does not continue one."""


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


def json_table(file: TextFile, suffix: str, options: FileOptions) -> Table:
    """By its content, since either kind of JSON is found under either name."""
    start = next(file.blocks(ROW_CHARACTERS + 1000), "")
    named_json = ".json." in f"{suffix.lower()}."
    if not start.strip() or not (_OPENS_DOCUMENT.match(start) or (named_json and not _ONE_A_LINE.match(start))):
        return JsonLines(file, suffix)
    if not start.lstrip().startswith("{"):
        return Items(file, suffix)
    outline = _outline(file)
    lists = [key for key, value in outline.items() if _holds_objects(value)]
    try:
        layout = layout_of(list(outline), options.columns)
    except Fault:
        layout = None
    if layout and not (layout.messages and lists and not is_conversation(outline[layout.messages])):
        main = outline[layout.messages or layout.question or layout.chosen or ""]
        is_column = isinstance(main, list | dict) and not _holds_objects(main)
        return ByColumn(file, suffix) if is_column else Items(file, suffix)
    if not lists:
        return Items(file, suffix)
    key = choose_split(lists, options.split, file.name)
    if len(lists) > 1 and not options.split:
        log.warning("%s: only `%s` is read, of %s. --split chooses.", file.name, key, ", ".join(lists))
    kind = Squad if "paragraphs" in outline[key][0] else Items
    return kind(file, suffix, key, left_out=[other for other in lists if other != key])


def _outline(file: TextFile) -> dict[str, Any]:
    """The document's first object, with each list cut to its first item and each object emptied."""
    cursor, outline = JsonCursor(file), dict[str, Any]()
    for key in cursor.members():
        opening = cursor.peek()
        if opening in ("[", "{"):
            items = cursor.items()
            first = next(items, None)
            deque(items, maxlen=0)
            outline[key] = {} if opening == "{" else [first.value] if first else []
        else:
            outline[key] = cursor.parse().value
    return outline


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


class Items(Table):
    """A list of rows, or rows that just follow each other. Each is written back as the text that it was read from."""

    unit = "line"

    def __init__(self, file: TextFile, suffix: str, key: str | None = None, left_out: Iterable[str] = ()) -> None:
        """The list may stand under a `key`, beside lists of other splits that are `left_out` of what is written."""
        self.suffix, self._file, self._key, self._left_out = suffix, file, key, set(left_out)

    def _walk(self) -> Iterator[Parsed | str]:
        """The rows, and the text that frames them."""
        cursor = JsonCursor(self._file)
        if self._key is None and cursor.peek() != "[":
            while cursor.peek():
                yield cursor.parse()
            return
        if self._key is None:
            yield "["
            yield from cursor.items()
            yield "]"
        else:
            yield from self._walk_object(cursor)
        cursor.expect_end()

    def _walk_object(self, cursor: JsonCursor) -> Iterator[Parsed | str]:
        before = "{"
        for key in cursor.members():
            if key in self._left_out:
                deque(cursor.items(), maxlen=0)
                continue
            yield f"{before}{as_json(key)}: "
            before = ", "
            if key == self._key:
                yield "["
                yield from cursor.items()
                yield "]"
            else:
                yield cursor.parse().text
        yield "}"

    def _items(self) -> Iterator[Parsed]:
        return (item for item in self._walk() if isinstance(item, Parsed))

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, item in enumerate(self._items(), 1):
            if number == 2 and item.line == 1:  # all on one line, whose number would say nothing
                self.unit = "row"
            yield number if self.unit == "row" else item.line, as_row(item.value, item.text, self._file.name, item.line)

    def write(self, path: Path, chosen: Chosen) -> None:
        self._file.write_json(path, self._pieces(chosen))

    def _pieces(self, chosen: Chosen) -> Iterator[str]:
        indices, comma, before, indent = count(), "", "", ""
        for item in self._walk():
            if isinstance(item, str):
                yield indent.rstrip(" \t") + item if item == "]" else item
                comma = ","
                continue
            for text in self._kept(item, indices, chosen):
                yield before + item.indent + text
                before, indent = comma, item.indent
        yield "\n"

    def _kept(self, item: Parsed, indices: Iterator[int], chosen: Chosen) -> list[str]:
        """The texts to write for an item. `indices` counts the rows."""
        return [as_json(item.value | edit(item.value)) if edit else item.text for edit in chosen.get(next(indices), ())]


class Squad(Items):
    """Articles of paragraphs of questions. A row is a question, and an article left without any is not written."""

    unit = "question"

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        numbers = count(1)
        for place, (article, *_) in enumerate(self._items(), 1):
            check_row(article, f"{self._file.name}, article {place}")
            if not _holds(article, "paragraphs") or not all(_holds(part, "qas") for part in article["paragraphs"]):
                raise FactgapError(
                    f"{self._file.name}, article {place} is not laid out as in SQuAD.",
                    "Give each article a list of `paragraphs`, and each of those a `context` and a list of `qas`.",
                )
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    yield next(numbers), {"context": paragraph.get("context")} | question

    def _kept(self, item: Parsed, indices: Iterator[int], chosen: Chosen) -> list[str]:
        paragraphs = []
        for paragraph in item.value["paragraphs"]:
            questions = []
            for question, index in zip(paragraph["qas"], indices, strict=False):
                for edit in chosen.get(index, ()):
                    questions.append(
                        question | (edit({"context": paragraph.get("context")} | question) if edit else {})
                    )
            if questions:
                paragraphs.append(paragraph | {"qas": questions})
        return [as_json(item.value | {"paragraphs": paragraphs})] if paragraphs else []


def _holds(value: Any, key: str) -> bool:
    items = value.get(key) if isinstance(value, dict) else None
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


class ByColumn(Table):
    """`{"question": [...], ...}`, or `{"question": {"0": ...}, ...}` as from `DataFrame.to_json()`.

    No row is whole before the last column has been read, so this layout alone is held in memory.
    """

    def __init__(self, file: TextFile, suffix: str) -> None:
        self.suffix, self._file = suffix, file
        try:
            self._columns = DECODER.decode("".join(file.blocks()))
        except ValueError as error:
            raise FactgapError(f"{file.name} is not JSON: {error}.", "Correct it.") from None
        keys = [_keys(column) for column in self._columns.values()]
        if None in keys or any(own != keys[0] for own in keys):
            raise FactgapError(
                f"{file.name} holds columns that do not all have the same rows.", "Save it as a list of rows."
            )
        self._keys = keys[0] or []

    def _fields(self, key: str | int) -> dict[str, Any]:
        return {name: column[key] for name, column in self._columns.items()}

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        for number, key in enumerate(self._keys, 1):
            check_row(fields := self._fields(key), f"{self._file.name}, row {number}")
            yield number, fields

    def write(self, path: Path, chosen: Chosen) -> None:
        columns: dict[str, dict[str | int, Any]] = {name: {} for name in self._columns}
        rows = [(index, edit) for index, edits in chosen.items() for edit in edits]
        for place, (index, edit) in enumerate(rows):
            fields = self._fields(key := self._keys[index])
            for name, value in {**fields, **(edit(fields) if edit else {})}.items():
                columns[name][key if len(rows) == len(chosen) else place] = value  # a copy has no key of its own
        kept = {n: list(c.values()) if isinstance(self._columns[n], list) else c for n, c in columns.items()}
        self._file.write_json(path, [as_json(kept), "\n"])


def _keys(column: Any) -> list[Any] | None:
    return list(column) if isinstance(column, dict) else list(range(len(column))) if isinstance(column, list) else None
