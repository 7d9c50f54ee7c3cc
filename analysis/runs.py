"""Any `lm_eval --log_samples` folder, read so that its documents can be paired with another's."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factgap.analysis.scores import FRACTION, UNBOUNDED, Scores, Values
from factgap_core.errors import FactgapError
from factgap_core.harness_logs import Log, Results, Sample, find_logs
from factgap_core.progress import log
from factgap_core.storage import digest

OUR_FIELDS = frozenset({"id", "question", "answers", "relation", "subject"})
NO_ANSWER = ("", "[invalid]")
"""The second is what the harness's filters give when their pattern does not match."""
NOT_A_MEAN = "it is not a mean over documents"
_NAMES_OF_WEIGHTS = ("pretrained", "model", "revision", "subfolder", "gguf_file", "peft", "delta", "lora_local_path")

Document = tuple[str, int]
"""A digest of its content, and which copy of that content it is."""
Metric = tuple[str, str]
"""Its name and its filter."""


@dataclass(frozen=True)
class Run:
    task: str
    path: Path
    targets: dict[Document, str]
    subjects: dict[Document, str]
    values: dict[Metric, dict[Document, float | None]]
    results: Results
    prompts: dict[Document, str]
    """A digest of each."""
    unanswered: Counter[str]
    """By filter, the replies that were empty or in which it found no answer."""

    def row(self, metric: Metric, like: "Run") -> Values:
        """With the documents as `like` has them. One without a value is NaN."""
        return np.array([self.values[metric].get(document) for document in like.targets], dtype=float)

    def scores(self, metric: Metric, like: "Run") -> Scores:
        row = self.row(metric, like)
        return Scores({None: row}, clusters_of([like]), FRACTION if are_fractions(row) else UNBOUNDED)


def clusters_of(runs: Sequence[Run]) -> NDArray[np.int64]:
    """A number for each document of each run. Those about one subject share theirs."""
    names = [run.subjects.get(document, f"{run.task} {document}") for run in runs for document in run.targets]
    return np.unique(names, return_inverse=True)[1]


def are_fractions(row: Values) -> bool:
    return not np.any((row < 0) | (row > 1))


def logs_by_task(folder: Path) -> dict[str, list[Log]]:
    if not folder.is_dir():
        raise FactgapError(f"{folder} is not a folder.", "Name the --output_path of an `lm_eval --log_samples` run.")
    by_task: dict[str, list[Log]] = {}
    for found in find_logs(folder):
        by_task.setdefault(found.task, []).append(found)
    if not by_task:
        raise FactgapError(f"{folder} holds no samples_*.jsonl file.", "Run lm_eval again with --log_samples.")
    return by_task


def _newest(logs: list[Log]) -> Log:
    if len(folders := sorted({str(found.path.parent) for found in logs})) > 1:
        raise FactgapError(
            f"{logs[0].task} was run in {len(folders)} folders, which may hold different models or prompts.",
            f"Name one of them: {', '.join(folders)}.",
        )
    if len(logs) > 1:
        if len(models := list(dict.fromkeys(filter(None, map(_model_of, logs))))) > 1:
            raise FactgapError(
                f"{folders[0]} holds runs of {logs[0].task} on {len(models)} models: {'; '.join(models)}.",
                "Move each run's results and samples, whose names end in its date, to a folder of their own.",
            )
        log.warning(
            "%s holds %d runs of %s. Using the newest, of %s.", folders[0], len(logs), logs[0].task, logs[-1].date
        )
    return logs[-1]


def _model_of(found: Log) -> str:
    """The harness names a folder after the base model, so its adapters' and revisions' runs all land there."""
    arguments = (found.results() or Results()).config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(pair.strip().partition("=")[::2] for pair in arguments.split(","))
    return ", ".join(f"{key}={arguments[key]}" for key in _NAMES_OF_WEIGHTS if key in arguments)


def documents_of(found: Log) -> Iterator[tuple[Document, Sample]]:
    """Each sample, with a name for its document that is the same in any run."""
    copies: Counter[tuple[str, str]] = Counter()
    for sample in found.samples():
        content = _content(sample.doc)
        copies[content, sample.filter] += 1
        yield (content, copies[content, sample.filter]), sample


def read_run(logs: list[Log], results: Results | None = None) -> Run:
    """The newest of a task's logs. `results` saves reading one results file for each task of a group."""
    found = _newest(logs)
    run = Run(found.task, found.path, {}, {}, {}, results or found.results() or Results(), {}, Counter())
    for document, sample in documents_of(found):
        prompt = _prompt(sample)
        if prompt:
            run.prompts[document] = digest(prompt)
        if sample.answer is not None and sample.answer.strip() in NO_ANSWER:
            run.unanswered[sample.filter] += 1
        run.targets[document] = str(sample.target).strip()
        if sample.doc.keys() >= OUR_FIELDS and sample.doc["subject"]:
            run.subjects[document] = f"subject {sample.doc['subject']}"
        for metric in sample.metrics:
            value = sample.value(metric)
            if value is None or not math.isnan(value):
                run.values.setdefault((metric, sample.filter), {})[document] = value
    return run


def _content(doc: dict[str, Any]) -> str:
    """A document's position says nothing: two runs may shuffle or limit a data set differently. Our own documents
    also hold a label, which depends on the reference model and is no part of the question."""
    return digest(doc["id"], doc["question"], doc["answers"]) if doc.keys() >= OUR_FIELDS else digest(doc)


def _prompt(sample: Sample) -> list[str]:
    """The texts of the first request. A later one may quote the model's own reply."""
    request = sample.arguments.get("gen_args_0", {}) if isinstance(sample.arguments, dict) else {}
    return [part for part in request.values() if isinstance(part, str)]


def metric_name(metric: Metric, among: Iterable[Metric]) -> str:
    """With its filter, as `exact_match,strict-match`, if the task has several."""
    return ",".join(metric) if len({filter_name for _, filter_name in among}) > 1 else metric[0]


def is_close(reported: float, computed: float) -> bool:
    return math.isclose(reported, computed, rel_tol=1e-6, abs_tol=1e-9)


def why_not_paired(run: Run, metric: Metric) -> str | None:
    """Only a mean over documents can be. An aggregation may be any function, so its result is checked too."""
    if metric not in run.values:
        return "only one run has it"
    values = [value for value in run.values[metric].values() if value is not None and math.isfinite(value)]
    if len(values) < len(run.values[metric]):
        return NOT_A_MEAN
    declared = {entry.get("metric"): entry for entry in run.results.configs.get(run.task, {}).get("metric_list") or []}
    aggregation = str(declared.get(metric[0], {}).get("aggregation") or "mean")
    if aggregation.isidentifier() and aggregation not in ("mean", "nanmean"):
        return f"{NOT_A_MEAN}, but their {aggregation}"
    reported = run.results.reported(run.task, *metric)
    if reported is not None:
        return (
            None
            if is_close(reported, fmean(values))
            else f"{NOT_A_MEAN} (lm-eval has {reported:g}, not {fmean(values):g})"
        )
    return None if all(0 <= value <= 1 for value in values) else "no results file shows it to be a mean over documents"


def how_to_pin(a: Run, b: Run) -> str:
    """How to give two runs the same questions and prompts."""
    splits = [run.results.metadata(run.task) for run in (a, b)]
    if not any("split_from" in split for split in splits):
        return "Score both with the same version of the task, --limit, --num_fewshot, --seed and chat template."
    carried = [
        f"{s['pretrained']}/factgap" for s in splits if s.get("split_from") == "the checkpoint" and "pretrained" in s
    ]
    folder = shlex.quote(carried[0]) if carried else "DIR"
    return (
        f"To pin one split, score both with FACTGAP_WORKSPACE={folder} (a study's folder, or a checkpoint's factgap/ "
        "folder), and the same flags."
    )


def check_same_questions(task: str, a: Run, b: Run) -> None:
    remedy = how_to_pin(a, b)
    if a.targets.keys() != b.targets.keys():
        raise FactgapError(
            f"The two runs of {task} did not see the same questions: {a.path} has {len(a.targets):,}, {b.path} has "
            f"{len(b.targets):,}, and they share {len(a.targets.keys() & b.targets.keys()):,}.",
            remedy,
        )
    if differing := sum(target != b.targets[document] for document, target in a.targets.items()):
        raise FactgapError(f"The two runs of {task} expect different answers to {differing:,} questions.", remedy)
