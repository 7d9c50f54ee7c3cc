"""What a study lacks, and what is needed to run it again."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES
from factgap.analysis.versions import listed
from factgap_core.protocol import UNTUNED

_OPEN_PRECISION = re.compile(r'(?m)^(  "precision": )"(?:auto|fastest)"')
"""The study's own, at the top level of its file."""


@dataclass(frozen=True)
class Recipe:
    name: str
    command: str
    """Empty if the workspace has no study file."""
    study: str
    facts: dict[str, str]


def recipe(cell: Cell, folder: Path) -> Recipe:
    """Paths are given from the report's folder: a page that is passed on should not name its author's disk."""
    file, split = cell.workspace.study_file, cell.split
    study = file.read_text(encoding="utf-8") if file.exists() else ""
    facts = {
        "Reference model": split.reference_model,
        "Data": f"{split.data}: {split.credit}" if split.credit else split.data,
        "Protocol": f"{cell.design.protocol}, on the {cell.design.pool} pool",
        "Probe": f"{split.probe.sets} prompt sets, greedy and {split.probe.samples} samples, in {split.precision}",
        "Seeds": ", ".join(map(str, cell.seeds)) or "none scored",
        "Scored with": ", ".join(sorted(cell.libraries)) or "nothing yet",
        "Task versions": _task_versions(cell) or "none",
        "Reported by": f"factgap {version('factgap')}",
    }
    command = f"factgap run {shlex.quote(file.relative_to(folder).as_posix())} --out rerun" if study else ""
    # `auto` and `fastest` mean one thing on this machine and another on the next.
    settled = _OPEN_PRECISION.sub(rf'\g<1>"{split.precision}"', study)
    if settled != study:
        command, study = f"{command} --set precision={split.precision}", settled
    return Recipe(cell.name, command, study, facts)


def _task_versions(cell: Cell) -> str:
    """Of what the study names. A group's tasks, and a tag's, have theirs in its table."""
    named = dict.fromkeys(scoring.task for scoring in (*cell.answers, *cell.others) if scoring.task in cell.scored_by)
    versions = {task: [version or "unknown" for version in cell.scored_by[task]] for task in named}
    return ", ".join(f"{task} {listed(own)}" for task, own in versions.items())


def holes(cell: Cell) -> Iterator[str]:
    """One line for each checkpoint that lacks scores."""
    missing: dict[str, list[str]] = {}
    for scoring in cell.holes:
        checkpoint = CHECKPOINT_NAMES.get(scoring.checkpoint)
        model = "the untuned model" if scoring.arm == UNTUNED else f"{scoring.arm}, seed {scoring.seed}, {checkpoint}"
        missing.setdefault(model, []).append(cell.workspace.score_folder(scoring).name)
    for model, tasks in missing.items():
        yield f"{cell.name}: {model} lacks {', '.join(tasks)}."
