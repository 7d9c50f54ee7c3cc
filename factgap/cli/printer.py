"""How every command ends: it hands a `Result` to `end`, which alone prints it and sets the exit status."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text
from tabulate import tabulate

from factgap.analysis.blocks import Entry, Line, Remark, Shown, Table
from factgap_core.inert import printable
from factgap_core.storage import to_json

ERROR = 1
GATE_FAILED = 3
"""Exit statuses. 2 is a wrong command line."""
_WIDTH_IN_A_FILE = 120


@dataclass(frozen=True)
class Result:
    shown: Iterable[Shown | str] = ()
    """In order. A bare string is for a program to read, such as a path or a row of JSON, and is printed as it is."""
    document: Any = None
    """What `--json` prints in place of all that is shown but the remarks."""
    status: int = 0


def end(result: Result, as_json: bool = False) -> None:
    out, errors = _console(stderr=False), _console(stderr=True)
    if as_json:
        print(to_json(result.document, indent=2))
    for part in result.shown:
        if isinstance(part, Remark):
            errors.print(_plain(part.text, part.style), soft_wrap=True)
        elif as_json:
            continue
        elif isinstance(part, Line):  # left for the terminal to wrap, so that a command in it can be copied
            out.print(_plain(part.text, part.style), soft_wrap=True)
        elif isinstance(part, Table):
            _print_table(part, out)
        else:
            print(part)
    if result.status:
        raise typer.Exit(result.status)


def in_columns(rows: Iterable[tuple[str, str]]) -> list[Line]:
    """Names and what is said of them, one to a line."""
    cells = [[_plain(text).plain for text in row] for row in rows]
    return [Line(line) for line in tabulate(cells, tablefmt="plain", disable_numparse=True).splitlines()]


def _plain(text: str, style: str = "") -> Text:
    """Not read as markup, and without the control characters that a terminal would obey."""
    return Text(re.sub(r"[\t\n]", " ", printable(text)), style)


def _console(stderr: bool) -> Console:
    found = Console(stderr=stderr)
    return found if found.is_terminal else Console(stderr=stderr, width=_WIDTH_IN_A_FILE)


def _print_table(table: Table, out: Console) -> None:
    """The table, with each row's caution as a numbered footnote."""
    footnotes = {mark: f"({n})" for n, mark in enumerate(dict.fromkeys(filter(None, table.marks)), 1)}
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate([*table.header, *([""] if footnotes else [])]):
        drawn.add_column(_plain(heading), justify="left" if index < table.labels else "right", overflow="fold")
    for row, mark in zip(table.rows, table.marks or [""] * len(table.rows), strict=True):
        entries = [_plain(str(entry), "bold" if isinstance(entry, Entry) and entry.strong else "") for entry in row]
        drawn.add_row(*entries, *([_plain(footnotes[mark], "yellow")] if mark else []))
    out.print(_plain(table.title, "bold"), drawn, sep="\n")
    for mark, number in footnotes.items():
        out.print(_plain(f"{number} {mark}", "yellow"))
    if table.note:
        out.print(_plain(table.note, "dim"))
    out.print()
