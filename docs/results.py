"""Writes the tables of results.md from the reports kept in studies/small/results: `python docs/results.py`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from docs.teaching_results import on_test, on_validation
from factgap.analysis.conditions import Condition
from factgap.analysis.report.paper_tables import published
from factgap.analysis.verdicts import label_of

PAGE = Path(__file__).with_name("results.md")
STUDIES = Path(__file__).parents[1] / "studies" / "small"
REPORTS = {file.stem: json.loads(file.read_bytes()) for file in sorted(STUDIES.glob("results/*.json"))}


def paper(task: str, source: str | None = None, checkpoint: str = "convergence") -> list[float]:
    """Llama-3.1-8B's Known and Unknown arms on EntityQuestions."""
    return [published("llama-3.1-8b", "eq", Condition(task, source), arm, checkpoint) for arm in ("known", "unknown")]


def gap(*condition: str | None) -> float:
    known, unknown = paper(*condition)
    return known - unknown


def toy_gap(prompt: str) -> float:
    clean, perturbed = (
        published("llama-3.3-70b-instruct", "eq", Condition(f"eq_{arm}{prompt}"), arm, "convergence")
        for arm in ("clean", "perturbed")
    )
    return clean - perturbed


class Headline(NamedTuple):
    """A claim, and the one measurement that stands for it in the first table."""

    claim: str
    study: str
    statement: int
    where: str
    measure: str
    paper: float | None


NARROWING = gap("eq_id") - gap("eq_id_fewshot", "known")
SOURCE = (sum(paper("eq_id_fewshot", "known")) - sum(paper("eq_id_fewshot", "unknown"))) / 2
WIDENING = gap("eq_id") - gap("eq_id", None, "early_stop")
ROWS = [
    Headline("Observation 1", "eq_instruct", 0, "eq_id", "the gap's growth after the early stop", WIDENING),
    Headline("Observation 2", "eq", 0, "eq_ood, convergence", "the gap on other relations", gap("eq_ood")),
    Headline("Observation 3", "eq", 0, "eq_id_fewshot, convergence", "how far few-shot narrows the gap", NARROWING),
    Headline(
        "Observation 4", "eq", 0, "eq_id_fewshot, convergence", "the gain from Known over Unknown examples", SOURCE
    ),
    Headline("Observation 5", "perturbed", 0, "convergence", "the gap between clean and perturbed facts", toy_gap("")),
    Headline(
        "Section 6.1", "popqa_amount", 0, "popqa_id_fewshot, convergence", "all the data minus 5%, few-shot", None
    ),
    Headline(
        "Section 6.2", "eq", 0, "known − unknown, convergence", "what few-shot hides of a real difference", NARROWING
    ),
]
ELSEWHERE = {("Observation 4", 2): "eq_rephrased"}
"""Statements that another study than their claim's is there to test."""


def statements(row: Headline) -> list[tuple[str, dict]]:
    """Each statement of the claim as its own study judged it. One whose study has no report is not tested."""

    def of(study: str) -> list[dict]:
        return next(claim for claim in REPORTS[study]["verdicts"] if claim["claim"] == row.claim)["statements"]

    found = []
    for place, wording in enumerate(of(next(iter(REPORTS)))):
        study = ELSEWHERE.get((row.claim, place), row.study)
        missing = wording | {
            "verdict": "not tested",
            "reason": "its study has not been run.",
            "would_take": "",
            "evidence": [],
        }
        found.append((study, of(study)[place] if study in REPORTS else missing))
    return found


def points(value: float) -> str:
    return f"{100 * value:.1f}".replace("-", "−")


def interval(value: float, row: dict) -> str:
    return f"{points(value)} [{points(row['ci_low'])}, {points(row['ci_high'])}]"


def table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def claims() -> str:
    rows = []
    for row in ROWS:
        judged = [statement for _, statement in statements(row)]
        ours = [interval(e["value"], e) for e in judged[row.statement]["evidence"] if e["where"].endswith(row.where)]
        theirs = "no figure: “comparable”" if row.paper is None else points(row.paper)
        verdict = label_of([statement["verdict"] for statement in judged])
        rows.append([row.claim, row.measure, theirs, ours[0] if ours else "not measured", f"*{verdict}*"])
    return table(["claim", "one measure of it", "the paper", "ours", "verdict on the whole claim"], rows)


def verdict_of(statement: dict) -> str:
    return f"*{statement['verdict']}*: {statement['reason']} {statement.get('would_take', '')}".strip()


def details() -> str:
    rows = [
        [row.claim, one["statement"], f"`{study}`", verdict_of(one)]
        for row in ROWS
        for study, one in statements(row)
        if study in REPORTS
    ]
    return table(["claim", "statement", "study", "verdict"], rows)


def gaps() -> str:
    rows = {}  # a gap that several studies share stands once
    for study, report in REPORTS.items():
        seeds = {row["seed"] for row in report["gaps"]} - {None}
        for row in report["gaps"]:
            overall = row["seed"] is None or len(seeds) == 1
            if overall and row["metric"] == Condition(row["task"]).metric and row["checkpoint"] == "convergence":
                shown = ", Unknown examples" * (row["demo_source"] == "unknown")
                cells = [row["model"].rpartition("SmolLM2-")[2], f"`{row['task']}`{shown}", str(len(seeds))]
                cells += [f"{row['n']:,}", *(f"{row[f'arm_{side}']} {points(row[side])}" for side in "ab")]
                rows.setdefault((*cells, interval(row["gap"], row)), f"`{study}`")
    heads = ["study", "model", "task", "seeds", "questions", "first arm", "second arm", "gap"]
    return table(heads, [[study, *cells] for cells, study in rows.items()])


def not_run() -> str:
    missing = [f"`{file.stem}`" for file in sorted(STUDIES.glob("*.yaml")) if file.stem not in REPORTS]
    return f"These files have no kept report: {', '.join(missing)}." if missing else "Every file has a kept report."


def page() -> str:
    makers = {make.__name__: make for make in (claims, details, gaps, not_run, on_test, on_validation)}
    pattern = re.compile(r"(<!-- (\w+): .*? -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda part: f"{part[1]}\n{makers[part[2]]()}\n\n{part[3]}", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
