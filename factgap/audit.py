"""`factgap split`: which facts of a data set, or rows of a file, does a model know?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from factgap.grid import anchored, resolve
from factgap.plan import Plan
from factgap.preparation import describe_split
from factgap.runner import Runner
from factgap.study import Study
from factgap_core.data import SOURCES, source
from factgap_core.data.files import FactFile
from factgap_core.data.source import Pools
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from splitting.labelling import labeller
from splitting.scope import Scope

SIDES = ("known", "unknown")


def split(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    pool: Literal["all", "test"] = "all",
    overrides: Mapping[str, Any] | None = None,
) -> list[Finding]:
    """Label facts, write `labels.jsonl`, `known.*` and `unknown.*` into `out`, and return the labels.

    For a data set, `out` also becomes a workspace for the tasks, and `pool="test"` probes just the test pool and enough
    training facts for the demonstrations. `overrides` are a study file's settings, as in `{"probe": {"full": True}}`.
    """
    study = resolve(anchored({"model": str(model), "data": str(data)}, Path()), "factgap split", overrides)
    workspace = Workspace(Path(out))
    if workspace.design_file.exists():
        raise FactgapError(f"{out} holds a study, whose split this would replace.", "Choose another --out.")
    if study.data in SOURCES or source(study.data).family == "wikibios":
        return _split_data_set(study, workspace, Scope("all", True) if pool == "all" else Scope("demonstrations"))
    if pool != "all":
        raise FactgapError("A file is labelled whole, and has no test pool.", "Leave out --pool.")
    return _split_file(study, workspace)


def _split_data_set(study: Study, workspace: Workspace, scope: Scope) -> list[Finding]:
    with Workspace.create(workspace.root).locked():
        Runner(Plan(study, workspace, scope)).prepare()
        findings = workspace.findings()
        facts = [
            fact for pool in ("train", "validation", "test") for fact in workspace.pool(pool) if fact.id in findings
        ]
        for side in SIDES:
            write_jsonl(workspace.root / f"{side}.jsonl", (fact for fact in facts if findings[fact.id].label == side))
    return list(findings.values())


def _split_file(study: Study, workspace: Workspace) -> list[Finding]:
    file = FactFile(study.data, study.data_options)
    outputs = {side: workspace.root / f"{side}{file.suffix}" for side in SIDES}
    if len(file.facts) <= study.probe.shots:
        raise FactgapError(
            f"{file.path} has {len(file.facts)} rows, and each is asked after {study.probe.shots} of the others.",
            f"Give it {study.probe.shots + 1} rows or more.",
        )
    file.protect(*outputs.values(), workspace.labels_file)
    if workspace.split_file.exists():
        raise FactgapError(f"{workspace.root} holds the split of a data set.", "Choose another --out.")
    described = describe_split(study, source(study.data))
    with Workspace.create(workspace.root).locked():
        label = labeller(workspace, described, Pools([], [], [], examples=file.facts))
        findings = label(file.facts, "Probing")
        write_jsonl(workspace.labels_file, findings)
        for side, output in outputs.items():
            ids = {finding.id for finding in findings if finding.label == side}
            file.write(output, (row for row in file.rows if row.turns[0].fact.id in ids))
    return findings
