"""The stage that scores one checkpoint on one task: what it depends on. `scoring.py` does the work."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from factgap.stages import Stage, as_today, content
from factgap_core.protocol import LEVELS
from factgap_core.storage import model_identity
from factgap_core.workspace import Scoring, Split, Workspace
from factscore_ext.settings import METHOD_VERSION
from lm_eval_tasks import foreign
from lm_eval_tasks.catalogue import spec_of

if TYPE_CHECKING:
    from factgap.plan import Plan


def scoring_stage(plan: "Plan", scoring: Scoring) -> Stage:
    study, workspace = plan.study, plan.workspace
    read, after = _read_by(plan, scoring.task)
    if scoring.seed is not None:
        after.append(plan.training(scoring.arm, scoring.seed))

    # A checkpoint is scored again whenever it is trained again. The harness applies the template for its own tasks.
    template = plan.template_method if scoring.seed is None and not foreign.is_foreign(scoring.task) else {}

    def inputs() -> dict[str, Any]:
        unused = plan.left_over()
        files = {file.name: None if file in unused else content(file) for file in read}
        if scoring.seed is None:
            model: object = model_identity(study.model)
        else:  # the log differs between any two runs, and outlives checkpoints that are deleted once scored
            model = content(workspace.run_folder(scoring.arm, scoring.seed) / "metrics.jsonl")
        engine = study.evaluation.model_dump(include={"backend", "batch_size", "pool"})
        asked = {"precision": study.precision, "chat_template": study.chat_template, "limit": study.sizes.test}
        return files | engine | asked | {"model": model} | _task_inputs(plan, scoring.task) | template

    def unrecorded(root: Path) -> dict[str, Any]:
        as_read = template and plan.unrecorded_template_method(Workspace(root).split_file, Split)
        return as_today(inputs(), "factscore_files") | as_read

    folder = workspace.score_folder(scoring)
    name = folder.relative_to(workspace.root).as_posix()
    older = {"template_method": f"The untuned model was scored on {scoring.task} by {plan.misreader}."}
    return Stage(name, inputs, (folder,), tuple(after), unrecorded=unrecorded, older_methods=older)


def _read_by(plan: "Plan", task: str) -> tuple[list[Path], list[Stage]]:
    """The workspace's files that a task reads, and the stages that come before it."""
    workspace, after = plan.workspace, [plan.split]
    if not plan.is_own(task):
        return [], after
    spec = spec_of(task)
    read = [workspace.split_file, workspace.labels_file, workspace.demonstrations_file]
    read += [workspace.pool_file(plan.study.evaluation.pool)]
    for needed, stage, file in (
        (spec.style == "cot", plan.analyses, workspace.analyses_file),
        (spec.questions in LEVELS, plan.rephrasings, workspace.rephrasings_file),
        (spec.is_toy, plan.toy_pools, workspace.pool_file("perturbed_test")),
    ):
        if needed:
            read.append(file)
            after += [stage] if stage else []
    return read, after


def _task_inputs(plan: "Plan", task: str) -> dict[str, Any]:
    """What decides how a task asks and judges. A minor version mends too little to call for scoring again."""
    if foreign.is_foreign(task):
        return {"definition": plan.foreign_definitions[task]}
    spec = spec_of(task)
    inputs: dict[str, Any] = {"factscore": spec.traits.uses_factscore and plan.study.factscore}
    if spec.version >= 2:
        inputs["task_version"] = int(spec.version)
    if spec.traits.uses_factscore or (plan.is_own(task) and plan.labels_by_factscore):
        inputs |= {"factscore_method": METHOD_VERSION} | plan.factscore_files(are_used=True)
    return inputs
