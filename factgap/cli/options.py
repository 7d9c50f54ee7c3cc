"""Options that several commands share."""

from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study setting, as in --set sizes.test=100. May repeat."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", help="Run N copies of the model on Ray. By default, one for each of several GPUs."),
]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run the copies on this Ray cluster.")]
ReportAsJson = Annotated[bool, typer.Option("--json", help="Print report.json instead of the tables.")]
