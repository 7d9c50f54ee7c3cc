"""What a study checks of its output folder before any work, so that it loses nothing and builds on nothing stale."""

from collections.abc import Sequence
from pathlib import Path

from factgap.audit import cost
from factgap.audit.summary import holds_split_of_a_file
from factgap.plan import Plan
from factgap.stages import Ledger
from factgap.study_data import is_split_name
from factgap_core.data import SOURCES
from factgap_core.data.files.several import is_glob, would_match
from factgap_core.errors import FactgapError
from factgap_core.workspace import Workspace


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
