"""Finds and reads what `lm_eval --log_samples` writes: a results file for a run, and a samples file for each task.

This is the only code that knows those files' names and fields. The analysis reads a model's answers through it, and an
export the scores for a model's card. It does not import the harness, and assumes nothing of a task.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from factgap_core.errors import FactgapError

_DATE = r"\d{4}-\d\d-\d\dT[\d.-]+"
_SAMPLES = re.compile(rf"samples_(?P<task>.+)_(?P<date>{_DATE})\.jsonl")
_RESULTS = re.compile(rf"results_{_DATE}\.json")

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


class _DocumentCount(BaseModel):
    original: int
    effective: int


class Results(BaseModel):
    """A results file. Its tables have an entry for each task or group."""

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
    shots: dict[str, int | None] = Field({}, alias="n-shot")
    documents: dict[str, _DocumentCount] = Field({}, alias="n-samples")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        return {key: value for key, value in fields.items() if value is not None} if type(fields) is dict else fields

    @property
    def is_partial(self) -> bool:
        """Whether `--limit` or `--samples` left some questions out."""
        left_out = any(count.effective < count.original for count in self.documents.values())
        return left_out or bool(self.config.get("limit"))

    def figures(self) -> Iterator[tuple[str, str, float]]:
        """Each task or group, with each of its metrics, as `name,filter`, and the value. Standard errors are not."""
        for task, metrics in self.results.items():
            for key in metrics:
                metric, _, filter_name = key.partition(",")
                value = self.reported(task, metric, filter_name)
                if value is not None and not metric.endswith("_stderr"):
                    yield task, key, value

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


def find_results(folder: Path) -> list[Path]:
    """Every results file in or under a folder, oldest first: their names hold the time."""
    return sorted(folder.rglob("results_*.json"), key=lambda file: file.name)


def read_results(file: Path) -> Results:
    """For a file that a user has named, which may be any other JSON."""
    fault = FactgapError(f"{file} is not a results file of lm-eval.", "Name one of its results_*.json.")
    try:
        results = Results.model_validate_json(file.read_bytes())
    except ValidationError:
        raise fault from None
    if "results" not in results.model_fields_set:
        raise fault
    return results


def is_log(file: Path) -> bool:
    """Whether it is named exactly as the harness names a results or a samples file."""
    return bool(_RESULTS.fullmatch(file.name) or _SAMPLES.fullmatch(file.name))


def _parse(data: bytes, kind: type[M], where: str) -> M:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise FactgapError(
            f"{where} is not as lm-eval writes it: {' '.join([*map(str, first['loc']), first['msg']])}.",
            "Delete its folder, and score that model again with `factgap eval` or `lm_eval --log_samples`.",
        ) from error
