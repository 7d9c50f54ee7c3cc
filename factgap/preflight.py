"""Finds what would stop a study later, before any of its slow work."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from factgap.plan import Plan
from factgap.scoring import choose_backend
from factgap.stages import Ledger
from factgap_core.data.files import FactFile
from factgap_core.errors import FactgapError
from factgap_core.models.loading import load_tokenizer
from factgap_core.models.server import Server
from factgap_core.prompts import Prompt
from factgap_core.protocol import Endpoint
from lm_eval_tasks.catalogue import spec_of
from lm_eval_tasks.documents import distant_facts
from lm_eval_tasks.reference import shipped_reference
from training.estimate import disk_bytes, shape_of


def check(plans: Sequence[Plan], disk: bool = True, reuse: Path | None = None) -> None:
    """`disk` is false if checkpoints may be taken over, at no cost. Each training run checks the disk again."""
    for plan in plans:
        study, ledger = plan.study, Ledger(plan.workspace.root)
        if not ledger.is_done(plan.split):
            plan.source.pools(study.data_options)
        for file in filter(None, (arm.file for arm in study.arms.values())):
            FactFile(file, study.data_options)
        load_tokenizer(study.model)
        choose_backend(study.evaluation.backend)
        for task in plan.distant_tasks:
            distant_facts(task, study.data_options)
        for family in {spec_of(task).family for task in study.tasks if not plan.is_own(task)}:
            shipped_reference(family)
        unwritten = any(stage and not ledger.is_settled(stage) for stage in (plan.analyses, plan.rephrasings))
        if unwritten and study.demonstrations.writer:
            _check_writer(study.demonstrations.writer)
    if disk and reuse is None:
        _check_disk(plans)


def _check_writer(writer: Endpoint | str) -> None:
    if isinstance(writer, Endpoint):
        Server(writer).reply(Prompt("Say yes.").messages(), max_tokens=16)
    else:
        load_tokenizer(writer)


def _check_disk(plans: Sequence[Plan]) -> None:
    kept, passing = 0, 0
    for plan in plans:
        shape, ledger = shape_of(plan.study.model), Ledger(plan.workspace.root)
        for arm, seed in plan.runs:
            if shape and ledger.entry(plan.training(arm, seed)) is None:
                disk = disk_bytes(shape, plan.study.arms[arm].training)
                stays = disk.kept if plan.study.evaluation.keep_checkpoints else 0
                kept, passing = kept + stays, max(passing, disk.peak - stays)
    root = plans[0].workspace.root.resolve()
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    if (needed := kept + passing) > free:
        raise FactgapError(
            f"The checkpoints need up to {needed / 1e9:.1f} GB, and the disk of {root} has {free / 1e9:.1f} GB free.",
            "Free some space, choose another --out, or set `evaluation.keep_checkpoints: false`.",
        )
