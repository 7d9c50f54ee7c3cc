"""The flags that say how a user's file is read. They are the keys of a study's `data_options`."""

from typing import Annotated, Any

import typer

from factgap_core.errors import FactgapError

DATA_HELP = "A file, a saved datasets folder, a Hub data set (owner/name), or eq, popqa, mmlu, wikibios or cities."

Column = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the column of the question, answer, messages, choices, context, system or relation. May repeat.",
    ),
]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The sheet of a workbook.")]
Split = Annotated[str | None, typer.Option("--split", help="The split of a saved or Hub data set, if not train.")]
Subset = Annotated[str | None, typer.Option("--subset", help="The subset of a Hub data set that has several.")]
SkipMalformed = Annotated[bool, typer.Option("--skip-malformed", help="Leave out malformed rows, and count them.")]


def file_settings(
    column: list[str] | None, sheet: str | None, split: str | None, subset: str | None, skip_malformed: bool
) -> dict[str, Any]:
    """Those that were given, as `data_options` holds them and `load_facts` takes them."""
    from factgap_core.file_options import Columns

    columns = {}
    for assignment in column or []:
        role, equals, name = assignment.partition("=")
        if not equals or role not in Columns.model_fields:
            raise FactgapError(
                f"--column {assignment} does not say which column plays which role.",
                f"Write it as in --column question=Frage. The roles are {', '.join(Columns.model_fields)}.",
            )
        columns[role] = name
    given = {"columns": columns, "sheet": sheet, "split": split, "subset": subset, "skip_malformed": skip_malformed}
    return {key: value for key, value in given.items() if value}
