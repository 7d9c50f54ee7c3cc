"""`factgap run`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, RayAddress, ReportAsJson, Workers
from factgap.cli.report import end_with_report
from factgap_core.errors import FactgapError
from factgap_core.model_flags import TrustRemoteCode


def run(
    study: Annotated[Path, typer.Argument(help="A study file, or a name that `factgap studies` lists.")],
    out: Annotated[Path | None, typer.Option(help="The workspace. By default runs/ and the file's name.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the stages and their rough cost.")] = False,
    cell: Annotated[int | None, typer.Option(help="Run only this model and data set of a grid, from 0.")] = None,
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
    trust_remote_code: TrustRemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Split, train, score and report. A rerun does only what is missing or stale."""
    from factgap.settings import parse_overrides
    from factgap.study import runner
    from factgap.study.grid import read_grid

    if dry_run and as_json:
        raise FactgapError("--dry-run prints tables only.", "Leave out --json.")
    if dry_run:
        from factgap.cli.printer import Result, end
        from factgap.study.dry_run import stages_and_costs

        end(Result(stages_and_costs(read_grid(study, out, parse_overrides(overrides or [])), cell)))
    else:
        settings = parse_overrides(overrides or [])
        report = runner.run(
            study,
            out,
            overrides=settings,
            cell=cell,
            trust_remote_code=trust_remote_code,
            workers=workers,
            ray_address=ray_address,
        )
        end_with_report(report, as_json)
