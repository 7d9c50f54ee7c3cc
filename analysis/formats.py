"""A table as CSV, Markdown and LaTeX. In each, text from a user or a model stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from factgap.analysis.blocks import ABSENT, Table
from factgap_core.inert import printable

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[−-]?\d+(\.\d+)?(e[-+]?\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_READ_AS_A_VALUE = re.compile(
    rf"(?i)(?=\D*\d)([\d\s.,:/%$€£¥()+−-]|e|[ap]m|{_MONTH}\b)*+|\s*(true|false)\s*|#[\w/]+[!?]?"
)
"""What a spreadsheet takes for a number, a date, a time, a truth value or an error."""
_SHOWN_UNCHANGED = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,3}[1-9])?")
_SHOWN = r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?"
_FIGURE = re.compile(
    rf"(?P<value>{_SHOWN})(?P<star>\*)?(?: \[(?P<low>{_SHOWN}), (?P<high>{_SHOWN})\])?(?: (?P<remark>.+))?"
)
_PARTS = {"value": "{}", "low": "{}, low", "high": "{}, high", "star": "{}, starred", "remark": "{}, remark"}
_WRAPPED_FROM = 28
"""In LaTeX, a column of text with an entry of more characters is set as paragraphs."""
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as arguments of the line break before them.
    "[": "{[}",
    "*": "{*}",
    "]": "{]}",
    "−": "$-$",
    "→": r"$\rightarrow$",
    "γ": r"$\gamma$",
    "τ": r"$\tau$",
}


def _grid(table: Table) -> list[list[str]]:
    rows = [list(table.header), *([str(entry) for entry in row] for row in table.rows)]
    if not any(table.marks):
        return rows
    return [[*row, mark] for row, mark in zip(rows, ["Warning", *table.marks], strict=True)]


def _remarks(table: Table) -> list[str]:
    return [*filter(None, [table.note]), *(f"Warning: {caution}" for caution in table.cautions)]


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows([_inert("" if value is None else str(value)) for value in row] for row in rows)
    return file.getvalue()


def _inert(text: str) -> str:
    text = printable(text)
    if _NUMBER.fullmatch(text):
        return text.replace("−", "-")
    return f"'{text}" if _FORMULA.match(text) else text


@lru_cache(maxsize=2**15)  # most cells of a tidy table repeat
def spreadsheet_text(text: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it, or show `007` as 7 and `3/4` as a date.

    A text that opens with an apostrophe gets another, so dropping one gives the text back, but for any
    control characters, which are spaces.
    """
    text = printable(text)
    if _SHOWN_UNCHANGED.fullmatch(text):
        return text
    return f"'{text}" if _FORMULA.match(text) or _READ_AS_A_VALUE.fullmatch(text) or text[:1] == "'" else text


def as_csv(table: Table) -> str:
    """A figure is a number in a cell of its own. Its interval, its star and any other remark each get a column."""
    header, *rows = _grid(table)
    columns: list[list[str]] = []
    for place, name in enumerate(header):
        cells = [row[place] for row in rows]
        figures = [_FIGURE.fullmatch(cell) for cell in cells]
        if place < table.labels or not any(figures):
            columns.append([name, *cells])
            continue
        parts = [_parts(figure, cell) for figure, cell in zip(figures, cells, strict=True)]
        for part, heading in _PARTS.items():
            if part == "value" or any(own[part] for own in parts):
                columns.append([heading.format(name), *(own[part] for own in parts)])
    return csv_text(zip(*columns, strict=True))


def _parts(figure: re.Match[str] | None, cell: str) -> dict[str, str]:
    if figure is None:
        return dict.fromkeys(_PARTS, "") | {"remark": "" if cell == ABSENT else cell}
    numbers = {part: (figure[part] or "").replace(",", "") for part in ("value", "low", "high")}
    return numbers | {"star": "1" if figure["star"] else "", "remark": figure["remark"] or ""}


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = ([escape(text) for text in row] for row in _grid(table))
    rule = [":--" if index < table.labels else "--:" for index in range(len(header))]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n\n".join([f"**{escape(table.title)}**", lines, *map(escape, _remarks(table))]) + "\n"


def as_latex(table: Table) -> str:
    """It needs the booktabs and graphicx packages. Long texts wrap, and a table that is still too wide is scaled."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in _grid(table))
    columns = "".join(_latex_column(table, place, cells) for place, cells in enumerate(zip(*_grid(table), strict=True)))
    caption = escape(" ".join([f"{table.title}.", *_remarks(table)]))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    scaled = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    tabular = [scaled, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}}"]
    return "\n".join([r"\begin{table*}", r"\centering\small", *tabular, rf"\caption{{{caption}}}", r"\end{table*}", ""])


def _latex_column(table: Table, place: int, cells: Sequence[str]) -> str:
    if table.labels <= place < len(table.header):
        return "r"
    return r"p{0.3\linewidth}" if max(map(len, cells)) > _WRAPPED_FROM else "l"
