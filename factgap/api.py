"""`factgap.split`, `teach` and `train`: each turns its arguments into a `Job`, and takes that job's steps in turn.

They stand above the jobs' folders, since they also use study/: for a named data set, and to write the cost study.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

from factgap.audit.chosen_rows import SplitOptions, choose_rows
from factgap.audit.dry_run import DryRun, plan_split
from factgap.audit.outputs import Outputs
from factgap.audit.split import Labels, split_file
from factgap.audit.summary import Summary
from factgap.audit.where import Where, conditions
from factgap.checking.check import check
from factgap.grading import Judge, chosen_judge
from factgap.job import Job, JobSettings, full_name, name_of, read_rows, rows_made_before, working_in
from factgap.settings import merged
from factgap.splitting.settings import Scope
from factgap.study import cost
from factgap.study.grid import resolve
from factgap.study.runner import split_data_set
from factgap.teaching.summary import Taught
from factgap.teaching.teach import (
    Lesson,
    amounts,
    check_can_teach,
    read_other,
    refuse_a_data_set,
    reusable_labels,
    teach_file,
    writer_of,
)
from factgap.tuning.duration import announce
from factgap.tuning.recipe import DEFAULTS, check_recipe
from factgap.tuning.summary import Trained
from factgap.tuning.train import CHECK, check_can_train, check_files, concluded, train_adapter
from factgap_core.data import SOURCES, file_options, source
from factgap_core.engines.models.kept import keeping_weights
from factgap_core.engines.ray.workers import check_workers
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.families import CUSTOM
from factgap_core.files import Data
from factgap_core.protocol import Teaching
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
    """Only with `cap_unknown` or `abstain`."""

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
    cap_unknown: float | None = None,
    abstain: bool = False,
    judge: Judge = None,
    lenient: bool = False,
    exact: bool = False,
    keep_where: Where = None,
    skip_where: Where = None,
    group_by: str | None = None,
    corrections: str | Path | None = None,
    writer: str | None = None,
    writer_server: str | None = None,
    dry_run: bool = False,
    return_findings: bool = True,
    pool: Literal["all", "test"] = "all",
    overrides: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    **options: Any,
) -> Audit | DryRun:
    """Label every row, and write the labels, the rows by label and a summary into `out`.

    `data` and `options` are as for `load_facts`. Rows in memory need no `out`, and come back in the result. Only
    `cap_unknown` or `abstain` makes a better file. It keeps Unknown rows up to the share `cap_unknown`, and drops the
    rest or, with `abstain`, answers them "I don't know". `sample` labels only so many rows, drawn at random. A short
    answer in other words counts if the grader finds it right, unless `exact` is set. `judge` is as for `grade`.
    Documents first become rows.jsonl in `out`, and `writer` is the model that writes the rows of their prose.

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
    given = merged({"data_options": reading, "labelling": labelling}, _judged_by(judge), overrides or {})
    name, folder = name_of(data), None if out is None else Path(out)
    if not dry_run:
        _check_model_and_folder(model, data, out)
    if folder and Workspace(folder).design_file.exists():
        raise FactgapError(f"{out} holds a study, whose split this would replace.", "Choose another --out.")
    if folder and not dry_run:
        Workspace(folder).check_unlocked()  # before a large file is read
    if given.get("splits"):
        raise FactgapError("`splits` is for a study.", "Name the rows to label with --data and --split.")
    model = full_name(model or "", "model")

    if name is not None and (name in SOURCES or source(name).family != CUSTOM):
        if dry_run:
            raise FactgapError(
                f"{data} is a data set, and --dry-run is for a file of your own.",
                "`factgap run STUDY --dry-run` says what a study of a data set would take.",
            )
        study = resolve({"model": model, "data": name}, "factgap split", given)
        if wanted != SplitOptions() or study.labelling.lenient or judge or reading:
            raise FactgapError(
                f"{data} is a data set, and those options are for a file of your own.",
                "Leave them out. --pool test and --set sizes.train=N probe less of it.",
            )
        scope = Scope("all", True) if pool == "all" else Scope("demonstrations")
        with working_in(out, trust_remote_code, workers, ray_address) as workspace:
            return Audit(*split_data_set(study, workspace, scope))

    settings = JobSettings.of(model, given, "factgap split")
    if pool != "all":
        raise FactgapError("A file is labelled whole, and has no test pool.", "Leave out --pool.")
    writes = writer_of(writer, writer_server)
    if dry_run:
        with working_in(None, trust_remote_code, None, None) as scratch:
            rows = rows_made_before(data, settings, [folder] if folder else [])
            rows = rows or read_rows(data, settings, scratch, dry_run=True)
            chosen = choose_rows(rows.file, settings, wanted, folder)
            if folder:  # what would stop the run is better heard of now
                Outputs(rows.file, Workspace(folder)).check(chosen, rows.name is None, wanted.wants_better_file)
            return plan_split(rows.file, chosen, settings, group_by)
    with working_in(out, trust_remote_code, workers, ray_address) as workspace:
        rows = read_rows(data, settings, workspace, writes)
        chosen = choose_rows(rows.file, settings, wanted, folder)
        job = Job.of(settings, rows, workspace, is_kept=out is not None)
        labels = split_file(job, chosen, wanted, partial(cost.write_study, overrides=given))
        return Audit(list(labels.findings.values()) if return_findings else [], labels.summary, **labels.selected)


def teach(
    model: str | Path,
    data: Data,
    out: str | Path | None = None,
    *,
    labels: str | Path | None = None,
    anchors: Data | None = None,
    holdout: Data | None = None,
    anchor_ratio: float = Teaching().anchors,
    rewordings: int = Teaching().rewordings,
    abstain: bool = False,
    writer: str | None = None,
    writer_server: str | None = None,
    judge: Judge = None,
    server: str | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Taught:
    """Write `teach.*` into `out`: every row of `data`, with anchors, rewordings and, if asked, abstentions mixed in.

    `data` and `options` are as for `load_facts`. Rows in memory need no `out`, and come back as the result's `teach`.
    The labels of a split in `labels` or in `out` are reused. `anchors` are true facts to prefer to the model's own, and
    no added row asks about a subject of `holdout`. The rest are the flags of `factgap teach`: see docs/teach.md.
    """
    how_many, reading = amounts(anchor_ratio, rewordings, abstain), file_options(options)
    _check_model_and_folder(model, data, out)
    writes = writer_of(writer, writer_server)
    served = {"probe": {"server": {"url": server, "model": str(model)}}} if server else {}
    given = merged({"data_options": reading.model_dump()}, served, _judged_by(judge), overrides or {})
    settings = JobSettings.of(full_name(model, "model"), given, "factgap teach")
    refuse_a_data_set(data)

    with working_in(out, trust_remote_code, workers, ray_address) as workspace:
        rows = read_rows(data, settings, workspace, writes)
        job = Job.of(settings, rows, workspace, is_kept=out is not None)
        lesson = Lesson(how_many, read_other(anchors, reading), read_other(holdout, reading), writes)
        check_can_teach(job, lesson)
        return teach_file(job, _labels(job, labels), lesson, cost.add_teaching_arm)


@keeping_weights()
def train(
    model: str | Path,
    data: Data,
    out: str | Path,
    *,
    questions: Data | None = None,
    holdout: Data | None = None,
    labels: str | Path | None = None,
    abstain: bool = False,
    writer: str | None = None,
    writer_server: str | None = None,
    judge: Judge = None,
    seed: int = 0,
    sample: int = 400,
    trust_remote_code: bool = False,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Trained:
    """Teach `model` what is new to it in `data`, write a peft adapter to `out/adapter`, and check it.

    `data` and `options` are as for `load_facts`, and `data` may be documents. `questions`, `holdout` and `sample` are
    as for `check`: nothing is trained on them or stopped by them. The result has the `adapter`, its `verdict`, and
    the whole `check`. They are None if nothing was new. The rest are the flags of `factgap train`: see docs/train.md.
    """
    reading, writes = file_options(options), writer_of(writer, writer_server)
    _check_model_and_folder(model, data, out)
    given = merged(DEFAULTS, {"data_options": reading.model_dump()}, _judged_by(judge), overrides or {})
    recipe = given.pop("training", {})
    settings = JobSettings.of(full_name(model, "model"), given, "factgap train")
    check_recipe(recipe, seed, sample)
    refuse_a_data_set(data)

    with working_in(out, trust_remote_code, None, None) as workspace:
        check_can_train(settings, workspace)
        test, nearby = read_other(questions, reading), read_other(holdout, reading)
        rows = read_rows(data, settings, workspace, writes)
        shots = min(settings.probe.shots, len(rows.file.rows) - 1)  # a person may have just one fact to teach
        settings = settings.model_copy(update={"probe": settings.probe.model_copy(update={"shots": shots})})
        job = Job.of(settings, rows, workspace, is_kept=True)
        lesson = Lesson(amounts(Teaching().anchors, Teaching().rewordings, abstain), None, nearby, writes, test)
        check_files(workspace, filter(None, (job.file, test, nearby)))
        announce(job, has_a_writer=bool(writes) or job.has_prose)
        found = _labels(job, labels)
        trained = train_adapter(job, found, lesson, recipe, seed)
    if trained.adapter is None:
        return trained
    checked = check(
        trained.adapter,
        job.file,
        workspace.root / CHECK,
        questions=test,
        holdout=nearby,
        labels=found.folder,
        prompt=trained.prompt,
        sample=sample,
        writer=writer,
        writer_server=writer_server,
        judge=chosen_judge(judge),
        trust_remote_code=trust_remote_code,
        overrides={key: value for key, value in given.items() if key not in ("data_options", "resources")},
        **({} if rows.made else options),  # for the command that it prints
    )
    return concluded(workspace, trained, checked)


def _labels(job: Job, named: str | Path | None) -> Labels:
    """Those that are stored, or else those of a plain split."""
    plain = SplitOptions()
    found = reusable_labels(job, Path(named) if named else None)
    return found or split_file(job, choose_rows(job.file, job.settings, plain, job.workspace.root), plain)


def _judged_by(judge: Judge) -> dict[str, Any]:
    """The grader and FActScore share their judge, and so its setting."""
    chosen = chosen_judge(judge)
    if chosen is None:
        return {}
    return {"factscore": {"judge": full_name(chosen, "judge") if isinstance(chosen, str) else chosen.model_dump()}}


def _check_model_and_folder(model: str | Path | None, data: Data, out: str | Path | None) -> None:
    if not model:
        raise FactgapError("Labelling needs a model.", "Name one. Only a dry run does without.")
    if out is None and name_of(data) is not None:
        raise FactgapError(f"The results for {data} need a folder.", "Name one in `out`.")
