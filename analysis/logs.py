"""Reading what `lm_eval --log_samples` writes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from factgap_core.errors import FactgapError

_SAMPLES = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")

M = TypeVar("M", bound=BaseModel)


class Sample(BaseModel):
    """One document under one filter. Its metrics are further fields, named in `metrics`."""

    model_config = ConfigDict(extra="allow")

    doc_id: int
    doc: dict[str, Any]
    target: Any = None
    arguments: Any = None
    resps: list[Any] = []
    filtered_resps: list[Any] = []
    filter: str = "none"
    metrics: list[str]

    def value(self, metric: str) -> float | None:
        """The metric's value, if it is one number."""
        value = (self.model_extra or {}).get(metric)
        return float(value) if isinstance(value, int | float) else None

    @property
    def reply(self) -> str | None:
        """The model's first reply as it wrote it. A request for a likelihood has none."""
        first = self.resps[0] if self.resps else None
        first = first[0] if isinstance(first, list) and first else first
        return first if isinstance(first, str) else None

    @property
    def answer(self) -> str | None:
        """What the filter read from the reply."""
        first = self.filtered_resps[0] if self.filtered_resps else None
        return first if isinstance(first, str) else None


class Results(BaseModel):
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    versions: dict[str, Any] = {}
    higher_is_better: dict[str, Any] = {}
    config: dict[str, Any] = {}
    """The run's own settings."""
    chat_template_sha: str | None = None
    system_instruction_sha: str | None = None
    lm_eval_version: str | None = None
    transformers_version: str | None = None

    def metadata(self, task: str) -> dict[str, Any]:
        return self.configs.get(task, {}).get("metadata") or {}

    def version(self, task: str) -> str | None:
        """A task's or a group's, with 2 written as 2.0."""
        found = self.versions.get(task, self.metadata(task).get("version"))
        if found in (None, "N/A"):
            return None
        return f"{found}.0" if str(found).isdigit() else str(found)

    def reported(self, task: str, metric: str, filter_name: str) -> float | None:
        """lm-eval's own figure for a task or a group."""
        found = self.results.get(task, {}).get(f"{metric},{filter_name}")
        return float(found) if isinstance(found, int | float) and math.isfinite(found) else None

    def leaves(self, name: str) -> list[str]:
        """The tasks of a group, at any depth. A task is its own."""
        return [leaf for member in self.group_subtasks.get(name, []) for leaf in self.leaves(member)] or [name]


@dataclass(frozen=True)
class Log:
    """One run of one task."""

    task: str
    date: str
    path: Path

    def samples(self) -> Iterator[Sample]:
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse(line, Sample, f"{self.path}, line {number},")

    def results(self) -> Results | None:
        path = self.path.with_name(f"results_{self.date}.json")
        if not path.exists():  # `--output_path NAME.json` gives the file that name
            path = next(self.path.parent.glob(f"*_{self.date}.json"), path)
        return _parse(path.read_bytes(), Results, str(path)) if path.exists() else None


def find_logs(folder: Path) -> list[Log]:
    """Every samples file in or under a folder, oldest first."""
    named = ((_SAMPLES.fullmatch(path.name), path) for path in folder.rglob("samples_*.jsonl"))
    logs = [Log(match["task"], match["date"], path) for match, path in named if match]
    return sorted(logs, key=lambda log: (log.date, log.path))


def _parse(data: bytes, kind: type[M], where: str) -> M:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise FactgapError(
            f"{where} is not as lm-eval writes it: {' '.join([*map(str, first['loc']), first['msg']])}.",
            "Delete its folder, and score that model again with `factgap eval` or `lm_eval --log_samples`.",
        ) from error
