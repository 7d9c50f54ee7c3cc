"""`factgap teach`."""

from pathlib import Path
from typing import Annotated

import typer

from factgap.cli.file_options import (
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
from factgap.cli.options import Judge, JudgeUrl, Overrides, RayAddress, Workers, judge_of
from factgap_core.model_flags import MODEL_HELP, Revision, TrustRemoteCode, refuse_revision_on_a_server
from factgap_core.model_names import with_revision


def teach(
    model: Annotated[str, typer.Option(help=f"The model before tuning. {MODEL_HELP} With --server, its name there.")],
    data: Annotated[list[str], typer.Option(help="What it is to learn: rows or documents, a folder or a Hub set.")],
    out: Annotated[Path, typer.Option(help="The folder for teach.*, added.jsonl and the labels.")],
    # A shell turns `--data *.csv` into one flag and several bare names.
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of a `factgap split`. By default, --out.")
    ] = None,
    anchors: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="True facts of the same kinds, to use as anchors.")
    ] = None,
    holdout: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Your test questions, which no added row will ask.")
    ] = None,
    anchor_ratio: Annotated[
        float, typer.Option(metavar="N", help="Anchors for each row that teaches a new fact.")
    ] = 1.0,
    rewordings: Annotated[int, typer.Option(metavar="N", help="Other wordings of each new question.")] = 5,
    abstain: Annotated[
        bool, typer.Option("--abstain", help="Also add questions about invented subjects, which are declined.")
    ] = False,
    writer: Annotated[str | None, typer.Option(help="A stronger model, to reword and to read documents.")] = None,
    writer_server: Annotated[str | None, typer.Option(help="The URL of the writer's server.")] = None,
    server: Annotated[str | None, typer.Option(help="The URL of an OpenAI-compatible server with the model.")] = None,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    subset: Subset = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    skip_malformed: SkipMalformed = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Add rows to a file, so that a model learns its new facts and keeps the old ones."""
    for name in more_data or []:
        if not Path(name).is_file():
            raise typer.BadParameter(f"{name} follows no flag, and is not a file for --data.")
        if anchors or holdout:
            raise typer.BadParameter(f"{name} may belong to several flags. Repeat its flag, or quote the glob.")
    refuse_revision_on_a_server(revision, server)
    from factgap import api
    from factgap.cli.printer import Result, end
    from factgap.settings import parse_overrides
    from factgap.teaching.display import for_terminal

    taught = api.teach(
        with_revision(model, revision),
        one_or_several([*data, *(more_data or [])]),
        out,
        labels=labels,
        anchors=one_or_several(anchors) if anchors else None,
        holdout=one_or_several(holdout) if holdout else None,
        anchor_ratio=anchor_ratio,
        rewordings=rewordings,
        abstain=abstain,
        writer=writer,
        writer_server=writer_server,
        judge=judge_of(judge, judge_url),
        server=server,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray_address=ray_address,
        overrides=parse_overrides(overrides or []),
        **file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
    )
    end(Result(for_terminal(taught), taught), as_json)
