"""`factgap split`."""

import sys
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
from factgap.cli.options import Overrides, RayAddress, Workers
from factgap_core.errors import FactgapError
from factgap_core.model_flags import MODEL_HELP, Revision, TrustRemoteCode, refuse_revision_on_a_server
from factgap_core.model_names import with_revision

if TYPE_CHECKING:
    from factgap.audit.summary import Summary

GATE_FAILED = 3
"""The exit status. 1 is an error, and 2 a wrong command line."""


def split(
    data: Annotated[list[str], typer.Option(help=f"{DATA_HELP} May repeat.")],
    model: Annotated[str | None, typer.Option(help=f"{MODEL_HELP} With --server, its name there.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for labels.jsonl, known.*, unknown.* and better.*.")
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
        float, typer.Option(metavar="SHARE", help="Keep Unknown rows in the better file, up to this share.")
    ] = 0,
    abstain: Annotated[
        bool, typer.Option("--abstain", help='Answer Unknown rows "I don\'t know" instead of dropping them.')
    ] = False,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Estimate the share from N random rows.")] = None,
    max_unknown: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Exit with status 3 if more than this share is Unknown, or no row could be checked."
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
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Also let a judge accept short answers, which knows synonyms.")
    ] = False,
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
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    overrides: Overrides = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Label each row Known or Unknown to a model, and write a better file to train on."""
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
    from factgap.audit import display
    from factgap.audit import dry_run as planning
    from factgap.audit import split as audit
    from factgap.grid import merged, parse_overrides
    from factgap_core.storage import to_json

    probe: dict[str, Any] = {"full": full} | ({"server": {"url": server, "model": model or ""}} if server else {})
    rows, name = one_or_several([*data, *(more_data or [])]), with_revision(model, revision) if model else ""
    options: dict[str, Any] = {
        "sample": sample,
        "cap_unknown": cap_unknown,
        "abstain": abstain,
        "lenient": lenient,
        "exact": exact,
        "keep_where": keep_where,
        "skip_where": skip_where,
        "group_by": group_by,
        "corrections": corrections,
        "pool": pool,
        "trust_remote_code": trust_remote_code,
        "workers": workers,
        "ray_address": ray_address,
        "overrides": merged({"probe": probe}, parse_overrides(overrides or [])),
        **file_settings(column, sheet, split, subset, skip_malformed, encoding, no_header),
    }
    if dry_run:
        plan = audit.split(name, rows, out, dry_run=True, **options)
        if as_json:
            print(to_json(plan, indent=2))
        else:
            planning.show(plan)
        return
    summary = audit.split(name, rows, out, return_findings=False, **options).summary
    if as_json:
        print(to_json(summary, indent=2))
    else:
        display.show(summary)
        if out and not summary.page:
            print(f"The labels are in {out / 'labels.jsonl'}.")
    if max_unknown is not None:
        _gate(summary, max_unknown)


def _gate(summary: "Summary", max_unknown: float) -> None:
    """Says what was and was not checked, whether or not the gate is passed. Protected rows do not count against it."""
    checked = summary.known + summary.unknown
    share = (summary.unknown - summary.protected) / checked if checked else None
    unchecked = summary.skipped + summary.malformed
    rows = f"{checked + unchecked:,} {'sampled ' if summary.sampled else ''}rows"
    causes = f"{summary.skipped:,} skipped, {summary.malformed:,} malformed"
    coverage = f"{unchecked:,} of {rows} could not be checked ({causes})."
    limit, failed = f"--max-unknown {max_unknown:g}", share is None or share > max_unknown
    if share is None:
        verdict = f"No row was checked, so {limit} fails. labels.jsonl says why each was skipped."
    else:
        verdict = f"{share:.1%} of the labelled rows are Unknown, {'over' if failed else 'within'} {limit}."
    if summary.protected:
        verdict += f" Unknown rows that --keep-where protects are not counted as such: {summary.protected:,}."
    print(verdict, coverage, file=sys.stderr)
    if failed:
        raise typer.Exit(GATE_FAILED)
