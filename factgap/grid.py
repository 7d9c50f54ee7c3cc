"""From a study file to its cells: one `Study` for each model and data set, with every default filled in."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from factgap.shipped_studies import file_to_read, find_study
from factgap.study import PRESET_ARMS, Splits, Study, default_comparisons
from factgap.study_data import is_split_name
from factgap_core.data import SOURCES, Source, source
from factgap_core.data.files.several import is_glob, matching_files
from factgap_core.data.text import read_text
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM, FAMILIES
from factgap_core.storage import differences
from lm_eval_tasks import foreign
from lm_eval_tasks.catalogue import catalogue, spec_of

Settings = Mapping[str, Any]
_FILE_KEYS = ("include", "out", "reuse")
_PATH_KEYS = ("model", "data", "file", "writer", "knowledge", "splitter", "judge")
_TASK_AND_SPLIT_KEYS = ("include_path", "splits")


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


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """`["sizes.test=100"]` as `{"sizes": {"test": 100}}`."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FactgapError(f"--set {assignment} gives no value.", "Write it as in --set sizes.test=100.")
        value = _parse(text, f"--set {assignment}")
        settings = merged(settings, reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value))
    return settings


def merged(*layers: Settings) -> dict[str, Any]:
    """Later layers win, key by key at every depth."""
    result: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def resolve(settings: Settings, where: str, overrides: Settings | None = None, data: Source | None = None) -> Study:
    """One cell: the paper's protocol for its data set and model, under the settings, under the overrides.

    `data` is given for rows that the settings cannot name, since they are in memory.
    """
    overrides = overrides or {}
    given = merged(settings, overrides)
    plain = _validated(given | {"arms": {"known": {}}, "compare": ()}, where)  # names any fault outside the arms
    data = data or source(plain.data)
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
    full_names = {task: _task(task, data.family, study.evaluation.include_path, where) for task in study.tasks}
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
        settings = anchored(settings, file.parent, _TASK_AND_SPLIT_KEYS)
        for name in _listed(everything["include"]):
            included = find_study(str(name), file.parent)
            yield from _studies(included, merged(settings, overrides), (*including, file.resolve()))
        return
    settings = anchored(anchored(settings, file.parent), Path(), _TASK_AND_SPLIT_KEYS)
    overrides = anchored(dict(overrides), Path(), _TASK_AND_SPLIT_KEYS)
    axes = [_listed((overrides if key in overrides else settings).get(key)) for key in ("model", "data")]
    for model, data in product(*axes):
        cell = {key: value for key, value in (("model", model), ("data", data)) if value is not None}
        yield resolve(settings, str(file), merged(overrides, anchored(cell, Path())))


def anchored(
    settings: dict[str, Any], folder: Path, keys: Sequence[str] = (*_PATH_KEYS, *_TASK_AND_SPLIT_KEYS)
) -> dict[str, Any]:
    """Files and folders named relative to `folder` get their full paths."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        value = os.path.expanduser(value) if isinstance(value, str) else value  # noqa: PTH111 (Path would garble a URL)
        if not isinstance(value, str) or not value or value in SOURCES:
            return value
        if (folder / value).exists():
            return str((folder / value).resolve())
        pattern = str(Path(glob.escape(str(folder.resolve())), value))
        return pattern if is_glob(value) and matching_files(pattern) else value

    def visit(key: str, value: Any) -> Any:
        if key == "splits" and isinstance(value, dict):
            return {pool: given if is_split_name(str(given)) else anchor(given) for pool, given in value.items()}
        if isinstance(value, dict):
            return value if "url" in value else {inner: visit(inner, item) for inner, item in value.items()}
        return anchor(value) if key in keys else value

    return visit("", settings)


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
        str(n): dict(arm) if arm and "facts" in arm else PRESET_ARMS.get(n, {}) | dict(arm or {})
        for n, arm in given.items()
    }


def _task(name: str, family: str, include_path: Sequence[str], where: str) -> str:
    """The full name of a task that the study can score."""
    own = (task.removeprefix(f"{family}_") for task in catalogue() if task.startswith(f"{family}_"))
    short_names = [short for short in own if re.match(r"(id|known|unknown)(_|$)", short)]
    name = f"{family}_{name}" if name in short_names else name
    if foreign.is_foreign(name):
        foreign.check_name(name, include_path, short_names)
        return name
    if spec_of(name).family == CUSTOM and family != CUSTOM:
        raise FactgapError(f"{where}: {name} asks the facts of a file, not of this data set.", "Name the task `id`.")
    if spec_of(name).questions == FAMILIES[family].trains_on:
        raise FactgapError(f"{where}: {name} asks questions that this data set's arms train on.", "Name the task `id`.")
    return name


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


def _validated(settings: Settings, where: str) -> Study:
    try:
        return Study.model_validate(settings)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing, and the typo is the more useful thing to say.
        fault = min(error.errors(), key=lambda fault: (fault["type"] != "extra_forbidden", -len(fault["loc"])))
    parts = [str(part) for part in fault["loc"] if not re.match(r"[A-Z]|function-|(str|bool|literal\[.*)$", str(part))]
    key = ".".join(parts)
    if fault["type"] == "extra_forbidden":
        known = study_keys()
        elsewhere = [name for name in known if name.endswith(f".{parts[-1]}")]
        nearest = get_close_matches(key, elsewhere, 1, 0) or get_close_matches(key, known, 1, 0.5)
        remedy = f"Did you mean `{nearest[0]}`?" if nearest else "docs/studies.md lists the keys."
        raise FactgapError(f"{where}: `{key}` is not a setting.", remedy)
    if fault["type"] == "missing":
        raise FactgapError(f"{where}: `{key}` is missing.", "Add it. A study needs at least `model` and `data`.")
    message = fault["msg"].removeprefix("Value error, ")
    raise FactgapError(f"{where}: {f'`{key}`: ' if key else ''}{message}.", "docs/studies.md describes each setting.")


def study_keys() -> list[str]:
    """Every key that a study file may have, dotted."""
    return [*_keys(Study), *_FILE_KEYS]


def _keys(record: type[BaseModel]) -> Iterator[str]:
    for name, field in record.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{'NAME.' if name == 'arms' else ''}{inner}" for inner in _keys(kind))


def read_settings(file: Path) -> dict[str, Any]:
    settings = _parse(read_text(file_to_read(file)), str(file))
    if not isinstance(settings, dict):
        raise FactgapError(
            f"{file} holds no settings.", "A study needs at least the lines `model: ...` and `data: ...`."
        )
    return settings


def _parse(text: str, where: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", error)
        raise FactgapError(f"{where}{line} is not YAML: {problem}.", "Check its indentation and quotes.") from None


def _listed(value: Any) -> list[Any]:
    return list(value) or [None] if isinstance(value, list | tuple) else [value]


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", Path(name).name)
