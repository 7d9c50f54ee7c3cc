"""`factgap tasks`."""

from typing import Annotated

import typer


def tasks(
    path: Annotated[bool, typer.Option("--path", help="Print the folder for lm_eval's --include_path.")] = False,
) -> None:
    """List the tasks that factgap adds to lm-eval."""
    from lm_eval_tasks import TASKS
    from lm_eval_tasks.catalogue import catalogue

    if path:
        print(TASKS)
        return
    for name, spec in catalogue().items():
        print(f"{name:<26}{spec.description} (version {spec.version})")
