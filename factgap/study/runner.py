"""Runs a study: split, train, score, report. Only what is missing or stale is done.

`factgap split` on a named data set is a study's first stage, alone.
Whatever needs torch is imported where it is used, so that a study with nothing left to do ends in seconds.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factgap.analysis.cell import Cell
from factgap.analysis.gaps import first_gap
from factgap.analysis.report import Report, build_report, check_report_files
from factgap.audit.summary import Summary, holds_split_of_a_file, tally
from factgap.splitting.settings import Scope
from factgap.study import preflight
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.schema import Study
from factgap.study.stages import Ledger, Stage
from factgap.training.folder import RunFolder
from factgap_core import migrate
from factgap_core.engines.ray.workers import on_workers, stop_workers
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.model_names import trusting_remote_code
from factgap_core.progress import log
from factgap_core.protocol import CHECKPOINTS, POOLS, UNTUNED
from factgap_core.storage import read_json
from factgap_core.storage.ownership import Owned
from factgap_core.workspace import Scoring, TrainingSummary, Workspace
from lm_eval_tasks import foreign

if TYPE_CHECKING:
    from factgap.study.preparation import Preparation


def run(
    study: str | Path,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    cell: int | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
) -> Report:
    """Run a study file, and return its report.

    `overrides` are settings that win over the file's. `cell` runs one model and data set of a grid, counted from 0.
    `trust_remote_code` lets models run the Python code that comes with them, which no study file can do.
    `workers` labels with so many copies of the model on Ray, on this machine or on the cluster at `ray_address`.
    """
    with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address):
        return _run(study, out, overrides, cell)


def run_demo(out: Path, overrides: Mapping[str, Any]) -> Report:
    with on_workers():
        return _run(Path(__file__).with_name("demo.yaml"), out, overrides, cell=None, first_gap_early=True)


def _run(
    study: str | Path,
    out: str | Path | None,
    overrides: Mapping[str, Any] | None,
    cell: int | None,
    first_gap_early: bool = False,
) -> Report:
    grid = read_grid(Path(study), Path(out) if out else None, overrides)
    plans = [Plan(one, Workspace(folder)) for folder, one in grid.chosen(cell).values()]
    reported = grid.out if cell is None else plans[0].workspace.root
    preflight.check_folder(grid.out, list(grid.cells))
    migrate.folder(reported)
    check_report_files(reported)
    for plan in plans:
        Runner(plan, grid.reuse).ledger.test_servers(plan.stages)
    if unfinished := [plan for plan in plans if Runner(plan).pending()]:
        for plan in unfinished:
            preflight.check_unfinished(plan)
        preflight.check(unfinished, reuse=grid.reuse)
        _check_foreign_tasks(unfinished)
    for plan in plans:
        with Workspace.create(plan.workspace.root).locked():
            Runner(plan, grid.reuse).run(first_gap_early)
    return build_report(reported)


def evaluate(folder: Path, overrides: Mapping[str, Any] | None = None) -> Report:
    """Score the checkpoints that a study has, without splitting or training anything."""
    if others := set(overrides or ()) - {"evaluation"}:
        raise FactgapError(f"`factgap eval` cannot change {', '.join(sorted(others))}.", "`factgap run` can.")
    migrate.folder(folder)
    check_report_files(folder)
    for workspace in Workspace.within(folder) or [Workspace.open(folder)]:
        (study,) = read_grid(workspace.made(workspace.study_file), overrides=overrides).cells.values()
        plan = Plan(study, workspace)
        Ledger(workspace.root).test_servers([stage for stage in plan.stages if stage is not plan.split])
        _check_foreign_tasks([plan])
        with workspace.locked():
            Runner(plan).score_what_is_trained()
    return build_report(folder)


def _check_foreign_tasks(plans: Sequence[Plan]) -> None:
    wanted = {
        (scoring.task, plan.study.evaluation.include_path)
        for plan in plans
        for scoring in Runner(plan).pending()
        if foreign.is_foreign(scoring.task)
    }
    for task, include_path in sorted(wanted):
        foreign.check_loads(task, include_path)


class Runner:
    """One model and data set. Whoever calls it holds the workspace's lock."""

    def __init__(self, plan: Plan, reuse: Path | None = None) -> None:
        self.plan, self.workspace = plan, plan.workspace
        self.ledger = Ledger.reusing(self.workspace.root, reuse)

    def run(self, first_gap_early: bool = False) -> None:
        self._write_plan()
        self.prepare()
        for arm in self.plan.study.arms:
            self._do(self.plan.arm(arm), lambda arm=arm: self._preparation.arm(arm))
        stop_workers()  # training needs their GPUs
        if first_gap_early:
            self._tell_the_first_gap()
        for arm, seed in self.plan.runs:
            self._train(arm, seed)
            self._score(arm, seed)
        self._score(UNTUNED, None)

    def split_alone(self) -> None:
        """For `factgap split` of a data set."""
        self.ledger.test_servers([self.plan.split])
        self.prepare()

    def prepare(self) -> None:
        self._do(self.plan.split, lambda: self._preparation.split())
        self._do(self.plan.toy_pools, lambda: self._preparation.toy_pools())
        self._prepare_tasks()

    def score_what_is_trained(self) -> None:
        self.workspace.split()
        self._write_plan()
        self._prepare_tasks()
        for arm, seed in self.plan.runs:
            # A copy of the base model on another machine has other dates, and scoring does not read it.
            if self.ledger.is_done(self.plan.arm(arm)) and self.ledger.is_done(self.plan.training(arm, seed), "model"):
                self._score(arm, seed)
            else:
                log.warning("The arm %s has not been trained with seed %d. `factgap run` trains it.", arm, seed)
        self._score(UNTUNED, None)

    def pending(self) -> list[Scoring]:
        return [one for one in self.plan.design.scorings if not self.ledger.is_settled(self.plan.scoring(one))]

    def _tell_the_first_gap(self) -> None:
        """Trains every arm before the slower scorings, and says what the zero-shot gap is at convergence."""
        first = [one for one in self.pending() if (one.task, one.checkpoint) == (self._own_task, "convergence")]
        for scoring in first:
            assert scoring.seed is not None, "only the untuned model has none"
            self._train(scoring.arm, scoring.seed)
            self._score_checkpoint(str(self.workspace.run_folder(scoring.arm, scoring.seed) / "convergence"), [scoring])
        if first:
            self._write_design(self.pending())
            log.info("%s", first_gap(Cell.read(self.workspace), self._own_task))

    @property
    def _own_task(self) -> str:
        return f"{self.plan.source.family}_id"

    def _prepare_tasks(self) -> None:
        self._put_away_what_is_left_over()
        self._do(self.plan.analyses, lambda: self._preparation.analyses())
        self._do(self.plan.rephrasings, lambda: self._preparation.rephrasings())
        self._do(self.plan.similarity, lambda: self._preparation.similarity())

    def _put_away_what_is_left_over(self) -> None:
        """The writer's rewordings may have been edited, so they are kept for when the study asks for them again."""
        owned, reworded = self.workspace.owned, self.workspace.rephrasings_file
        unused = reworded.with_suffix(".unused.jsonl")
        left_over = self.plan.left_over()
        if reworded in left_over:
            owned.claim(unused)
            reworded.replace(unused)
        elif self.plan.rephrasings and not reworded.exists() and owned.files(unused):
            unused.replace(reworded)
        if left_over:
            owned.remove(*left_over)

    def _train(self, arm: str, seed: int) -> None:
        stage, folder = self.plan.training(arm, seed), self.workspace.run_folder(arm, seed)
        if not self.ledger.is_needed(stage):
            missing = [one for one in self.plan.scorings(arm, seed) if self.ledger.is_needed(self.plan.scoring(one))]
            if all(_holds_a_model(folder / scoring.checkpoint) for scoring in missing):
                return
            log.info("The checkpoints in %s were deleted, and there is more to score.", folder)
        from factgap.training.launch import train

        log.info("Training the arm %s with seed %d.", arm, seed)
        with self.ledger.running(stage):
            train(self.plan.training_job(arm, seed))

    def _score(self, arm: str, seed: int | None) -> None:
        scorings = self.plan.scorings(arm, seed)
        missing = [scoring for scoring in scorings if self.ledger.is_needed(self.plan.scoring(scoring))]
        folder = None if seed is None else self.workspace.run_folder(arm, seed)
        for checkpoint, group in groupby(missing, key=lambda scoring: scoring.checkpoint):
            if left := [scoring for scoring in group if not self._takes_twins_scores(scoring)]:
                self._score_checkpoint(str(folder / checkpoint) if folder else self.plan.study.model, left)
        if folder:
            self._keep_or_delete_checkpoints(folder)
        self._write_design([scoring for scoring in self.workspace.design().pending if scoring not in scorings])

    def _keep_or_delete_checkpoints(self, folder: Path) -> None:
        for checkpoint in filter(_holds_a_model, (folder / name for name in CHECKPOINTS)):
            if not self.plan.study.evaluation.keep_checkpoints:
                Owned(folder).remove(checkpoint)
                continue
            # The split may have changed in ways that did not call for training again.
            with Owned(folder).replacing(checkpoint / "factgap") as carried:
                self.workspace.write_carried(carried)

    def _takes_twins_scores(self, scoring: Scoring) -> bool:
        """If the last epoch was the best, the two checkpoints are one model, which is scored once."""
        if scoring.seed is None:
            return False
        summary = read_json(
            RunFolder(self.workspace.run_folder(scoring.arm, scoring.seed)).summary_file, TrainingSummary
        )
        (other,) = set(CHECKPOINTS) - {scoring.checkpoint}
        twin = self.plan.scoring(scoring.model_copy(update={"checkpoint": other}))
        if summary.early_stop_epoch != summary.epochs or not self.ledger.is_done(twin):
            return False
        self.ledger.copy(self.plan.scoring(scoring), twin.outputs)
        return True

    def _score_checkpoint(self, model: str, scorings: list[Scoring]) -> None:
        from factgap.study.scoring import score

        if scorings[0].seed is not None:
            _check_weights(Path(model))
        log.info("Scoring %s.", model)
        with ExitStack() as stack:
            for scoring in scorings:
                stack.enter_context(self.ledger.running(self.plan.scoring(scoring)))
            score(self.plan, model, scorings)

    def _do(self, stage: Stage | None, work: Callable[..., None]) -> None:
        if stage and self.ledger.is_needed(stage):
            from factgap_core.engines.allocator import release_memory

            with self.ledger.running(stage):
                work()
            release_memory()

    def _write_plan(self) -> None:
        self.workspace.owned.claim(self.workspace.study_file)  # `factgap run` goes on with it, edited or not
        self.workspace.owned.write_json(self.workspace.study_file, self.plan.study)
        self._write_design(self.pending())

    def _write_design(self, pending: list[Scoring]) -> None:
        design = self.plan.design.model_copy(update={"pending": tuple(pending)})
        self.workspace.owned.write_json(self.workspace.design_file, design)

    @cached_property
    def _preparation(self) -> "Preparation":
        from factgap.study.preparation import Preparation

        return Preparation(self.plan, self.ledger.others)


def _holds_a_model(checkpoint: Path) -> bool:
    """The folder of a deleted checkpoint stays if the user has files in it."""
    return any(checkpoint.glob("*.safetensors"))


def _check_weights(checkpoint: Path) -> None:
    if not _holds_a_model(checkpoint):
        raise FactgapError(f"The checkpoint {checkpoint} was deleted.", "`factgap run` trains it again.")
    for file in checkpoint.glob("model*.safetensors"):
        if not Owned(checkpoint.parent).files(file):
            raise FactgapError(
                f"{file} is not what training wrote, so its scores would not be this arm's.",
                "Put the arm's own weights back, or move the checkpoint away: `factgap run` then trains it again.",
            )


def split_data_set(study: Study, workspace: Workspace, scope: Scope) -> tuple[list[Finding], Summary]:
    if holds_split_of_a_file(workspace.root):
        raise FactgapError(f"{workspace.root} holds the split of a file.", "Choose another --out.")
    sides = {label: workspace.root / f"{label}.jsonl" for label in ("known", "unknown")}
    workspace.owned.check(*sides.values())
    with Workspace.create(workspace.root).locked():
        Runner(Plan(study, workspace, scope)).split_alone()
        findings = workspace.findings()
        facts = [fact for pool in POOLS for fact in workspace.pool(pool) if fact.id in findings]
        for label, file in sides.items():
            workspace.owned.write_jsonl(file, (fact for fact in facts if findings[fact.id].label == label))
    found = list(findings.values())
    summary = tally(study.model, Path(study.data).name, [finding.label for finding in found], found)
    return found, summary.model_copy(update={"departures": workspace.split().departures})
