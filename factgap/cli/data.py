"""`factgap data`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from factgap.cli.file_options import (
    DATA_HELP,
    Column,
    Encoding,
    NoHeader,
    Sheet,
    SkipMalformed,
    Split,
    Subset,
    file_settings,
    one_or_several,
)

if TYPE_CHECKING:
    from factgap_core.files import Turn

app = typer.Typer(help="Look at facts.", no_args_is_help=True)


@app.command()
def show(
    data: Annotated[list[str], typer.Argument(help=DATA_HELP)],
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    subset: Subset = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    skip_malformed: SkipMalformed = False,
) -> None:
    """Print the facts as they are read, in file order, one JSON object a line."""
    from factgap.cli.printer import Result, end
    from factgap_core.data import stream_turns
    from factgap_core.storage import to_json

    options = file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header)
    end(Result(to_json(_as_read(turn)) for turn in stream_turns(one_or_several(data), **options)))


def _as_read(turn: "Turn") -> dict[str, Any]:
    shown = turn.fact.model_dump(include={"id", "question", "answers", "relation"})
    shown |= turn.fact.model_dump(include={"choices", "system", "history", "passage"}, exclude_defaults=True)
    return shown | ({"skipped": turn.reason} if turn.reason else {})
