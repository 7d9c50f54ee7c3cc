"""`factgap report`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import ReportAsJson


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder: one workspace, or a grid.")],
    as_json: ReportAsJson = False,
) -> None:
    """Write report.html and report.json from what has been scored, and print the gaps."""
    from factgap.analysis.report import build_report, show

    show(build_report(folder), as_json)
