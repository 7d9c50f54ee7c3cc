"""`factgap split`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from factgap.cli.file_options import DATA_HELP, Column, Sheet, SkipMalformed, Split, Subset, file_settings
from factgap.cli.options import Overrides
from factgap_core.errors import FactgapError

TOO_MANY_UNKNOWN = 3
"""The exit status. 1 is an error, and 2 a wrong command line."""


def split(
    model: Annotated[str, typer.Option(help="A Hugging Face name or a folder; with --server, its name there.")],
    data: Annotated[str, typer.Option(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for labels.jsonl, known.*, unknown.* and better.*.")],
    cap_unknown: Annotated[
        float, typer.Option(metavar="SHARE", help="Keep Unknown rows in the better file, up to this share.")
    ] = 0,
    abstain: Annotated[
        bool, typer.Option("--abstain", help='Answer Unknown rows "I don\'t know" instead of dropping them.')
    ] = False,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Estimate the share from N random rows.")] = None,
    max_unknown: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Exit with status 3 if more than this share is Unknown.")
    ] = None,
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Let a judge accept short answers that are right in other words.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="Run every prompt set, and give the finer labels.")] = False,
    server: Annotated[str | None, typer.Option(help="The URL of an OpenAI-compatible server to probe.")] = None,
    pool: Annotated[
        Literal["all", "test"], typer.Option(help="Of a data set, probe all or just the test pool.")
    ] = "all",
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    subset: Subset = None,
    skip_malformed: SkipMalformed = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Label each row Known or Unknown to a model, and write a better file to train on."""
    if max_unknown is not None and not 0 <= max_unknown <= 1:
        raise FactgapError(f"--max-unknown {max_unknown:g} is not a share.", "Write 10% as 0.1.")
    from factgap.audit import display
    from factgap.audit import split as audit
    from factgap.grid import merged, parse_overrides
    from factgap_core.storage import to_json

    probe: dict[str, Any] = {"full": full} | ({"server": {"url": server, "model": model}} if server else {})
    summary = audit.split(
        model,
        data,
        out,
        sample=sample,
        cap_unknown=cap_unknown,
        abstain=abstain,
        lenient=lenient,
        pool=pool,
        overrides=merged({"probe": probe}, parse_overrides(overrides or [])),
        **file_settings(column, sheet, split, subset, skip_malformed),
    ).summary
    if as_json:
        print(to_json(summary, indent=2))
    else:
        display.show(summary)
        if not summary.page:
            print(f"The labels are in {out / 'labels.jsonl'}.")
    if max_unknown is not None and (share := summary.unknown_share or 0) > max_unknown:
        print(f"{share:.1%} of the labelled rows are Unknown, over --max-unknown {max_unknown:g}.", file=sys.stderr)
        raise typer.Exit(TOO_MANY_UNKNOWN)
