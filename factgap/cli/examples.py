"""`factgap examples`: the manual's small files, for someone who has no clone."""

from pathlib import Path

import typer


def examples() -> None:
    """Copy the files that the manual's commands use into ./examples. A file that is there is left as it is."""
    from factgap.shipped_files import copy_out

    for copy in copy_out("examples", "*.jsonl", Path("examples")):
        typer.echo(copy)
