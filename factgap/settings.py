"""Settings as people give them, in YAML or with `--set`: how they are read, laid over each other and checked."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from operator import not_
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import yaml
from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator

from factgap_core.data import SOURCES
from factgap_core.errors import FactgapError
from factgap_core.families import CUSTOM, FAMILIES
from factgap_core.files.several import is_glob, matching_files
from factgap_core.protocol import CHECKPOINTS, Checkpoint, DemoSource, Pool
from factgap_core.storage import Record
from lm_eval_tasks import foreign
from lm_eval_tasks.catalogue import catalogue, spec_of

Settings = Mapping[str, Any]
_Record = TypeVar("_Record", bound=BaseModel)
_PATH_KEYS = ("model", "data", "file", "writer", "knowledge", "splitter", "judge")
TASK_AND_SPLIT_KEYS = ("include_path", "splits")


class Evaluation(Record):
    """What lm-eval scores, and how."""

    tasks: tuple[str, ...] = Field(("id", "id_fewshot", "id_cot"), min_length=1)
    """factgap's tasks, and any task, group or tag of lm-eval. `id`, `known_cot` and the like stand for those of the
    study's own data set."""
    include_path: tuple[str, ...] = Field((), exclude_if=not_)
    """A folder of lm-eval tasks of your own, or a list of them."""
    checkpoints: tuple[Checkpoint, ...] = Field(CHECKPOINTS, min_length=1)
    """Which of each arm's checkpoints to score."""
    untuned: bool = True
    """Score the model before fine-tuning too."""
    pool: Pool = "test"
    """Score `validation` while a recipe is being settled, so that the test pool stays unseen."""
    demo_sources: tuple[DemoSource, ...] = Field(("known",), min_length=1)
    """Whether the demonstrations are Known facts, Unknown ones, or each in turn."""
    demo_sets: tuple[Literal[1, 2, 3], ...] = Field((1,), min_length=1)
    """Which demonstration sets to score. `protocol: paper` makes the default all three."""
    rephrase_with: Literal["templates", "writer"] = "templates"
    """For `eq_rephrased_*`: the shipped wording of each relation, or one from the writer for each question."""
    backend: Literal["auto", "factgap", "hf", "vllm"] = "auto"
    """`auto` is `vllm` where that is installed and there is a GPU, and otherwise `factgap`."""
    batch_size: PositiveInt = 32
    """For `hf`, and for what `factgap` hands to it. The same for every arm."""
    margin: float = Field(0.02, gt=0, lt=1)
    """A gap has vanished if its whole interval lies within this of zero."""
    keep_checkpoints: bool = True
    """If false, checkpoints are deleted once they are scored."""

    @field_validator("include_path", mode="before")
    @classmethod
    def _one_or_several(cls, folders: Any) -> Any:
        return [folders] if isinstance(folders, str) else folders


def settings_in(text: str, where: str) -> dict[str, Any]:
    settings = _parse(text, where)
    if not isinstance(settings, dict):
        raise FactgapError(
            f"{where} holds no settings.", "A study needs at least the lines `model: ...` and `data: ...`."
        )
    return settings


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """`["sizes.test=100"]` as `{"sizes": {"test": 100}}`."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FactgapError(f"--set {key.partition(':')[0]} gives no value.", "Write it as in --set sizes.test=100.")
        value = _parse(text, f"--set {key}")
        settings = merged(settings, reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value))
    return settings


def merged(*layers: Settings) -> dict[str, Any]:
    """Later layers win, key by key at every depth."""
    result: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def anchored(
    settings: dict[str, Any], folder: Path, keys: Sequence[str] = (*_PATH_KEYS, *TASK_AND_SPLIT_KEYS)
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


def is_split_name(text: str) -> bool:
    """Under `splits`, a bare word is a split of `data`. A path has a dot or a slash."""
    return re.fullmatch(r"[\w-]+", text) is not None


def full_task_name(name: str, family: str, include_path: Sequence[str], where: str) -> str:
    """The full name of a task that can be scored on data of this family."""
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


def validated(kind: type[_Record], settings: Settings, where: str, other_keys: Sequence[str] = ()) -> _Record:
    """A wrong key is met with the nearest right one, which may be among `other_keys`."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing, and the typo is the more useful thing to say.
        fault = min(error.errors(), key=lambda fault: (fault["type"] != "extra_forbidden", -len(fault["loc"])))
    parts = [str(part) for part in fault["loc"] if not re.match(r"[A-Z]|function-|(str|bool|literal\[.*)$", str(part))]
    key = ".".join(parts)
    if fault["type"] == "extra_forbidden":
        known = [*keys_of(kind), *other_keys]
        elsewhere = [name for name in known if name.endswith(f".{parts[-1]}")]
        nearest = get_close_matches(key, elsewhere, 1, 0) or get_close_matches(key, known, 1, 0.5)
        remedy = f"Did you mean `{nearest[0]}`?" if nearest else "docs/settings.md lists the keys."
        raise FactgapError(f"{where}: `{key}` is not a setting.", remedy)
    if fault["type"] == "missing":
        raise FactgapError(f"{where}: `{key}` is missing.", "Add it. A study needs at least `model` and `data`.")
    message = fault["msg"].removeprefix("Value error, ")
    raise FactgapError(f"{where}: {f'`{key}`: ' if key else ''}{message}.", "docs/settings.md describes each setting.")


def keys_of(record: type[BaseModel]) -> Iterator[str]:
    """Dotted, at every depth."""
    for name, field in record.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{'NAME.' if name == 'arms' else ''}{inner}" for inner in keys_of(kind))


def _parse(text: str, where: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", error)
        raise FactgapError(f"{where}{line} is not YAML: {problem}.", "Check its indentation and quotes.") from None
