"""Writes the tables of results.md from the reports kept in studies/small/results: `python docs/results.py`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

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
    says: str
    study: str
    statement: int
    where: str
    measure: str
    paper: float | None


NARROWING = gap("eq_id") - gap("eq_id_fewshot", "known")
SOURCE = (sum(paper("eq_id_fewshot", "known")) - sum(paper("eq_id_fewshot", "unknown"))) / 2
WIDENING = gap("eq_id") - gap("eq_id", None, "early_stop")
# fmt: off
ROWS = [
    Headline("Observation 1", "The gap widens with training, and is smaller in instruct models.",
             "eq_instruct", 0, "eq_id", "growth after the early stop", WIDENING),
    Headline("Observation 2", "It persists on other relations, and vanishes far away.",
             "eq", 0, "eq_ood, convergence", "gap on other relations", gap("eq_ood")),
    Headline("Observation 3", "Prompts narrow it, above all a chain of thought.",
             "eq", 0, "eq_id_fewshot, convergence", "narrowing by few-shot", NARROWING),
    Headline("Observation 4", "The examples' source, reasoning and the question's wording all matter.",
             "eq", 0, "eq_id_fewshot, convergence", "gain from Known examples", SOURCE),
    Headline("Observation 5", "Perturbed facts leave a gap, which a chain of thought narrows.",
             "perturbed", 0, "convergence", "clean minus perturbed", toy_gap("")),
    Headline("Section 6.1", "With a prompt, 5% of the data does as well as all.",
             "popqa_amount", 0, "popqa_id_fewshot, convergence", "all minus 5%, few-shot", None),
    Headline("Section 6.2", "Few-shot tests hide real differences between data selections.",
             "eq", 0, "known − unknown, convergence", "what few-shot hides", NARROWING),
]
# fmt: on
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


def link(study: str) -> str:
    return f"[`{study}`](../studies/small/results/{study}.json)"


def claims() -> str:
    rows = []
    for row in ROWS:
        judged = [statement for _, statement in statements(row)]
        ours = [interval(e["value"], e) for e in judged[row.statement]["evidence"] if e["where"].endswith(row.where)]
        theirs = "“comparable”" if row.paper is None else points(row.paper)
        verdict = label_of([statement["verdict"] for statement in judged])
        figure = f"{row.measure}: {ours[0] if ours else 'not measured'}"
        rows.append([f"**{row.claim}.** {row.says}", f"*{verdict}*", figure, theirs, link(row.study)])
    return table(["claim", "our verdict", "our figure", "the paper's", "report"], [*rows, the_guard()])


def the_guard() -> list[str]:
    of_arms = {
        (row["arm_a"], row["arm_b"]): row for row in REPORTS["eq_guard"]["gaps"] if row["metric"] == "exact_match"
    }
    gain = of_arms["guarded", "unknown"]
    figure = f"narrowing: {interval(gain['gap'], gain)}{balanced(gain)}"
    verdict = "*narrows it*" if gain["ci_low"] > 0 else "*inconclusive*"
    verdict += ", and does not close it" * (of_arms["known", "guarded"]["ci_low"] > 0)
    return ["**The guard.** Can the gap be avoided?", verdict, figure, "not tried", link("eq_guard")]


def unsettled() -> str:
    others = [(row.claim, one) for row in ROWS for _, one in statements(row)[1:] if one["verdict"] != "supported"]
    return "\n".join(f"- {claim}, *{one['verdict']}*: {one['statement']}" for claim, one in others)


def gaps() -> str:
    """Zero-shot, on each study's own questions."""
    rows = []
    for study, report in REPORTS.items():
        seeds = {row["seed"] for row in report["gaps"]} - {None}
        for row in report["gaps"]:
            overall = row["seed"] is None or len(seeds) == 1
            is_main = row["task"].endswith(("_id", "_clean")) and row["metric"] == Condition(row["task"]).metric
            is_above = (row["arm_a"], row["arm_b"]) == ("guarded", "unknown")
            if overall and is_main and row["checkpoint"] == "convergence" and not is_above:
                model, size = row["model"].rpartition("SmolLM2-")[2], f"{len(seeds)}×{row['n']:,}"
                arms = ", ".join(f"{row[f'arm_{side}']} {points(row[side])}" for side in "ab")
                rows.append([f"`{study}`", model, size, arms, interval(row["gap"], row) + balanced(row)])
    return table(["study", "model", "seeds×questions", "arms", "gap"], rows)


def balanced(row: dict) -> str:
    if row.get("balanced_gap") is None:
        return ""
    return f"; balanced {interval(row['balanced_gap'], {end: row[f'balanced_{end}'] for end in ('ci_low', 'ci_high')})}"


def not_run() -> str:
    missing = [f"`{file.stem}`" for file in sorted(STUDIES.glob("*.yaml")) if file.stem not in REPORTS]
    return f"These files have no kept report: {', '.join(missing)}." if missing else "Every file has a kept report."


def page() -> str:
    makers = {make.__name__: make for make in (claims, unsettled, gaps, not_run)}
    pattern = re.compile(r"(<!-- (\w+): .*? -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda part: f"{part[1]}\n{makers[part[2]]()}\n\n{part[3]}", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
