"""The scoring stage: hands a model's missing tasks to lm-eval, on the right back end."""

from collections.abc import Sequence

import torch

from factgap.study.plan import Plan
from factgap_core.engines.models.loading import find_model, gpus_for_one_copy, load_config
from factgap_core.engines.specs import has_vllm
from factgap_core.errors import FactgapError
from factgap_core.workspace import Scoring
from lm_eval_tasks.catalogue import spec_of
from lm_eval_tasks.evaluate import Assignment, Backend, Job, run_job
from lm_eval_tasks.foreign import is_foreign


def score(plan: Plan, model: str, scorings: Sequence[Scoring]) -> None:
    study = plan.study
    job = Job(
        model=model,
        backend=choose_backend(study.evaluation.backend, study.model),
        precision=study.precision,
        chat_template=plan.workspace.split().prompting.chat_template,
        batch_size=study.evaluation.batch_size,
        gpus=gpus_for_one_copy(model, study.precision),
        workspace=plan.workspace.root,
        include_path=study.evaluation.include_path,
        assignments=tuple(_assignment(plan, scoring) for scoring in scorings),
    )
    run_job(job)


def choose_backend(setting: Backend | str, model: str | None = None) -> Backend:
    """One back end for all of a study's checkpoints. `model` is the study's."""
    if setting == "vllm" and not has_vllm():
        raise FactgapError("vLLM is not installed.", "Install factgap with its `vllm` extra, or use `backend: auto`.")
    if setting == "vllm" or (setting == "auto" and has_vllm() and torch.cuda.is_available() and _is_plain(model)):
        return "vllm"
    return "hf" if setting == "hf" else "factgap"


def _is_plain(model: str | None) -> bool:
    """vLLM serves only some kinds of adapter and of quantisation, so those are given to it only when it is named."""
    return model is None or not (find_model(model).adapter or getattr(load_config(model), "quantization_config", None))


def _assignment(plan: Plan, scoring: Scoring) -> Assignment:
    folder = plan.workspace.score_folder(scoring)
    if is_foreign(scoring.task):
        return Assignment(task=scoring.task, metadata={}, limit=plan.study.sizes.test, folder=folder)
    spec, study, own = spec_of(scoring.task), plan.study, plan.is_own(scoring.task)
    metadata: dict[str, object] = {
        "workspace": str(plan.workspace.root) if own else "",  # empty, so that FACTGAP_WORKSPACE does not step in
        "pool": study.evaluation.pool if own and not (spec.is_ood or spec.is_toy) else "test",
        "demo_source": scoring.demo_source or "known",
        "demo_set": scoring.demo_set or 1,
    }
    if spec.traits.uses_factscore:
        metadata["factscore"] = study.factscore.model_dump()
    limit = None if own else study.sizes.test
    return Assignment(task=scoring.task, metadata=metadata, limit=limit, folder=folder)
