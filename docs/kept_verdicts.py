"""Today's verdicts on a `report.json` of release 0.1 whose answers are gone, for results.py.

Such a report holds each test's estimate and interval, each arm's share of unparsed replies, and its own warnings of
wording. They go through the same `obstacles.py` and `verdicts.py` as a live study's. Two things are not stored.
A test's standard error is taken back from its interval, with n − 1 degrees of freedom. And whether a *change* of a gap
is mostly wording needs the answers, so only the gaps themselves are checked for that.
"""

from dataclasses import replace
from typing import Any

from scipy import stats

from factgap.analysis.claims import NO_GAIN, judge
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.obstacles import WORDING, Basis, find_obstacle, narrows_by_reversing, widens_by_reversing
from factgap.analysis.report.document import claim_json
from factgap.analysis.verdicts import Evidence
from factgap_core.intervals import Difference, Estimate
from factgap_core.workspace import Design

Json = dict[str, Any]

FIRST_VERSION = "1.0"
"""Release 0.1 had no other, of any task."""
MARGIN = Design.model_fields["margin"].default
"""No study in studies/small sets its own."""

RESTS_ON = {
    ("Section 4.1", 0): ["{pool}"],
    ("Observation 1", 0): ["{pool}"],
    ("Observation 1", 1): ["{pool}"],
    ("Observation 2", 0): ["{task}"],
    ("Observation 2", 1): ["{pool}", "{task}"],
    ("Observation 3", 0): ["{pool}", "{task}"],
    ("Observation 3", 1): ["{pool}", "{task}"],
    ("Observation 3", 2): ["{pool}", "{pool}_fewshot", "{task}"],
    ("Observation 4", 0): ["{task}"],
    ("Observation 4", 1): ["{pool}_fewshot", "{task}"],
    ("Observation 4", 2): ["{pool}", "{task}"],
    ("Observation 4", 3): ["{task}"],
    ("Observation 5", 0): ["eq_clean", "eq_perturbed"],
    ("Observation 5", 1): ["eq_clean", "eq_perturbed", "eq_clean_cot", "eq_perturbed_cot"],
    ("Section 6.1", 0): ["{pool}", "{task}"],
    ("Section 6.2", 0): ["{pool}", "{pool}_fewshot"],
}
"""The tasks behind each statement's tests. `task` is the one in a test's `where`, and `pool` the test pool's."""
WIDENING, BOTH_SOURCES = ("Observation 1", 0), ("Observation 4", 0)
NARROWING = {("Observation 1", 1), *(("Observation 3", place) for place in range(3)), ("Section 6.2", 0)}
"""Those whose last two gaps are compared in size. Observation 5's two are diagonals, which no row of `gaps` holds."""


def judged_today(report: Json, name: str) -> Json:
    """One claim, as `report.json` has it now."""
    stored = next(claim for claim in report["verdicts"] if claim["claim"] == name)
    if "versions" in report:  # a later release's, which has today's verdicts
        return stored
    claim = next(claim for claim in judge([]) if claim.name == name)
    statements = []
    for place, (statement, old) in enumerate(zip(claim.statements, stored["statements"], strict=True)):
        remark = NO_GAIN if NO_GAIN in old["reason"] else ""
        tests = [_evidence(report, (name, place), test, remark) for test in old["evidence"]]
        statements.append(replace(statement, evidence=tests))
    return claim_json(replace(claim, statements=statements))


def _evidence(report: Json, statement: tuple[str, int], test: Json, remark: str) -> Evidence:
    rows = _rows_behind(report, statement, test)
    seeds = {row["seed"] for row in rows} - {None}
    rows = [row for row in rows if row["seed"] is None or len(seeds) == 1]
    bases = [
        Basis(row["task"], frozenset([FIRST_VERSION]), row[side])
        for row in rows
        if row["metric"] == "unparsed"
        for side in "ab"
    ]
    deciding = [row for row in rows if row["metric"] == Condition(row["task"]).metric]
    obstacle = find_obstacle(bases, any(_is_marked_as_wording(report, row) for row in deciding), test["left_out"])
    gaps = [Estimate(row["gap"], row["ci_low"], row["ci_high"], row["n"]) for row in deciding]
    reverses = statement in NARROWING and narrows_by_reversing(*gaps[-2:])
    reverses |= statement == WIDENING and widens_by_reversing(*gaps)
    freedom = test["n"] - 1
    error = (test["ci_high"] - test["value"]) / stats.t.ppf(0.975, freedom)
    estimate = Difference(test["value"], test["ci_low"], test["ci_high"], test["n"], error, freedom)
    return Evidence(test["study"], test["where"], estimate, MARGIN, len(seeds), obstacle, remark, reverses)


def _rows_behind(report: Json, statement: tuple[str, int], test: Json) -> list[Json]:
    """The rows of `gaps` for the scorings behind a test, in the order of `RESTS_ON`."""
    if len({(row["arm_a"], row["arm_b"]) for row in report["gaps"]}) > 1:
        raise ValueError(f"{test['study']} compares several pairs, and its report does not say which a test is of.")
    parts = test["where"].split(", ")
    model, _, data = test["study"].rpartition(" on ")
    models = [model, *(part.removeprefix("against ") for part in parts if part.startswith("against "))]
    checkpoints = [key for key, words in CHECKPOINT_NAMES.items() if words in parts] or list(CHECKPOINT_NAMES)
    sources = (None, "known", "unknown") if statement == BOTH_SOURCES else (None, "known")
    scored = {row["task"] for row in report["gaps"]}
    named = {
        "task": next((part for part in parts if part in scored), ""),
        "pool": next((task for task in scored if task.endswith("_id")), ""),
    }
    return [
        row
        for task in RESTS_ON[statement]
        for model in models
        for checkpoint in checkpoints
        for row in report["gaps"]
        if (row["model"], row["data"], row["task"], row["checkpoint"])
        == (model, data, task.format(**named), checkpoint)
        and row["demo_source"] in sources
    ]


def _is_marked_as_wording(report: Json, row: Json) -> bool:
    condition = Condition(row["task"], row["demo_source"])
    place = f" questions, {condition.prompt}, {CHECKPOINT_NAMES[row['checkpoint']]}: "
    return any(
        warning.startswith(f"{row['model']} on {row['data']}: ")
        and all(part in warning for part in (f" on {condition.test_set}, ", place, WORDING))
        for warning in report["warnings"]
    )
