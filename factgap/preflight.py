"""Finds what would stop a study later, before any of its slow work."""

from collections.abc import Sequence
from pathlib import Path

from factgap.capacity import shortfall
from factgap.plan import Plan
from factgap.remaining import Remaining
from factgap.stages import Ledger
from factgap_core.data.files import FactFile
from factgap_core.engines.specs import open_engine, spec_of_choice
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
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

    from factgap.scoring import choose_backend
    from factgap_core.engines.loading import check_quantization, load_tokenizer

    if fault := shortfall([Remaining(plan, reuse) for plan in plans]):
        raise fault
    for plan in plans:
        study, ledger = plan.study, Ledger(plan.workspace.root)
        if not (plan.has_own_rows or ledger.is_done(plan.split)):
            plan.source.pools(study.data_options)
        load_tokenizer(study.model)
        check_quantization(study.model, for_training=bool(plan.runs))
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
        from factgap_core.engines.loading import load_tokenizer

        load_tokenizer(writer)
