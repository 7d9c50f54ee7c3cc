"""The flags that say how a user's file is read. They are the keys of a study's `data_options`."""

from typing import Annotated, Any

import typer

DATA_HELP = "Rows or documents: files, a glob, a folder or a Hub data set. Or eq, popqa, mmlu, wikibios or cities."

Column = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the column of the question, answer, messages, choices, context, system, relation, label or media. "
        "May repeat.",
    ),
]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The sheet of a workbook.")]
Split = Annotated[str | None, typer.Option("--split", help="The split of a saved or Hub data set, if not train.")]
Subset = Annotated[str | None, typer.Option("--subset", help="The subset of a Hub data set that has several.")]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The encoding of a text file, such as cp1250.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="The table has no header: columns go by their numbers.")]
SkipMalformed = Annotated[bool, typer.Option("--skip-malformed", help="Leave out malformed rows, and count them.")]


def file_settings(
    column: list[str] | None,
    sheet: str | None,
    split: str | None,
    subset: str | None,
    skip_malformed: bool,
    encoding: str | None = None,
    no_header: bool = False,
) -> dict[str, Any]:
    """Those that were given, as `data_options` holds them and `load_facts` takes them."""
    from factgap_core.file_options import columns_named

    columns = columns_named(column or [])
    given = {"columns": columns, "sheet": sheet, "split": split, "subset": subset, "skip_malformed": skip_malformed}
    given["encoding"] = encoding
    return {key: value for key, value in given.items() if value} | ({"header": False} if no_header else {})


def one_or_several(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names
