"""`factgap demo`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, ReportAsJson


def demo(
    out: Annotated[Path, typer.Option(help="The workspace.")] = Path("runs/demo"),
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
) -> None:
    """Run a whole small study: SmolLM2-135M on cities and their countries, from GeoNames."""
    from factgap.analysis.report import show
    from factgap.grid import parse_overrides
    from factgap.runner import run_demo

    show(run_demo(out, parse_overrides(overrides or [])), as_json)
