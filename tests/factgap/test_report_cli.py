import json
import shutil

import pytest

from factgap.cli.report import report
from factgap_core.errors import FactgapError
from tests.analysis.commands import invoke
from tests.analysis.workspaces import make_workspace


def test_results_go_to_standard_output_and_holes_to_standard_error(tmp_path):
    right = {"known": 15, "unknown": 5, "untuned": 2}
    make_workspace(tmp_path, lambda s: [i < right[s.arm] for i in range(20)], n=20, tasks=["custom_id"])
    shutil.rmtree(tmp_path / "scores/unknown/seed-0/early_stop")
    result = invoke(report, tmp_path)
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "zero-shot convergence 10.0 75.0 25.0 50.0* [26.0, 74.0] 50.0* [19.0, 71.9] (1)" in rows
    assert "zero-shot early stop 10.0 75.0 – – – (1)" in rows
    assert "unknown, seed 0, early stop lacks custom_id" in result.stderr
    assert json.loads(invoke(report, tmp_path, "--json").stdout) == json.loads((tmp_path / "report.json").read_text())


def test_a_folder_that_is_no_study_is_refused_and_left_alone(tmp_path):
    with pytest.raises(FactgapError, match="not a factgap workspace"):
        invoke(report, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["report.html", "report.json", "report-files", "report-files/gaps.csv"])
def test_a_users_file_with_one_of_the_reports_names_stops_it(tmp_path, name):
    make_workspace(tmp_path / "tiny/towns", n=5, tasks=["custom_id"], comparisons=[], arms={})
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FactgapError, match=f"{name} was not written by factgap"):
        invoke(report, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_grid_keeps_a_users_files_beside_its_own_and_drops_its_stale_ones(tmp_path):
    workspace = make_workspace(tmp_path / "tiny/towns", n=5, tasks=["custom_id"], comparisons=[], arms={})
    notes = tmp_path / "report-files/notes.md"
    notes.parent.mkdir()
    notes.write_text("mine")
    invoke(report, tmp_path)
    assert (notes.parent / "answers-custom_id.csv").exists()
    shutil.rmtree(workspace.root / "scores")
    invoke(report, tmp_path)
    assert not (notes.parent / "answers-custom_id.csv").exists()
    assert notes.read_text() == "mine"
