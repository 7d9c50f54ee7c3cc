"""A table as CSV, Markdown and LaTeX. In each, text from a user or a model stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from factgap.analysis.blocks import Table

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[−-]?\d+(\.\d+)?(e[-+]?\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_READ_AS_A_VALUE = re.compile(
    rf"(?i)(?=\D*\d)([\d\s.,:/%$€£¥()+−-]|e|[ap]m|{_MONTH}\b)*+|\s*(true|false)\s*|#[\w/]+[!?]?"
)
"""What a spreadsheet takes for a number, a date, a time, a truth value or an error."""
_SHOWN_UNCHANGED = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,3}[1-9])?")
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
    if _NUMBER.fullmatch(text):
        return text.replace("−", "-")
    return f"'{text}" if _FORMULA.match(text) else text


@lru_cache(maxsize=2**15)  # most cells of a tidy table repeat
def spreadsheet_text(text: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it, or show `007` as 7 and `3/4` as a date.

    A text that opens with an apostrophe gets another, so dropping one always gives the text back.
    """
    if _SHOWN_UNCHANGED.fullmatch(text):
        return text
    return f"'{text}" if _FORMULA.match(text) or _READ_AS_A_VALUE.fullmatch(text) or text[:1] == "'" else text


def as_csv(table: Table) -> str:
    return csv_text(_grid(table))


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = ([escape(text) for text in row] for row in _grid(table))
    rule = [":--" if index < table.labels else "--:" for index in range(len(header))]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n\n".join([f"**{escape(table.title)}**", lines, *map(escape, _remarks(table))]) + "\n"


def as_latex(table: Table) -> str:
    """It needs the booktabs package."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in _grid(table))
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels) + "l" * any(table.marks)
    caption = escape(" ".join([f"{table.title}.", *_remarks(table)]))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"]
    return "\n".join([r"\begin{table*}", r"\centering\small", *tabular, rf"\caption{{{caption}}}", r"\end{table*}", ""])
