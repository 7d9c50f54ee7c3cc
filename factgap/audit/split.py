"""Which facts of a data set, or rows of a user's own, does a model know?"""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, overload

from factgap.audit.chosen_rows import choose_rows
from factgap.audit.dry_run import DryRun, plan_split
from factgap.audit.file_split import FileSplit
from factgap.audit.options import SplitOptions
from factgap.audit.outputs import Outputs
from factgap.audit.summary import Summary, holds_split_of_a_file, tally
from factgap.audit.where import Where, conditions
from factgap.grid import anchored, merged, resolve
from factgap.plan import Plan
from factgap.runner import Runner
from factgap.splitting.scope import Scope
from factgap.study import Splits, Study
from factgap_core.data import file_options, rows_in_memory
from factgap_core.data.files import Data, FactFile
from factgap_core.engines.workers import check_workers, on_workers
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.model_names import trusting_remote_code
from factgap_core.protocol import POOLS
from factgap_core.workspace import Workspace


@dataclass(frozen=True)
class Audit(Sequence[Finding]):
    """The finding of each turn, in order. Rows that came as a Python object are handed back as one of its kind."""

    findings: list[Finding] = field(repr=False)
    summary: Summary
    known: Any = field(default=None, repr=False)
    unknown: Any = field(default=None, repr=False)
    skipped: Any = field(default=None, repr=False)
    better: Any = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: Any) -> Any:
        return self.findings[index]


@overload
def split(
    model: str | Path | None, data: Data, out: str | Path | None = None, *, dry_run: Literal[True], **options: Any
) -> DryRun: ...


@overload
def split(model: str | Path, data: Data, out: str | Path | None = None, **options: Any) -> Audit: ...


def split(
    model: str | Path | None,
    data: Data,
    out: str | Path | None = None,
    *,
    sample: int | None = None,
    cap_unknown: float = 0,
    abstain: bool = False,
    lenient: bool = False,
    exact: bool = False,
    keep_where: Where = None,
    skip_where: Where = None,
    group_by: str | None = None,
    corrections: str | Path | None = None,
    dry_run: bool = False,
    return_findings: bool = True,
    pool: Literal["all", "test"] = "all",
    overrides: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    **options: Any,
) -> Audit | DryRun:
    """Label every row, and write the labels, the rows by label, a better file and a summary into `out`.

    `data` and `options` are as for `load_facts`. Rows in memory need no `out`, and come back in the result. The better
    file keeps Unknown rows up to the share `cap_unknown`, and drops the rest or, with `abstain`, answers them "I don't
    know". `sample` labels only so many rows, drawn at random. A short answer in other words counts unless `exact` is
    set, and `lenient` also asks a judge, which knows synonyms.

    `keep_where={"source": "handbook"}` keeps such rows in the better file whatever their label, `skip_where` leaves
    rows out of the judging, and `group_by` names a column to break the summary down by. `corrections` is a file of
    corrected labels, by default `corrections.jsonl` in `out`. `dry_run` writes nothing and needs neither a model nor
    `out`: it returns what would be labelled and skipped, why, and how long that would take. Without
    `return_findings`, a file's findings are only in `labels.jsonl`, and memory does not grow with the file.

    For a data set of factgap's, `out` becomes a workspace for the tasks, and `pool="test"` probes just the test pool
    and enough training facts for the demonstrations. `overrides` are a study's settings: `{"probe": {"full": True}}`.
    `trust_remote_code` lets the model run the Python code that comes with it. `workers` runs so many copies of
    the model on Ray, on this machine or on the cluster at `ray_address`.
    """
    check_workers(workers, ray_address)
    keep, skip = conditions("--keep-where", keep_where), conditions("--skip-where", skip_where)
    wanted = SplitOptions(sample, cap_unknown, abstain, keep, skip, group_by, corrections)
    reading = file_options(options).model_dump()
    if exact and lenient:
        raise FactgapError("--exact refuses the other words that --lenient accepts.", "Give only one of them.")
    labelling = {"lenient": lenient} | ({"other_words": False} if exact else {})
    settings = merged({"data_options": reading, "labelling": labelling}, overrides or {})
    named = isinstance(data, str | os.PathLike)
    if not model and not dry_run:
        raise FactgapError("Labelling needs a model.", "Name one. Only a dry run does without.")
    if out is None and named and not dry_run:
        raise FactgapError(f"The results for {data} need a folder.", "Name one in `out`.")
    if out is not None and Workspace(Path(out)).design_file.exists():
        raise FactgapError(f"{out} holds a study, whose split this would replace.", "Choose another --out.")
    if out is not None and not dry_run:
        Workspace(Path(out)).check_unlocked()  # before a large file is read
    given = anchored({"model": str(model or "unnamed"), "data": str(data) if named else "rows"}, Path())
    study = resolve(given, "factgap split", settings, None if named else rows_in_memory(data))
    if not model:  # a study must name one, and a dry run need not
        study = study.model_copy(update={"model": ""})
    if study.splits != Splits():
        raise FactgapError("`splits` is for a study.", "Name the rows to label with --data and --split.")
    if named and not Plan(study, Workspace(Path(out or ""))).has_own_rows:
        if dry_run or out is None:
            raise FactgapError(
                f"{data} is a data set, and --dry-run is for a file of your own.",
                "`factgap run STUDY --dry-run` says what a study of a data set would take.",
            )
        if wanted != SplitOptions() or study.labelling.lenient or reading:
            raise FactgapError(
                f"{data} is a data set, and those options are for a file of your own.",
                "Leave them out. --pool test and --set sizes.train=N probe less of it.",
            )
        scope = Scope("all", True) if pool == "all" else Scope("demonstrations")
        with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address):
            return _split_data_set(study, Workspace(Path(out)), scope)
    if pool != "all":
        raise FactgapError("A file is labelled whole, and has no test pool.", "Leave out --pool.")
    file = FactFile(study.data if named and not Path(str(data)).exists() else data, study.data_options)
    chosen = choose_rows(file, study, wanted, None if out is None else Path(out))
    if dry_run:
        if out is not None:  # what would stop the run is better heard of now
            Outputs(file, Workspace(Path(out))).check(chosen, copies_the_rows=not named)
        return plan_split(file, chosen, study, group_by)
    with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address), ExitStack() as stack:
        folder = Path(out if out is not None else stack.enter_context(TemporaryDirectory()))
        job = FileSplit(file, chosen, study, Workspace(folder), wanted, settings, named, kept=out is not None)
        findings, summary, selected = job.run()
        return Audit(list(findings.values()) if return_findings else [], summary, **selected)


def _split_data_set(study: Study, workspace: Workspace, scope: Scope) -> Audit:
    if holds_split_of_a_file(workspace.root):
        raise FactgapError(f"{workspace.root} holds the split of a file.", "Choose another --out.")
    sides = {label: workspace.root / f"{label}.jsonl" for label in ("known", "unknown")}
    workspace.owned.check(*sides.values())
    with Workspace.create(workspace.root).locked():
        Runner(Plan(study, workspace, scope)).prepare()
        findings = workspace.findings()
        facts = [fact for pool in POOLS for fact in workspace.pool(pool) if fact.id in findings]
        for label, file in sides.items():
            workspace.owned.write_jsonl(file, (fact for fact in facts if findings[fact.id].label == label))
    found = list(findings.values())
    summary = tally(study.model, Path(study.data).name, [finding.label for finding in found], found)
    return Audit(found, summary.model_copy(update={"departures": workspace.split().departures}))
