"""`factgap report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from factgap.cli.options import ReportAsJson

if TYPE_CHECKING:
    from factgap.analysis.report import Report

_HOLES_SHOWN = 6
_TABLES_SHOWN = 8


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder: one workspace, or a grid.")],
    as_json: ReportAsJson = False,
) -> None:
    """Write report.html and report.json from what has been scored, and print the gaps."""
    from factgap.analysis.report import build_report
    from factgap_core import migrate

    migrate.folder(folder)
    end_with_report(build_report(folder), as_json)


def end_with_report(report: "Report", as_json: bool = False) -> None:
    """The ending of every command that writes one: the tables and the answer, then its warnings and holes."""
    from factgap.analysis.blocks import Line, Remark, Shown
    from factgap.analysis.report.document import report_json
    from factgap.cli.printer import Result, end

    tables = [table for table in report.tables if len(report.tables) <= _TABLES_SHOWN or not table.folded]
    shown: list[Shown] = [*tables, *(Line(sentence, "bold") for sentence in report.summary)]
    shown += [Remark(f"Warning: {doubt}") for doubt in report.doubts]
    shown += [Remark(f"Not finished: {hole}") for hole in report.holes[:_HOLES_SHOWN]]
    if len(report.holes) > _HOLES_SHOWN:
        shown.append(Remark(f"The report names {len(report.holes) - _HOLES_SHOWN} more holes."))
    more = f", with {len(report.tables) - len(tables)} more tables" * (len(tables) < len(report.tables))
    shown.append(Remark(f"Report{more}: {report.page}", style=""))
    end(Result(shown, report_json(report)), as_json)
