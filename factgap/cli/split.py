"""`factgap split`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from factgap.cli.options import Judge, JudgeUrl, Overrides, RayAddress, Workers, judge_of
from factgap_core.errors import FactgapError
from factgap_core.model_flags import MODEL_HELP, Revision, TrustRemoteCode, refuse_revision_on_a_server
from factgap_core.model_names import with_revision

if TYPE_CHECKING:
    from factgap.audit.summary import Summary


def split(
    data: Annotated[list[str], typer.Option(help=f"{DATA_HELP} May repeat.")],
    model: Annotated[str | None, typer.Option(help=f"{MODEL_HELP} With --server, its name there.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the labels, the rows of each label and the summary.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Say what would be labelled and skipped, and how long it would take. Only this needs neither --model "
            "nor --out.",
        ),
    ] = False,
    # A shell turns `--data *.csv` into one flag and several bare names.
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    cap_unknown: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Also write better.*, with at most this share of Unknown rows."),
    ] = None,
    abstain: Annotated[
        bool, typer.Option("--abstain", help='Also write better.*, in which Unknown rows answer "I don\'t know".')
    ] = False,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Estimate the share from N random rows.")] = None,
    max_unknown: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Exit with status 3 if more than this share is Unknown or lucky, or no row could be checked.",
        ),
    ] = None,
    keep_where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Keep such rows in the better file even if Unknown. May repeat."),
    ] = None,
    skip_where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Keep such rows without judging them. May repeat."),
    ] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Break the summary down by this column.")
    ] = None,
    corrections: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Corrected labels, from summary.html. By default, corrections.jsonl in --out."
        ),
    ] = None,
    judge: Judge = None,
    judge_url: JudgeUrl = None,
    lenient: Annotated[bool, typer.Option("--lenient", help="Let a judge accept other words: the default.")] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Accept no short answer in other words, as the paper's probe does.")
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
    encoding: Encoding = None,
    no_header: NoHeader = False,
    skip_malformed: SkipMalformed = False,
    writer: Annotated[str | None, typer.Option(help="The model that writes rows from documents' prose.")] = None,
    writer_server: Annotated[str | None, typer.Option(help="The URL of the writer's server.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    overrides: Overrides = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Find the rows of a file that a model does not know."""
    for flag, value in {"--model": model, "--out": out}.items():
        if value is None and not dry_run:
            raise typer.BadParameter("It is missing, and only --dry-run does without it.", param_hint=flag)
    if max_unknown is not None and dry_run:
        raise FactgapError("A dry run labels nothing, so it cannot pass --max-unknown.", "Leave out one of the two.")
    if max_unknown is not None and not 0 <= max_unknown <= 1:
        raise FactgapError(f"--max-unknown {max_unknown:g} is not a share.", "Write 10% as 0.1.")
    for name in more_data or []:
        if not Path(name).exists():
            raise typer.BadParameter(f"{name} follows no flag, and is not a file for --data.")
    refuse_revision_on_a_server(revision, server)
    from factgap import api
    from factgap.analysis.blocks import Line, Remark
    from factgap.audit import display
    from factgap.audit import dry_run as planning
    from factgap.cli.printer import GATE_FAILED, Result, end
    from factgap.settings import merged, parse_overrides

    probe: dict[str, Any] = {"full": full} | ({"server": {"url": server, "model": model or ""}} if server else {})
    rows, name = one_or_several([*data, *(more_data or [])]), with_revision(model, revision) if model else ""
    options: dict[str, Any] = {
        "sample": sample,
        "cap_unknown": cap_unknown,
        "abstain": abstain,
        "judge": judge_of(judge, judge_url),
        "lenient": lenient,
        "exact": exact,
        "keep_where": keep_where,
        "skip_where": skip_where,
        "group_by": group_by,
        "corrections": corrections,
        "writer": writer,
        "writer_server": writer_server,
        "pool": pool,
        "trust_remote_code": trust_remote_code,
        "workers": workers,
        "ray_address": ray_address,
        "overrides": merged({"probe": probe}, parse_overrides(overrides or [])),
        **file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
    }
    if dry_run:
        plan = api.split(name, rows, out, dry_run=True, **options)
        end(Result(planning.for_terminal(plan), plan), as_json)
        return
    summary = api.split(name, rows, out, return_findings=False, **options).summary
    shown, failed = list(display.for_terminal(summary)), False
    if out and not summary.page:
        shown.append(Line(f"The labels are in {out / 'labels.jsonl'}."))
    if max_unknown is not None:
        failed, verdict = _gate(summary, max_unknown)
        shown.append(Remark(verdict, style=""))
    end(Result(shown, summary, GATE_FAILED if failed else 0), as_json)


def _gate(summary: "Summary", max_unknown: float) -> tuple[bool, str]:
    """Whether it failed, and in words what was and was not checked. Protected rows do not count against it."""
    checked = summary.known + summary.unknown
    not_known, protected = summary.unknown + (summary.lucky or 0), summary.protected + summary.protected_lucky
    share = (not_known - protected) / checked if checked else None
    unchecked = summary.skipped + summary.malformed
    rows = f"{checked + unchecked:,} {'sampled ' if summary.sampled else ''}rows"
    causes = f"{summary.skipped:,} skipped, {summary.malformed:,} malformed"
    coverage = f"{unchecked:,} of {rows} could not be checked ({causes})."
    limit, failed = f"--max-unknown {max_unknown:g}", share is None or share > max_unknown
    if share is None:
        verdict = f"No row was checked, so {limit} fails. labels.jsonl says why each was skipped."
    else:
        kinds = "Unknown or Known only by luck" if summary.lucky else "Unknown"
        verdict = f"{share:.1%} of the labelled rows are {kinds}, {'over' if failed else 'within'} {limit}."
    if protected:
        verdict += f" Rows that --keep-where protects are not counted as such: {protected:,}."
    return failed, f"{verdict} {coverage}"
