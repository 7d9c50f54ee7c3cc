"""`factgap studies`: list, print or copy the study files that come with factgap."""

from pathlib import Path
from typing import Annotated

import typer

from factgap_core.errors import FactgapError


def studies(
    name: Annotated[str | None, typer.Argument(help="Print this study's file, as in paper/qa.")] = None,
    copy: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Copy them all into this folder. A file that is there is left as it is."),
    ] = None,
) -> None:
    """List the study files that come with factgap. `factgap run` takes their names."""
    from factgap.cli.printer import Result, end, in_columns
    from factgap.shipped_files import STUDY_FILES, copy_out, shipped_studies, short_name

    shipped = shipped_studies()
    if name is not None and copy is not None:
        raise FactgapError(
            "--copy takes every study, since some include others.", "Leave out the name, or --copy to print that study."
        )
    if name is not None:
        if short_name(name) not in shipped:
            raise FactgapError(f"factgap ships no study named {name}.", f"Choose from {', '.join(shipped)}.")
        end(Result([shipped[short_name(name)].read_text(encoding="utf-8").removesuffix("\n")]))
    elif copy is not None:
        end(Result(map(str, copy_out("studies", STUDY_FILES, copy))))
    else:
        end(Result(in_columns((short, _opening_comment(file)) for short, file in shipped.items())))


def _opening_comment(file: Path) -> str:
    return file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
