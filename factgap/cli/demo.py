"""`factgap demo`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, ReportAsJson
from factgap.cli.report import end_with_report


def demo(
    out: Annotated[Path, typer.Option(help="The workspace.")] = Path("runs/demo"),
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
) -> None:
    """Run a whole small study: SmolLM2-135M on cities and their countries, from GeoNames."""
    from factgap.settings import parse_overrides
    from factgap.study.runner import run_demo

    end_with_report(run_demo(out, parse_overrides(overrides or [])), as_json)
