"""`factgap data`."""

from typing import Annotated

import typer

from factgap.cli.file_options import DATA_HELP, Column, Sheet, SkipMalformed, Split, Subset, file_settings

app = typer.Typer(help="Look at facts.", no_args_is_help=True)


@app.command()
def show(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    subset: Subset = None,
    skip_malformed: SkipMalformed = False,
) -> None:
    """Print the facts as they are read, in file order, one JSON object a line."""
    from factgap_core.data import load_turns
    from factgap_core.storage import to_json

    for turn in load_turns(data, **file_settings(column, sheet, split, subset, skip_malformed)):
        shown = turn.fact.model_dump(include={"id", "question", "answers", "relation"})
        shown |= turn.fact.model_dump(include={"choices", "system", "history", "passage"}, exclude_defaults=True)
        print(to_json(shown | ({"skipped": turn.reason} if turn.reason else {})))
