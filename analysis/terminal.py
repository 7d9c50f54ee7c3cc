"""Tables on standard output. No text is read as markup."""

import re

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from factgap.analysis.blocks import Entry, Table

WIDTH_IN_A_FILE = 120


def plain(text: str, style: str = "") -> Text:
    """Without control characters, which a terminal would obey."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)


def console(stderr: bool = False) -> Console:
    found = Console(stderr=stderr)
    return found if found.is_terminal else Console(stderr=stderr, width=WIDTH_IN_A_FILE)


def print_table(table: Table) -> None:
    """The table, with each row's caution as a numbered footnote."""
    footnotes = {mark: f"({n})" for n, mark in enumerate(dict.fromkeys(filter(None, table.marks)), 1)}
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate([*table.header, *([""] if footnotes else [])]):
        drawn.add_column(plain(heading), justify="left" if index < table.labels else "right", overflow="fold")
    for row, mark in zip(table.rows, table.marks or [""] * len(table.rows), strict=True):
        entries = [plain(str(entry), "bold" if isinstance(entry, Entry) and entry.strong else "") for entry in row]
        drawn.add_row(*entries, *([plain(footnotes[mark], "yellow")] if mark else []))
    out = console()
    out.print(plain(table.title, "bold"), drawn, sep="\n")
    for mark, number in footnotes.items():
        out.print(plain(f"{number} {mark}", "yellow"))
    if table.note:
        out.print(plain(table.note, "dim"))
    out.print()
