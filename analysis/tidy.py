"""A study's results as two flat tables: `answers`, a row for each question and model, and `scores`, a row for each
model and task (docs/reports.md).

Each is written twice. Parquet keeps every type and every text exactly, for pandas. CSV has no types, so there a text
that a spreadsheet would run or rewrite gets an apostrophe before it.
"""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.formats import spreadsheet_text
from factgap.analysis.other_tasks import Measurement
from factgap.analysis.runs import documents_of
from factgap.analysis.scores import Scores
from factgap_core.harness_logs import Log, Sample
from factgap_core.intervals import Estimate
from factgap_core.storage import to_json
from factgap_core.workspace import Scoring

TidyRow = dict[str, Any]

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_SHARED_COLUMNS = {
    "model": _TEXT,
    "data": _TEXT,
    "arm": _TEXT,
    "seed": _WHOLE,
    "checkpoint": _TEXT,
    "task": _TEXT,
    "version": _REAL,
    "demo_source": _TEXT,
    "demo_set": _WHOLE,
    "filter": _TEXT,
}
_QUESTION_COLUMNS = ("question_id", "question", "expected", "relation", "subject", "label", "reply", "answer")
ANSWER_COLUMNS = _SHARED_COLUMNS | dict.fromkeys(_QUESTION_COLUMNS, _TEXT) | {"metric": _TEXT, "score": _REAL}
SCORE_COLUMNS = _SHARED_COLUMNS | {"n": _WHOLE, "metric": _TEXT, "score": _REAL, "ci_low": _REAL, "ci_high": _REAL}


@dataclass(frozen=True)
class _OtherTask:
    """One model on one task or group that is not factgap's, under one filter."""

    scoring: Scoring
    task: str
    filter: str
    measurements: list[Measurement]

    @property
    def means(self) -> list[Measurement]:
        """What lm-eval logs for a document under any other metric, such as perplexity, is not that metric."""
        return [one for one in self.measurements if one.is_mean]

    @property
    def deciding(self) -> Measurement:
        return (self.means or self.measurements)[0]


def write_tidy_tables(cells: Sequence[Cell], folder: Path) -> None:
    ours = [metric for cell in cells for answers in cell.answers.values() for metric in answers.metrics]
    others = [one for cell in cells for one in cell.measurements]
    per_question = [*ours, *(one.metric[0] for one in others if one.is_mean)]
    _write(folder / "answers", ANSWER_COLUMNS, per_question, (rows for cell in cells for rows in _answers(cell)))
    per_task = [*ours, *(one.metric[0] for one in others)]
    _write(folder / "scores", SCORE_COLUMNS, per_task, (list(_scores(cell)) for cell in cells))


def _write(stem: Path, columns: dict[str, Any], metrics: Iterable[str], batches: Iterable[list[TidyRow]]) -> None:
    """A batch at a time, so that no more than one scoring's replies are held."""
    schema = pa.schema(columns | {_column(metric): _REAL for metric in metrics})
    names = schema.names
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    with (
        pq.ParquetWriter(stem.with_suffix(".parquet"), schema) as parquet,
        stem.with_suffix(".csv").open("w", encoding="utf-8-sig", newline="") as file,
    ):
        sheet = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        sheet.writerow(map(spreadsheet_text, names))
        for rows in batches:
            parquet.write_table(pa.Table.from_pylist(rows, schema))
            for row in rows:
                sheet.writerow([spreadsheet_text(v) if isinstance(v, str) else v for v in map(row.get, names)])


def _column(metric: str) -> str:
    return f"metric_{metric}" if metric in ANSWER_COLUMNS or metric in SCORE_COLUMNS else metric


def _model_and_task(cell: Cell, scoring: Scoring, task: str, version: str | None) -> TidyRow:
    is_number = version is not None and version.replace(".", "", 1).isdecimal()
    place = {"model": cell.design.model, "data": cell.design.data, "task": task}
    return scoring.model_dump() | place | {"version": float(version) if version and is_number else None}


def _other_tasks(cell: Cell) -> list[_OtherTask]:
    """A task that the study names both alone and in a group stands once."""
    found: dict[tuple[object, ...], _OtherTask] = {}
    for one in cell.measurements:
        for scoring in one.documents:
            key = scoring.arm, scoring.seed, scoring.checkpoint, one.task, one.metric[1]
            other = found.setdefault(key, _OtherTask(scoring, one.task, one.metric[1], []))
            if other.scoring == scoring:
                other.measurements.append(one)
    return list(found.values())


def _answers(cell: Cell) -> Iterator[list[TidyRow]]:
    for scoring, log in cell.logs.items():
        shared = _model_and_task(cell, scoring, scoring.task, cell.answers[scoring].version)
        metric = cell.metric(Condition.of(scoring))
        yield [shared | _our_question(sample) | _judged(sample, metric, sample.metrics) for sample in log.samples()]
    for other in _other_tasks(cell):
        scored = cell.others[other.scoring]
        if other.task in scored.logs:  # a group has no questions but those of its tasks
            shared = _model_and_task(cell, other.scoring, other.task, scored.results.version(other.task))
            kind = scored.results.configs.get(other.task, {}).get("output_type")
            # A text's likelihood is logged where a reply would be, and as a string.
            no_reply = dict.fromkeys(["reply", "answer"] if kind == "loglikelihood_rolling" else [])
            yield [shared | row | no_reply for row in _other_answers(other, scored.logs[other.task])]


def _our_question(sample: Sample) -> TidyRow:
    doc = sample.doc
    described = {name: doc.get(name) for name in ("question", "relation", "subject", "label")}
    return described | {"question_id": doc["id"], "expected": doc["answers"][0]}


def _other_answers(other: _OtherTask, log: Log) -> Iterator[TidyRow]:
    metrics = [one.metric[0] for one in other.means]
    for (content, copy), sample in documents_of(log):
        if sample.filter == other.filter:
            question = sample.doc.get("question")
            yield {
                "question_id": content if copy == 1 else f"{content}-{copy}",
                "question": question if isinstance(question, str) else to_json(sample.doc),
                "expected": None if sample.target is None else str(sample.target),
                **_judged(sample, metrics[0] if metrics else None, metrics),
            }


def _judged(sample: Sample, deciding: str | None, metrics: Iterable[str]) -> TidyRow:
    values = {metric: sample.value(metric) for metric in metrics}
    values = {metric: value for metric, value in values.items() if value is not None and not math.isnan(value)}
    said = {"filter": sample.filter, "reply": sample.reply, "answer": sample.answer}
    return said | {"metric": deciding, "score": values.get(deciding or "")} | {_column(m): v for m, v in values.items()}


def _scores(cell: Cell) -> Iterator[TidyRow]:
    for scoring, answers in cell.answers.items():
        metric = cell.metric(Condition.of(scoring))
        means = {name: Scores({None: cell.row(scoring, name)}, cell.subjects) for name in answers.metrics}
        yield {
            **_model_and_task(cell, scoring, scoring.task, answers.version),
            "filter": "none",
            "metric": metric,
            "n": 0,
            **(_estimate(means[metric].level()) if metric in means else {}),
            **{_column(name): scores.mean() for name, scores in means.items()},
        }
    for other in _other_tasks(cell):
        scoring, first = other.scoring, other.deciding
        scores = first.of_scoring(scoring)
        yield {
            **_model_and_task(cell, scoring, other.task, cell.others[scoring].results.version(other.task)),
            "filter": other.filter,
            "metric": first.metric[0],
            "n": first.documents[scoring],
            **(_estimate(first.level(scores)) if scores else {"score": first.figures.get(scoring)}),
            **{_column(one.metric[0]): one.figures.get(scoring) for one in other.measurements},
        }


def _estimate(level: Estimate) -> TidyRow:
    return {"n": level.n, "score": level.value, "ci_low": level.low, "ci_high": level.high}
