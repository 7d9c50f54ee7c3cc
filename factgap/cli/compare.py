"""`factgap compare`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap_core.errors import FactgapError


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="The --output_path of an `lm_eval --log_samples` run.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="That of another run on the same questions.")],
    more: Annotated[list[Path] | None, typer.Argument(help="Further runs, for --audit.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as one JSON array.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Rank the runs, and show what prompts would hide.")] = False,
) -> None:
    """Compare two lm_eval runs question by question, with a 95% interval for A − B on each task and metric."""
    from factgap.analysis import compare as comparing
    from factgap.analysis.selection import selection_tables
    from factgap.cli.printer import Result, end

    if more and not audit:
        raise FactgapError("A comparison is of two runs.", "Name two, or add --audit to rank several.")
    if audit and as_json:
        raise FactgapError("--audit prints tables only.", "Leave out --json, or compare each pair with it.")
    if audit:
        result = Result(selection_tables([a, b, *(more or [])]))
    elif as_json:
        result = Result(document=comparing.compare(a, b))
    else:
        result = Result([comparing.comparison_table(a, b)])
    end(result, as_json)
