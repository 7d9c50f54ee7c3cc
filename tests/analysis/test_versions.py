"""Which task versions are outdated, and today's verdicts on the reports that release 0.1 left."""

import json
from pathlib import Path

from docs.kept_verdicts import judged_today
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


def test_a_kept_test_keeps_its_figures_and_its_outcome_unless_a_new_rule_applies():
    changed = set()
    for study in ("eq", "eq_seeds", "perturbed", "popqa", "popqa_amount"):
        report = kept(study)
        for claim in report["verdicts"]:
            for old, new in zip(claim["statements"], judged_today(report, claim["claim"])["statements"], strict=True):
                for then, now in zip(old["evidence"], new["evidence"], strict=True):
                    assert all(then[key] == now[key] for key in ("n", "value", "ci_low", "ci_high"))
                    if then["verdict"] != now["verdict"]:
                        changed.add((study, now["where"].split(", ")[0].split()[0], now["reading"]))
    assert changed == {("eq", "eq_id_cot", "left out")}


def test_a_kept_warning_of_wording_and_a_kept_reversal_are_found():
    def few_shot(report):
        return [test["reading"] for test in judged_today(report, "Observation 3")["statements"][0]["evidence"]]

    report = kept("eq")
    assert few_shot(report) == ["in favour"] * 2
    (wording,) = (warning for warning in report["warnings"] if "mostly wording" in warning)
    report["warnings"].append(wording.replace("CoT", "few-shot"))
    for row in report["gaps"]:
        if (row["task"], row["checkpoint"]) == ("eq_id_fewshot", "convergence"):
            row |= {"gap": -0.05, "ci_low": -0.08, "ci_high": -0.02}
    assert few_shot(report) == ["left out", "with a reversed gap"]
