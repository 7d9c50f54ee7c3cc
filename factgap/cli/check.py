"""`factgap check`."""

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


def check(
    model: Annotated[list[str], typer.Option(help=f"The tuned model. {MODEL_HELP} May repeat.")],
    out: Annotated[Path, typer.Option(help="The folder for check.html, check.json and replies.jsonl.")],
    # A shell turns `--data *.csv` into one flag and several bare names.
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    base: Annotated[str | None, typer.Option(help="The model before tuning. By default, an adapter's own.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(help="What it was trained on: rows or documents, a folder or a Hub set.")
    ] = None,
    questions: Annotated[
        list[str] | None, typer.Option(help="Your own test of the new facts, which then decides what was learned.")
    ] = None,
    holdout: Annotated[
        list[str] | None, typer.Option(help="Questions of the same kinds that it was not trained on. May repeat.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of a `factgap split`, whose labels choose the rows.")
    ] = None,
    general: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="General questions: common (the default), cities, eq, popqa, mmlu or a file."
        ),
    ] = None,
    sample: Annotated[int, typer.Option(metavar="N", help="The most questions to take from each source.")] = 400,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The prompt in which it was trained, with {question} in it. It replaces the chat template.",
        ),
    ] = None,
    max_forgotten: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Exit with status 3 if it forgot more of what the base model had right."),
    ] = None,
    min_learned: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Exit with status 3 if it learned less of what was new.")
    ] = None,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Also score these lm-eval tasks, joined by commas.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="The most documents of each task.")] = None,
    server: Annotated[str | None, typer.Option(help="The URL of an OpenAI-compatible server with the models.")] = None,
    base_server: Annotated[
        str | None, typer.Option(help="Another URL for the base model, or `local` to load it here.")
    ] = None,
    writer: Annotated[str | None, typer.Option(help="A stronger model than the base, to reword questions.")] = None,
    writer_server: Annotated[str | None, typer.Option(help="The URL of the writer's server.")] = None,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
    column: Column = None,
    sheet: Sheet = None,
    split: Split = None,
    holdout_split: Annotated[str | None, typer.Option(help="As --split, for --holdout.")] = None,
    subset: Subset = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    skip_malformed: SkipMalformed = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print check.json.")] = False,
    overrides: Overrides = None,
) -> None:
    """Say whether a fine-tune is fit to use: what it learned, what it forgot, and what it makes up."""
    for name in more_data or []:
        if not (data and Path(name).is_file()):
            raise typer.BadParameter(f"{name} follows no flag, and is not a file for --data. Repeat --model for each.")
        if holdout or questions:
            other = "--holdout" if holdout else "--questions"
            raise typer.BadParameter(f"{name} may belong to --data or to {other}. Repeat the flag, or quote the glob.")
    refuse_revision_on_a_server(revision, server)
    from factgap.analysis.checks.display import for_terminal
    from factgap.checking import check as job
    from factgap.cli.printer import GATE_FAILED, Result, end
    from factgap.settings import parse_overrides

    result = job.check(
        [with_revision(name, revision) for name in model],
        one_or_several([*data, *(more_data or [])]) if data else None,
        out,
        base=base,
        questions=one_or_several(questions) if questions else None,
        holdout=one_or_several(holdout) if holdout else None,
        holdout_split=holdout_split,
        labels=labels,
        general=general or (),
        sample=sample,
        prompt=prompt and prompt.replace("\\n", "\n"),
        writer=writer,
        writer_server=writer_server,
        judge=judge_of(judge, judge_url),
        server=server,
        base_server=base_server,
        tasks=tasks or (),
        limit=limit,
        max_forgotten=max_forgotten,
        min_learned=min_learned,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray_address=ray_address,
        overrides=parse_overrides(overrides or []),
        **file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
    )
    end(Result(for_terminal(result), result, GATE_FAILED if result.passed is False else 0), as_json)
