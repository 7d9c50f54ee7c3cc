"""`factgap demo`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, ReportAsJson
from factgap.cli.run import run


def demo(
    out: Annotated[Path, typer.Option(help="The workspace.")] = Path("runs/demo"),
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
) -> None:
    """Run a whole small study: SmolLM2-135M on cities and their countries, from GeoNames."""
    run(Path(__file__).parents[1] / "demo.yaml", out, as_json=as_json, overrides=overrides)
