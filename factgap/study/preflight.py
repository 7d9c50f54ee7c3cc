"""Finds, before a study's slow work, what would stop it later, lose a file of the user's or build on a stale one."""

from collections.abc import Sequence
from pathlib import Path

from factgap.audit.summary import holds_split_of_a_file
from factgap.settings import is_split_name
from factgap.study import cost
from factgap.study.capacity import Remaining, shortfall
from factgap.study.plan import Plan
from factgap.study.stages import Ledger
from factgap_core.data import SOURCES
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_choice
from factgap_core.errors import FactgapError
from factgap_core.files import FactFile
from factgap_core.files.several import is_glob, would_match
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from factgap_core.workspace import Workspace
from lm_eval_tasks.catalogue import spec_of
from lm_eval_tasks.documents import distant_facts
from lm_eval_tasks.reference import shipped_reference


def check(plans: Sequence[Plan], reuse: Path | None = None) -> None:
    """`reuse` is the study's folder of others, whose finished stages need no memory or disk here."""
    for plan in plans:  # first, since these need no model library, which takes seconds to import
        if plan.has_own_rows and not Ledger(plan.workspace.root).is_done(plan.split):
            plan.source.pools(plan.study.data_options)
        for file in filter(None, (arm.file for arm in plan.study.arms.values())):
            FactFile(file, plan.study.data_options)

    from factgap.study.scoring import choose_backend
    from factgap_core.engines.models.loading import check_model, load_tokenizer

    if fault := shortfall([Remaining(plan, reuse) for plan in plans]):
        raise fault
    for plan in plans:
        study, ledger = plan.study, Ledger(plan.workspace.root)
        if not (plan.has_own_rows or ledger.is_done(plan.split)):
            plan.source.pools(study.data_options)
        load_tokenizer(study.model)
        check_model(study.model, for_training=bool(plan.runs))
        choose_backend(study.evaluation.backend, study.model)
        for task in plan.distant_tasks:
            distant_facts(task, study.data_options)
        for family in {spec_of(task).family for task in plan.factgap_tasks if not plan.is_own(task)}:
            shipped_reference(family)
        unwritten = any(stage and not ledger.is_settled(stage) for stage in (plan.analyses, plan.rephrasings))
        if unwritten and study.demonstrations.writer:
            _check_writer(study.demonstrations.writer)


def _check_writer(writer: Endpoint | str) -> None:
    if isinstance(writer, Endpoint):
        open_engine(spec_of_choice(writer)).texts([Prompt("Say yes.")], Limits(16))
    else:
        from factgap_core.engines.models.loading import load_tokenizer

        load_tokenizer(writer)


def check_folder(out: Path, cells: Sequence[Path]) -> None:
    """A report covers every workspace in its folder, so those of another study must not be among them."""
    for folder in (out, *cells):
        if holds_split_of_a_file(folder):
            raise FactgapError(
                f"{folder} holds the labels that `factgap split` gave a file, which a study there would replace.",
                f"Choose another --out, such as {folder / 'cost'}.",
            )
    if strangers := [str(workspace.root) for workspace in Workspace.within(out) if workspace.root not in cells]:
        raise FactgapError(
            f"{out} holds a study of other models or data sets: {', '.join(strangers)}.",
            f"Choose another --out. To keep using its finished stages, add `reuse: {out}` to this study.",
        )


def check_unfinished(plan: Plan) -> None:
    """For a study that has work to do."""
    workspace, ledger = plan.workspace, Ledger(plan.workspace.root)
    workspace.check_unlocked()
    _check_inputs_are_not_outputs(plan)
    workspace.owned.check(workspace.study_file, workspace.design_file)
    for stage in plan.stages:
        # A stage that waits for a stale one may turn out to be done, and checks for itself if it is not.
        if ledger.entry(stage) is None or (all(map(ledger.is_settled, stage.after)) and not ledger.is_done(stage)):
            ledger.check_outputs(stage)
    if not ledger.is_done(plan.split):
        cost.check_better_file_is_current(plan.study)


def _check_inputs_are_not_outputs(plan: Plan) -> None:
    study = plan.study
    splits = [given for given in study.splits.model_dump(exclude_none=True).values() if not is_split_name(given)]
    inputs = [study.model, study.data, study.labelling.file, *splits, *(arm.file for arm in study.arms.values())]
    outputs = [output.resolve() for stage in plan.stages for output in (*stage.outputs, *stage.derived)]
    for name in inputs:
        if not name or name in SOURCES:
            continue
        if is_glob(name):
            is_replaced = any(would_match(name, output) for output in outputs)
        else:
            is_replaced = Path(name).exists() and any(map(Path(name).resolve().is_relative_to, outputs))
        if is_replaced:
            raise FactgapError(
                f"The study reads {name}, and would write there too.",
                f"Choose another --out than {plan.workspace.root}.",
            )
