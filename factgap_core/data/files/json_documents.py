"""Rows in one JSON document: a list, a list under a key, columns as pandas writes them, or SQuAD's articles."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from factgap_core.data.files.columns import layout_of
from factgap_core.data.files.json_lines import JsonLines, as_row
from factgap_core.data.files.limits import ROW_CHARACTERS, check_row, too_deep, too_long
from factgap_core.data.files.table import Chosen, Fault, Fields, Table, choose_split
from factgap_core.data.files.textfile import TextFile
from factgap_core.data.files.values import DECODER, as_json
from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions

_SPACE = re.compile(r"\s*")
_OBJECTS = re.compile(r"\[\s*\{")
_ONE_A_LINE = re.compile(r'\s*+(\{[^\r\n]*[^\s\[{,]|[^\s\[{][^\r\n]*+)[ \t]*+[\r\n]\s*+[^"}\],]')
"""A first line that is not the opening of a document, and a second that does not continue one."""


def json_table(file: TextFile, suffix: str, options: FileOptions) -> Table:
    """By its content, since either kind of JSON is found under either name."""
    start = file.open().read(ROW_CHARACTERS + 1000)
    opens_document = re.match(r"\s*(\[\s*[{\]]|\{\s*[\r\n])", start)
    if not start.strip() or not (opens_document or (".json." in f"{suffix.lower()}." and not _ONE_A_LINE.match(start))):
        return JsonLines(file, suffix)
    document = _Document(file)
    if document.text[document.start] != "{":
        return Items(document, suffix, document.start)
    members = dict(document.members())
    try:
        layout = layout_of(list(members), options.columns)
    except Fault:
        lists = [name for name, at in members.items() if _OBJECTS.match(document.text, at)]
        if not lists:
            return Items(document, suffix, None)
        name = choose_split(lists, options.split, file.name)
        _, _, first = next(document.items(members[name]))
        if "paragraphs" in first:
            return Squad(document, suffix, name)
        return Items(document, suffix, members[name], alone_under=name if len(lists) > 1 else None)
    at = members[layout.messages or layout.question or ""]
    is_column = document.text[at] in "[{" and not _OBJECTS.match(document.text, at)
    return ByColumn(document, suffix) if is_column else Items(document, suffix, None)


class _Document:
    """Parses one value at a time, so that each row's own text and line are known."""

    def __init__(self, file: TextFile) -> None:
        self.file, self.text = file, file.open().read()
        self.start = self.first_ends = self.skip(0)

    def skip(self, at: int) -> int:
        return _SPACE.match(self.text, at).end()  # type: ignore[union-attr]

    def where(self, at: int) -> str:
        return f"{self.file.name}, line {self.text.count(chr(10), 0, at) + 1}"

    def broken(self, at: int, why: str) -> FactgapError:
        column = at - self.text.rfind("\n", 0, at)
        return FactgapError(
            f"{self.where(at)} is not JSON: {why} at character {column}.",
            "Correct it. A row like this can be skipped only in JSON Lines, where the next one can be found.",
        )

    def value(self, at: int) -> tuple[Any, int]:
        try:
            return DECODER.raw_decode(self.text, at)
        except json.JSONDecodeError as error:
            raise self.broken(error.pos, error.msg.removesuffix(" at")) from None
        except RecursionError:
            raise too_deep(self.where(at)) from None

    def after(self, at: int, *marks: str) -> tuple[str, int]:
        """Which of the marks comes next, and where what follows it starts."""
        mark = self.text[(at := self.skip(at)) : at + 1]
        if mark not in marks:
            raise self.broken(at, f"Expecting {' or '.join(map(repr, marks))}")
        return mark, self.skip(at + 1)

    def items(self, at: int | None) -> Iterator[tuple[int, int, Any]]:
        """The start, end and value of each item of the list there. With None, of each value in the file."""
        start = self.start if at is None else self.after(at, "[")[1]
        more = at is None or not self.text.startswith("]", start)
        while more:
            value, end = self.value(start)
            yield start, end, value
            if at is None:
                more = (start := self.skip(end)) < len(self.text)
            else:
                mark, start = self.after(end, ",", "]")
                more = mark == ","
                if not more and at == self.start:
                    self.ends(start)

    def members(self) -> Iterator[tuple[str, int]]:
        """Each key of the first object, and where its value starts."""
        mark, at = self.after(self.start, "{")
        while mark != "}" and not self.text.startswith("}", at):
            name, end = self.value(at)
            _, at = self.after(end, ":")
            yield str(name), at
            if _OBJECTS.match(self.text, at):
                _, end = self.after(max(end for _, end, _ in self.items(at)), "]")
            else:
                _, end = self.value(at)
            mark, at = self.after(end, ",", "}")
        self.first_ends = at

    def ends(self, at: int) -> None:
        if self.skip(at) < len(self.text):
            raise self.broken(self.skip(at), "Extra data")

    def whole(self) -> Any:
        value, end = self.value(self.start)
        self.ends(end)
        return value


class Items(Table):
    """A list of rows, or rows that just follow each other. Each is written back as the text that it was read from."""

    unit = "line"

    def __init__(self, document: _Document, suffix: str, at: int | None, alone_under: str | None = None) -> None:
        self.suffix, self._document, self._at, self._alone_under = suffix, document, at, alone_under
        if at is not None and at != document.start:
            document.ends(document.first_ends)

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        text, line, counted = self._document.text, 1, 0
        for index, (start, end, value) in enumerate(self._document.items(self._at)):
            line, counted = line + text.count("\n", counted, start), start
            if end - start > ROW_CHARACTERS:
                raise too_long(self._document.where(start))
            if index == 1 and line == 1:  # all on one line, whose number would say nothing
                self.unit = "row"
            yield (
                (index + 1 if self.unit == "row" else line),
                as_row(value, text[start:end], self._document.file.name, line),
            )

    def write(self, path: Path, chosen: Chosen) -> None:
        self._document.file.write(path, self._pieces(chosen))

    def _pieces(self, chosen: Chosen) -> Iterator[str]:
        text, between, end, started = self._document.text, "", 0, False
        for index, (start, stop, fields) in enumerate(self._document.items(self._at)):
            if index == 0:  # the other splits of a file are left out
                yield f"{{{as_json(self._alone_under)}: [" if self._alone_under else text[:start]
            between, end = text[end:start], stop
            if index in chosen:
                edit = chosen[index]
                yield (between if started else "") + (as_json(fields | edit(fields)) if edit else text[start:stop])
                started = True
        yield "]}\n" if self._alone_under else text[end:]


class ByColumn(Table):
    """`{"question": [...], ...}`, or `{"question": {"0": ...}, ...}` as from `DataFrame.to_json()`."""

    def __init__(self, document: _Document, suffix: str) -> None:
        self.suffix, self._file, self._columns = suffix, document.file, document.whole()
        keys = [_keys(column) for column in self._columns.values()]
        if None in keys or any(own != keys[0] for own in keys):
            raise FactgapError(
                f"{self._file.name} holds columns that do not all have the same rows.", "Save it as a list of rows."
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
        for index, edit in chosen.items():
            fields = self._fields(key := self._keys[index])
            for name, value in {**fields, **(edit(fields) if edit else {})}.items():
                columns[name][key] = value
        kept = {n: list(c.values()) if isinstance(self._columns[n], list) else c for n, c in columns.items()}
        self._file.write(path, [as_json(kept), "\n"])


def _keys(column: Any) -> list[Any] | None:
    return list(column) if isinstance(column, dict) else list(range(len(column))) if isinstance(column, list) else None


class Squad(Table):
    """Articles of paragraphs of questions. A row is a question, and an article left without any is not written."""

    unit = "question"

    def __init__(self, document: _Document, suffix: str, key: str) -> None:
        self.suffix, self._file, self._whole, self._key = suffix, document.file, document.whole(), key
        for number, article in enumerate(self._whole[key], 1):
            check_row(article, f"{self._file.name}, article {number}")
            if not _holds(article, "paragraphs") or not all(_holds(part, "qas") for part in article["paragraphs"]):
                raise FactgapError(
                    f"{self._file.name}, article {number} is not laid out as in SQuAD.",
                    "Give each article a list of `paragraphs`, and each of those a `context` and a list of `qas`.",
                )

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        paragraphs = (paragraph for article in self._whole[self._key] for paragraph in article["paragraphs"])
        asked = ({"context": part.get("context")} | question for part in paragraphs for question in part["qas"])
        return enumerate(asked, 1)

    def write(self, path: Path, chosen: Chosen) -> None:
        rows = enumerate(self.rows())

        def kept(paragraph: dict[str, Any]) -> Iterator[dict[str, Any]]:
            for question, (index, (_, fields)) in zip(paragraph["qas"], rows, strict=False):
                if index in chosen:
                    yield question | edit(fields) if (edit := chosen[index]) else question  # type: ignore[arg-type]

        articles = []
        for article in self._whole[self._key]:
            if paragraphs := [part | {"qas": qas} for part in article["paragraphs"] if (qas := list(kept(part)))]:
                articles.append(article | {"paragraphs": paragraphs})
        self._file.write(path, [as_json(self._whole | {self._key: articles}), "\n"])


def _holds(value: Any, key: str) -> bool:
    items = value.get(key) if isinstance(value, dict) else None
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)
