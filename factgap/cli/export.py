"""`factgap export`: a checkpoint as leaderboards want it."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    checkpoint: Annotated[Path, typer.Argument(help="An early_stop or convergence folder, or a peft adapter's.")],
    out: Annotated[Path, typer.Option(help="The folder to write. It must be new or empty.")],
    results: Annotated[
        list[Path] | None,
        typer.Option(help="An lm-eval results file or folder for this checkpoint, to list in the card. May repeat."),
    ] = None,
    with_questions: Annotated[
        bool,
        typer.Option("--with-questions", help="Keep the test questions and demonstrations, though from your own file."),
    ] = False,
    push: Annotated[
        str | None, typer.Option(metavar="REPO", help="Upload to this repository on the Hub. A new one is private.")
    ] = None,
) -> None:
    """Write a checkpoint with its model card for leaderboards, and print the lm_eval command for their tasks."""
    from factgap.cli.printer import Result, end
    from factgap.training import export as exporting
    from factgap_core.progress import log

    if push is not None:
        exporting.check_repository(push)
    end(Result([exporting.export(checkpoint, out, results or (), with_questions)]))  # before an upload, which may fail
    if push is not None:
        log.info("Uploading to %s.", push)
        end(Result([exporting.push(out, push)]))
