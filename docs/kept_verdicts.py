"""Today's verdict on Section 6.1 from a `report.json` of release 0.1 whose answers are gone, for results.py.

Such a report holds each test's estimate and interval, and each arm's share of unparsed replies. They go through the
same `obstacles.py` and `verdicts.py` as a live study's. A test's standard error is not stored, so it is taken back from
the interval, with n − 1 degrees of freedom.
"""

from dataclasses import replace
from typing import Any

from scipy import stats

from factgap.analysis.claims import NO_GAIN, judge
from factgap.analysis.obstacles import WORDING, Basis, find_obstacle
from factgap.analysis.report.document import claim_json
from factgap.analysis.verdicts import Evidence
from factgap_core.intervals import Difference
from factgap_core.workspace import Design

Json = dict[str, Any]

FIRST_VERSION = "1.0"
"""Release 0.1 had no other, of any task."""
MARGIN = Design.model_fields["margin"].default
"""No study in studies/small sets its own."""


def judged_today(report: Json, name: str) -> Json:
    """One claim, as `report.json` has it now."""
    stored = next(claim for claim in report["verdicts"] if claim["claim"] == name)
    if "versions" in report:  # a later release's, which has today's verdicts
        return stored
    if name != "Section 6.1":
        raise ValueError(f"{name} cannot be judged from a report of release 0.1. Run its study again.")
    claim = next(claim for claim in judge([]) if claim.name == name)
    (statement,), (old,) = claim.statements, stored["statements"]
    tests = [_evidence(report, test, NO_GAIN if NO_GAIN in old["reason"] else "") for test in old["evidence"]]
    return claim_json(replace(claim, statements=[replace(statement, evidence=tests)]))


def _evidence(report: Json, test: Json, remark: str) -> Evidence:
    """A fault in any scoring of the study counts against each of its tests."""
    bases = [
        Basis(row["task"], frozenset([FIRST_VERSION]), row[side])
        for row in report["gaps"]
        if row["metric"] == "unparsed"
        for side in "ab"
    ]
    obstacle = find_obstacle(bases, any(WORDING in warning for warning in report["warnings"]), test["left_out"])
    seeds = len({row["seed"] for row in report["gaps"]} - {None})
    freedom = test["n"] - 1
    error = (test["ci_high"] - test["value"]) / stats.t.ppf(0.975, freedom)
    estimate = Difference(test["value"], test["ci_low"], test["ci_high"], test["n"], error, freedom)
    return Evidence(test["study"], test["where"], estimate, MARGIN, seeds, obstacle, remark, False)
