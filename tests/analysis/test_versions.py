"""Which task versions are outdated, and that the manual's verdicts rest on none of them."""

import json
from pathlib import Path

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
        scored = report.get("versions") or [{"task": row["task"], "version": "1.0"} for row in report["gaps"]]
        assert not any(flaw(one["task"], one["version"]) for one in scored), study
