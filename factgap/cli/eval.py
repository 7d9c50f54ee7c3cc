"""`factgap eval`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.options import Overrides, ReportAsJson
from factgap.cli.report import end_with_report
from factgap_core.model_flags import TrustRemoteCode
from factgap_core.model_names import trusting_remote_code


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder: one workspace, or a grid.")],
    as_json: ReportAsJson = False,
    overrides: Overrides = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Score a study's checkpoints with lm-eval, and report. Nothing is split or trained."""
    from factgap.settings import parse_overrides
    from factgap.study import runner

    with trusting_remote_code(trust_remote_code):
        end_with_report(runner.evaluate(folder, parse_overrides(overrides or [])), as_json)
