"""From a study file to its cells: one `Study` for each model and data set, with every default filled in."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from factgap.settings import (
    TASK_AND_SPLIT_KEYS,
    Settings,
    anchored,
    full_task_name,
    keys_of,
    merged,
    settings_in,
    validated,
)
from factgap.shipped_files import file_to_read, find_study
from factgap.study.schema import PRESET_ARMS, Splits, Study, default_comparisons
from factgap_core.data import SOURCES, source
from factgap_core.data.text import read_text
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM
from factgap_core.storage import differences

_FILE_KEYS = ("include", "out", "reuse")


@dataclass(frozen=True)
class Grid:
    cells: dict[Path, Study]
    """Each study by its workspace."""
    out: Path
    reuse: Path | None
    """A folder of other studies, whose finished stages may be taken over."""

    def chosen(self, cell: int | None) -> dict[int, tuple[Path, Study]]:
        """Each cell by its number, or just the one asked for."""
        cells = dict(enumerate(self.cells.items()))
        if cell is not None and cell not in cells:
            raise FactgapError(f"The study has no cell {cell}.", f"Its cells are 0 to {len(cells) - 1}.")
        return cells if cell is None else {cell: cells[cell]}


def read_grid(file: Path, out: Path | None = None, overrides: Settings | None = None) -> Grid:
    file = find_study(file)
    settings = merged(read_settings(file), overrides or {})
    changes = {key: value for key, value in (overrides or {}).items() if key not in _FILE_KEYS}
    studies: dict[tuple[str, str], Study] = {}
    for study in _studies(file, changes, ()):
        key = study.model, study.data
        studies[key] = _joined(studies[key], study, file) if key in studies else study
    in_workspace = file.name == "study.json" and (file.parent / "workspace.json").exists()
    out = out or (file.parent if in_workspace else Path(str(settings.get("out") or f"runs/{file.stem}")))
    folders = [out] if len(studies) == 1 else [out / _slug(model) / _slug(data) for model, data in studies]
    if len(set(folders)) < len(folders):
        raise FactgapError(f"{file}: two models or two files have the same name.", "Rename one, or use two studies.")
    reuse = settings.get("reuse")
    return Grid(dict(zip(folders, studies.values(), strict=True)), out, Path(str(reuse)) if reuse else None)


def resolve(settings: Settings, where: str, overrides: Settings | None = None) -> Study:
    """One cell: the paper's protocol for its data set and model, under the settings, under the overrides."""
    overrides = overrides or {}
    given = merged(settings, overrides)
    plain = _validated(given | {"arms": {"known": {}}, "compare": ()}, where)  # names any fault outside the arms
    data = source(plain.data)
    if plain.splits != Splits() and (plain.data in SOURCES or data.family != CUSTOM):
        raise FactgapError(f"{where}: {data.name} is divided in one way only.", "Leave out `splits`.")
    sets = {"demo_sets": list(range(1, plain.demonstrations.sets + 1))} if plain.protocol == "paper" else {}
    full = merged(data.protocol(plain.model), {"evaluation": sets}, given)
    evaluation = _validated(full | {"arms": {"known": {}}, "compare": ()}, where).evaluation
    arms = {}
    for name, arm in _named_arms(full.get("arms", ["known", "unknown", "random"]), where).items():
        # What is set on the command line reaches every arm, even one with settings of its own.
        training = merged({"training": full.get("training", {})}, arm, {"training": overrides.get("training", {})})
        arms[name] = evaluation.model_dump(include={"tasks", "checkpoints"}) | training
        arms[name] |= {k: v for k, v in overrides.get("evaluation", {}).items() if k in ("tasks", "checkpoints")}
    study = _validated(full | {"arms": arms}, where)
    full_names = {task: full_task_name(task, data.family, study.evaluation.include_path, where) for task in study.tasks}
    named = {
        name: arm.model_copy(update={"tasks": tuple(dict.fromkeys(full_names[task] for task in arm.tasks))})
        for name, arm in study.arms.items()
    }
    return study.model_copy(update={"arms": named, "compare": study.compare or tuple(default_comparisons(list(named)))})


def _studies(file: Path, overrides: Settings, including: tuple[Path, ...]) -> Iterator[Study]:
    if file.resolve() in including:
        raise FactgapError(f"{file} includes itself.", "Remove it from `include`.")
    everything = read_settings(file)
    settings = {key: value for key, value in everything.items() if key not in _FILE_KEYS}
    if "include" in everything:  # its other keys are then overrides for the files that it includes
        settings = anchored(settings, file.parent, TASK_AND_SPLIT_KEYS)
        for name in _listed(everything["include"]):
            included = find_study(str(name), file.parent)
            yield from _studies(included, merged(settings, overrides), (*including, file.resolve()))
        return
    settings = anchored(anchored(settings, file.parent), Path(), TASK_AND_SPLIT_KEYS)
    overrides = anchored(dict(overrides), Path(), TASK_AND_SPLIT_KEYS)
    axes = [_listed((overrides if key in overrides else settings).get(key)) for key in ("model", "data")]
    for model, data in product(*axes):
        cell = {key: value for key, value in (("model", model), ("data", data)) if value is not None}
        yield resolve(settings, str(file), merged(overrides, anchored(cell, Path())))


def _named_arms(arms: Any, where: str) -> dict[str, dict[str, Any]]:
    given = arms if isinstance(arms, Mapping) else dict.fromkeys(map(str, _listed(arms)))
    for name, arm in given.items():
        if not isinstance(arm, Mapping) and (arm is not None or name not in PRESET_ARMS):
            raise FactgapError(
                f"{where}: the arm `{name}` is not a preset, and has no settings.",
                f"Choose from {', '.join(PRESET_ARMS)}, or write as in `arms: {{half: {{unknown_share: 0.5}}}}`.",
            )
    # A preset's name keeps its meaning unless the arm says what facts it has.
    return {
        str(n): dict(arm) if arm and "facts" in arm else merged(PRESET_ARMS.get(n, {}), arm or {})
        for n, arm in given.items()
    }


def _joined(first: Study, second: Study, file: Path) -> Study:
    """Two experiments on one model and data set share a workspace, so that each arm is trained once."""

    def union(a: BaseModel, b: BaseModel, *keys: str) -> dict[str, Any]:
        return {key: tuple(dict.fromkeys(getattr(a, key) + getattr(b, key))) for key in keys}

    own = {
        "arms": True,
        "compare": True,
        "training": True,
        "resources": True,
        "evaluation": {"tasks", "checkpoints", "demo_sources", "demo_sets", "include_path"},
    }
    clashes = differences(first.model_dump(exclude=own), second.model_dump(exclude=own))  # type: ignore[arg-type]
    arms = first.arms | second.arms
    for name in first.arms.keys() & second.arms.keys():
        a, b = (study.arms[name].model_dump(exclude={"tasks", "checkpoints"}) for study in (first, second))
        clashes += [f"arms.{name}.{key}" for key in differences(a, b)]
        arms[name] = arms[name].model_copy(update=union(first.arms[name], second.arms[name], "tasks", "checkpoints"))
    if clashes:
        raise FactgapError(
            f"{file}: two experiments on {first.model} and {first.data} disagree about {', '.join(clashes)}.",
            "Make them agree, rename the arm, or run them as separate studies.",
        )
    shown = union(first.evaluation, second.evaluation, "demo_sources", "demo_sets", "include_path")
    evaluation = first.evaluation.model_copy(update=shown)
    resources = first.resources.model_copy(update=second.resources.model_dump(exclude_defaults=True))
    joined = {"arms": arms, "evaluation": evaluation, "resources": resources}
    return first.model_copy(update=joined | union(first, second, "compare"))


def study_keys() -> list[str]:
    """Every key that a study file may have, dotted."""
    return [*keys_of(Study), *_FILE_KEYS]


def read_settings(file: Path) -> dict[str, Any]:
    return settings_in(read_text(file_to_read(file)), str(file))


def _validated(settings: Settings, where: str) -> Study:
    return validated(Study, settings, where, _FILE_KEYS)


def _listed(value: Any) -> list[Any]:
    return list(value) or [None] if isinstance(value, list | tuple) else [value]


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", Path(name).name)
