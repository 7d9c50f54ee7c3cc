"""`factgap tasks`."""

from typing import Annotated

import typer


def tasks(
    path: Annotated[bool, typer.Option("--path", help="Print the folder for lm_eval's --include_path.")] = False,
) -> None:
    """List the tasks that factgap adds to lm-eval."""
    from factgap.cli.printer import Result, end, in_columns
    from lm_eval_tasks import TASKS
    from lm_eval_tasks.catalogue import catalogue

    if path:
        end(Result([str(TASKS)]))
    else:
        described = ((name, f"{spec.description} (version {spec.version})") for name, spec in catalogue().items())
        end(Result(in_columns(described)))
