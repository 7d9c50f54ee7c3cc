"""`factgap examples`: the manual's small files, for someone who has no clone."""

from pathlib import Path


def examples() -> None:
    """Copy the files that the manual's commands use into ./examples. A file that is there is left as it is."""
    from factgap.cli.printer import Result, end
    from factgap.shipped_files import copy_out

    end(Result(map(str, copy_out("examples", "*.*", Path("examples")))))
