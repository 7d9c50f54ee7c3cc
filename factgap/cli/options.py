"""Options that several commands share."""

from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study setting, as in --set sizes.test=100. May repeat."),
]
ReportAsJson = Annotated[bool, typer.Option("--json", help="Print report.json instead of the tables.")]
