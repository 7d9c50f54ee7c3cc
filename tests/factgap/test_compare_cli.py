import json
from itertools import product

import pytest

from factgap.cli.compare import compare
from tests.analysis.commands import invoke
from tests.analysis.workspaces import write_log


def test_the_json_and_the_table_hold_the_same_comparison(tmp_path):
    for name, right in (("a", 15), ("b", 5)):
        write_log(tmp_path / name, "[red]t", [{"doc": {"i": i}, "metrics": {"acc": i < right}} for i in range(20)])
    (row,) = json.loads(invoke(compare, tmp_path / "a", tmp_path / "b", "--json").stdout)
    assert list(row) == ["task", "metric", "n", "a", "b", "difference", "ci_low", "ci_high", "warnings"]
    assert list(row.values())[2:8] == pytest.approx([20, 0.75, 0.25, 0.5, 0.2599, 0.7401], abs=1e-4)
    table = " ".join(invoke(compare, tmp_path / "a", tmp_path / "b").stdout.split())
    assert "[red]t acc 20 0.7500 0.2500 0.5000* [0.2599, 0.7401]" in table


def test_every_form_of_the_comparison_says_that_the_prompts_differ(tmp_path, caplog):
    for name, task in product("ab", ("eq_id", "eq_id_fewshot")):
        prompt = {"arguments": {"gen_args_0": {"arg_0": name if task == "eq_id_fewshot" else "the same"}}}
        rows = [{"doc": {"i": i}, "metrics": {"exact_match": i % 2}, "logged": prompt} for i in range(4)]
        write_log(tmp_path / name / task, task, rows)
    folders = tmp_path / "a", tmp_path / "b"
    plain, prompted = json.loads(invoke(compare, *folders, "--json").stdout)
    assert plain["warnings"] == []
    assert "different prompts for 4 of 4 questions" in prompted["warnings"][0]
    assert caplog.messages == prompted["warnings"]
    lines = invoke(compare, *folders).stdout.splitlines()
    assert [line.split()[0] for line in lines if "(1)" in line] == ["eq_id_fewshot", "(1)"]
    assert "(1) prompts differ" in lines
    assert "(1) eq_id_fewshot: prompts differ" in invoke(compare, *folders, "--audit").stdout


def test_the_audit_ranks_runs_and_finds_the_difference_that_few_shot_hides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, zero_shot, few_shot in (("good", 150, 160), ("poor", 90, 161), ("bad", 30, 40)):
        for task, right in (("eq_id", zero_shot), ("eq_id_fewshot", few_shot)):
            write_log(
                tmp_path / name, task, [{"doc": {"i": i}, "metrics": {"exact_match": i < right}} for i in range(200)]
            )
    tables = " ".join(invoke(compare, "bad", "poor", "good", "--audit").stdout.split())
    assert "good 75.0 (1) 80.0 (2) poor 45.0 (2) 80.5 (1) bad 15.0 (3) 20.0 (3)" in tables
    assert "good − poor hidden 30.0" in tables
    assert "good − bad kept 60.0" in tables
