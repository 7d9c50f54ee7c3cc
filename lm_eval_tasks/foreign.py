"""Harness tasks that are not factgap's: lm-eval's own, and those in a study's include paths.

A name may stand for a task, a group or a tag. This module finds it, says what defines it, and loads it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factgap_core.errors import FactgapError
from factgap_core.files.several import matching_files
from factgap_core.storage import digest, file_digest
from lm_eval_tasks.catalogue import catalogue

if TYPE_CHECKING:
    from lm_eval.tasks import TaskManager


def is_foreign(task: str) -> bool:
    return task not in catalogue()


def check_name(task: str, include_path: Sequence[str], short_names: Sequence[str] = ()) -> None:
    """`short_names` are other names that the caller would have taken."""
    index = _index(include_path)
    if task not in index:
        nearest = get_close_matches(task, [*short_names, *catalogue(), *index], 1)
        raise FactgapError(
            f"Neither factgap nor lm-eval has a task named {task}.",
            "".join(f"Did you mean {name}? " for name in nearest)
            + "`factgap tasks` and `lm_eval ls tasks` list them. Name the folder of a task of your own in "
            "`evaluation.include_path`, and check that its file is valid YAML and ends in .yaml.",
        )
    if ours := [name for name in _members(task, index) if not is_foreign(name)]:
        raise FactgapError(
            f"{task} holds factgap's own {', '.join(ours)}, which would not get this study's split.",
            "Name those tasks in the study itself, and leave them out of the group.",
        )


def definition(task: str, include_path: Sequence[str]) -> str:
    """A digest of the settings of the task and its members, and of the code and local data files that they name."""
    index = _index(include_path)
    entries = [index[name] for name in _members(task, index)]
    return digest({entry.name: _with_contents(entry.cfg) for entry in entries})


def check_loads(task: str, include_path: Sequence[str]) -> None:
    """Build the task and fetch its data, as scoring will, so that a fault shows before anything is trained."""
    try:
        loaded = manager(include_path).load([task])["tasks"]
    except Exception as error:  # a task is anyone's code, and may raise anything
        raise FactgapError(
            f"lm-eval cannot load the task {task}: {type(error).__name__}: {str(error).rstrip('.')}.",
            f"Check that its data can be reached and its packages are installed: `lm_eval --tasks {task}` must run.",
        ) from error
    if unsafe := [name for name, one in loaded.items() if getattr(one, "UNSAFE_CODE", False)]:
        raise FactgapError(
            f"{', '.join(unsafe)} would run code that the model writes, which a study does not allow.",
            "Score the checkpoints with `lm_eval --confirm_run_unsafe_code`, and pair them with `factgap compare`.",
        )


def manager(include_path: Sequence[str], metadata: dict[str, Any] | None = None) -> "TaskManager":
    """As the harness's own, in which a task of the include path wins over a built-in one of the same name."""
    from lm_eval.tasks import TaskManager

    for folder in include_path:
        if not Path(folder).is_dir():
            raise FactgapError(f"`evaluation.include_path` names {folder}, which is no folder.", "Check the path.")
    tasks = TaskManager(include_path=list(include_path), include_defaults=False, metadata=metadata)
    for name, entry in _built_in().items():
        tasks.task_index.setdefault(name, entry)
    return tasks


@cache
def _built_in() -> dict[str, Any]:
    """The harness takes seconds to read its thousands of files, so a process asks it once."""
    from lm_eval.tasks import TaskManager

    return TaskManager().task_index


def _index(include_path: Sequence[str]) -> dict[str, Any]:
    return manager(include_path).task_index


def _members(task: str, index: dict[str, Any]) -> list[str]:
    """The name, and all in the index that it stands for, at any depth."""
    names = [task]
    for name in names:
        entry = index[name]
        inner = sorted(entry.tags) if entry.cfg is None else _named_in(entry.cfg.get("task"))
        names += [one for one in inner if one in index and one not in names]
    return names


def _named_in(members: Any) -> Iterator[str]:
    if isinstance(members, str):
        yield members
    elif isinstance(members, dict):
        yield from _named_in([members.get("group"), members.get("task")])
    elif isinstance(members, list):
        for member in members:
            yield from _named_in(member)


def _with_contents(value: Any, is_data: bool = False) -> Any:
    """A task's settings, with each file's digest in the place of its path, so that the folders may be moved."""
    if isinstance(value, dict):
        places = ["data_files", "dataset_path"]
        if value.get("dataset_path") in ("json", "csv", "parquet", "text", "arrow"):  # so not a folder on the Hub
            places = ["dataset_kwargs"]
        return {str(key): _with_contents(item, is_data or key in places) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_contents(item, is_data) for item in value]
    if not isinstance(value, str):
        return repr(value)
    if is_data:
        return [file_digest(file) for file in matching_files(value)] or value
    function = re.fullmatch(r"(.+[/\\])([\w.]+)\.(\w+)", value)  # the harness gives `!function` the YAML's folder
    if function is None or not Path(function[1]).is_absolute() or not os.path.isdir(function[1]):  # noqa: PTH112
        return value
    module = Path(function[1], *function[2].split(".")).with_suffix(".py")
    return [function[2], function[3], file_digest(module) if module.is_file() else None]
