"""Which task versions are outdated, and that the manual's verdicts rest on none of them."""

import json
from pathlib import Path

from docs.kept_verdicts import FIRST_VERSION, judged_today
from factgap.analysis.versions import flaw
from lm_eval_tasks.catalogue import catalogue

ROOT = Path(__file__).parents[2]
RELEASED = set((ROOT / "tests/released/0.1/interface.txt").read_text().splitlines())


def kept(study):
    return json.loads((ROOT / f"studies/small/results/{study}.json").read_bytes())


def test_the_report_knows_the_flaw_of_just_those_versions_that_a_major_one_replaced():
    for task, spec in catalogue().items():
        assert flaw(task, str(spec.version)) is None, task
        if f"task {task}" in RELEASED:
            assert bool(flaw(task, "1.0")) == (spec.version >= 2), task


def test_no_kept_report_was_scored_by_an_outdated_version():
    studies = [file.stem for file in ROOT.glob("studies/small/results/*.json")]
    assert studies
    for study in studies:
        report = kept(study)
        scored = report.get("versions") or [{"task": row["task"], "version": FIRST_VERSION} for row in report["gaps"]]
        assert not any(flaw(one["task"], one["version"]) for one in scored), study


def test_a_kept_test_keeps_its_figures_and_a_kept_warning_of_wording_leaves_it_out():
    def tests_of(claim):
        return claim["statements"][0]["evidence"]

    report = kept("popqa_amount")
    stored = tests_of(next(claim for claim in report["verdicts"] if claim["claim"] == "Section 6.1"))
    today = tests_of(judged_today(report, "Section 6.1"))
    for then, now in zip(stored, today, strict=True):
        assert all(then[key] == now[key] for key in ("n", "value", "ci_low", "ci_high", "verdict"))
    assert "too uncertain" in {test["reading"] for test in today}
    report["warnings"].append("popqa_id_fewshot: mostly wording")
    assert {test["reading"] for test in tests_of(judged_today(report, "Section 6.1"))} == {"left out"}
