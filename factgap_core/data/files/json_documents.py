"""Rows in one JSON document: a list, a list under a key, SQuAD's articles, or columns as pandas writes them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from factgap_core.data.files.chat import is_conversation
from factgap_core.data.files.columns import layout_of
from factgap_core.data.files.json_cursor import JsonCursor, Parsed
from factgap_core.data.files.json_lines import JsonLines, as_row
from factgap_core.data.files.limits import ROW_CHARACTERS, check_row
from factgap_core.data.files.table import Chosen, Fault, Fields, Table, choose_split
from factgap_core.data.files.textfile import TextFile
from factgap_core.data.files.values import DECODER, as_json
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.progress import log

_OPENS_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{\s*[\r\n])")
_ONE_A_LINE = re.compile(r'\s*+(\{[^\r\n]*[^\s\[{,]|[^\s\[{][^\r\n]*+)[ \t]*+[\r\n]\s*+[^"}\],]')
"""A first line that is not the opening of a document, and a second that does not continue one."""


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
