"""`factgap run`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, ReportAsJson
from factgap_core.errors import FactgapError


def run(
    study: Annotated[Path, typer.Argument(help="A study file; it needs only `model` and `data`.")],
    out: Annotated[Path | None, typer.Option(help="The workspace. By default runs/ and the file's name.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the stages and their rough cost.")] = False,
    cell: Annotated[int | None, typer.Option(help="Run only this model and data set of a grid, from 0.")] = None,
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
) -> None:
    """Split, train, score and report. A rerun does only what is missing or stale."""
    from analysis.report import show
    from factgap import runner
    from factgap.grid import parse_overrides

    if dry_run and as_json:
        raise FactgapError("--dry-run prints tables only.", "Leave out --json.")
    if dry_run:
        _list_stages(study, out, parse_overrides(overrides or []))
    else:
        show(runner.run(study, out, overrides=parse_overrides(overrides or []), cell=cell), as_json)


def _list_stages(file: Path, out: Path | None, overrides: dict[str, object]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from factgap.forecast import costs
    from factgap.grid import read_grid
    from factgap.plan import Plan
    from factgap_core.workspace import Workspace

    def size(count: int | None) -> str:
        return "?" if count is None else f"{count / 1e9:,.1f} GB" if count else ""

    console, everything = Console(markup=False, highlight=False), []
    for number, (folder, study) in enumerate(read_grid(file, out, overrides).cells.items()):
        table = Table("stage", "state", *(Column(name, justify="right") for name in ("tokens", "memory", "disk")))
        for cost in costs(Plan(study, Workspace(folder))):
            everything.append(cost)
            table.add_row(
                cost.stage,
                "done" if cost.done else "to do",
                f"{cost.tokens / 1e6:,.2f} M",
                size(cost.memory),
                size(cost.disk),
            )
        console.print(f"Cell {number}: {study.model} on {study.data}, in {folder}", table)
    left = [cost for cost in everything if not cost.done]
    tokens = sum(cost.tokens for cost in left)
    console.print(
        f"To do: {len(left)} of {len(everything)} stages, about {tokens / 1e6:,.1f} M tokens "
        f"and {size(sum(cost.disk or 0 for cost in left)) or '0 GB'} of checkpoints. Memory is for a single device; "
        "FSDP divides training's among several."
    )
