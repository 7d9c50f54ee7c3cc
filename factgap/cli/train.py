"""`factgap train`."""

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
from factgap.cli.options import Judge, JudgeUrl, Overrides, judge_of
from factgap_core.model_flags import Revision, TrustRemoteCode
from factgap_core.model_names import with_revision


def train(
    model: Annotated[str, typer.Option(help="The model to teach: a name on the Hub, or a folder.")],
    data: Annotated[list[str], typer.Option(help="What it is to learn: files of rows, documents, or a folder.")],
    out: Annotated[Path, typer.Option(help="The folder for the adapter and its check. A run in it is resumed.")],
    # A shell turns `--data *.csv` into one flag and several bare names.
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    questions: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Your own test of the new facts, for the verdict alone.")
    ] = None,
    holdout: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Other questions of the same kinds, for the verdict alone.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of a `factgap split`. By default, --out.")
    ] = None,
    abstain: Annotated[
        bool, typer.Option("--abstain", help="Also teach it to decline questions about invented subjects.")
    ] = False,
    writer: Annotated[str | None, typer.Option(help="A stronger model, to reword questions and read prose.")] = None,
    writer_server: Annotated[str | None, typer.Option(help="The URL of the writer's server.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the order of the rows, and the adapter's first values.")] = 0,
    sample: Annotated[int, typer.Option(metavar="N", help="The most questions in each measure of the check.")] = 400,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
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
    """Teach a model the facts of a file or of documents, keep what it knows, and check the result."""
    for name in more_data or []:
        if not Path(name).is_file():
            raise typer.BadParameter(f"{name} follows no flag, and is not a file for --data.")
        if questions or holdout:
            raise typer.BadParameter(f"{name} may belong to several flags. Repeat its flag, or quote the glob.")
    from factgap import api
    from factgap.cli.printer import GATE_FAILED, Result, end
    from factgap.settings import parse_overrides
    from factgap.tuning.summary import for_terminal

    trained = api.train(
        with_revision(model, revision),
        one_or_several([*data, *(more_data or [])]),
        out,
        questions=one_or_several(questions) if questions else None,
        holdout=one_or_several(holdout) if holdout else None,
        labels=labels,
        abstain=abstain,
        writer=writer,
        writer_server=writer_server,
        judge=judge_of(judge, judge_url),
        seed=seed,
        sample=sample,
        trust_remote_code=trust_remote_code,
        overrides=parse_overrides(overrides or []),
        **file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
    )
    end(Result(for_terminal(trained), trained, GATE_FAILED if trained.verdict == "not_fit" else 0), as_json)
