"""A report as data, and as the JSON document of `report.json` and `--json`. Released keys and values never change."""

from dataclasses import dataclass, field
from pathlib import Path

from factgap.analysis.blocks import Table
from factgap.analysis.cell import Cell
from factgap.analysis.gaps import Gap, Unpaired
from factgap.analysis.verdicts import Claim, Statement, what_it_would_take
from factgap_core.storage import Record


class TaskVersion(Record):
    model: str
    data: str
    task: str
    version: str | None
    """Null if lm-eval's results file does not give it."""
    arms: tuple[str, ...]
    """Those that it scored, at one checkpoint or seed at least."""


@dataclass(frozen=True)
class Report:
    summary: list[str]
    """The answer in plain words, for each model and data set."""
    gaps: list[Gap]
    claims: list[Claim]
    cautions: list[str]
    """What bears on every figure."""
    doubts: list[str]
    """Those, and what bears on any one table."""
    holes: list[str]
    tables: list[Table]
    """The gaps by prompt and checkpoint, and the scores on other tasks, as the terminal shows them."""
    page: Path
    versions: list[TaskVersion] = field(default_factory=list)
    unpaired: list[Unpaired] = field(default_factory=list)


def task_versions(cell: Cell) -> list[TaskVersion]:
    return [
        TaskVersion(
            model=cell.design.model,
            data=cell.design.data,
            task=task,
            version=version,
            arms=tuple(dict.fromkeys(scoring.arm for scoring in scorings)),
        )
        for task, by_version in cell.scored_by.items()
        for version, scorings in by_version.items()
    ]


def report_json(report: Report) -> dict[str, object]:
    return {
        "summary": report.summary,
        "warnings": _warnings(report),
        "holes": report.holes,
        "verdicts": [claim_json(claim) for claim in report.claims],
        "gaps": report.gaps,
        "unpaired": report.unpaired,
        "versions": report.versions,
    }


def claim_json(claim: Claim) -> dict[str, object]:
    statements = [
        {
            "statement": one.text,
            "verdict": one.verdict,
            "balanced_verdict": one.balanced_verdict,
            "reason": one.reason,
            "would_take": what_it_would_take(one),
            "evidence": _evidence(one),
        }
        for one in claim.statements
    ]
    return {"claim": claim.name, "verdict": claim.verdict, "label": claim.label, "statements": statements}


def _evidence(statement: Statement) -> list[dict[str, object]]:
    return [
        {
            "study": piece.cell,
            "where": piece.where,
            "n": piece.estimate.n,
            "value": piece.estimate.value,
            "ci_low": piece.estimate.low,
            "ci_high": piece.estimate.high,
            "balanced_value": piece.balanced and piece.balanced.value,
            "balanced_ci_low": piece.balanced and piece.balanced.low,
            "balanced_ci_high": piece.balanced and piece.balanced.high,
            "verdict": outcome,
            "left_out": piece.obstacle,
            "reading": reading,
            "seeds": piece.seeds,
        }
        for piece, outcome, reading in zip(statement.evidence, statement.outcomes, statement.readings, strict=True)
    ]


def _warnings(report: Report) -> list[str]:
    marks = (
        f"{table.title}, {row[0]}, {row[1]}: {mark}."
        for table in report.tables
        for row, mark in zip(table.rows, table.marks, strict=True)
        if mark
    )
    return list(dict.fromkeys([*report.doubts, *marks]))
