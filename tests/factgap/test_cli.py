import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

import factgap
from factgap.analysis.blocks import points
from tests.analysis.browser import check_page


def test_the_demo_runs_from_end_to_end_on_a_real_model(tmp_path):
    """Shrunk, and from a folder that has packages with the names of ours."""
    for name in ("training", "analysis"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    changes = ["sizes={arm: 12, validation: 4, test: 16}", "training={epochs: 3, batch_size: 6}", "probe.sets=1"]
    changes += ["demonstrations.sets=1", "decoding.cot_tokens=16", "evaluation.checkpoints=[convergence]"]
    demo = [Path(sys.executable).with_name("factgap"), "demo", *(f"--set={change}" for change in changes)]
    done = subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    gaps = json.loads((tmp_path / "runs/demo/report.json").read_text())["gaps"]
    rows = {row["task"]: row for row in gaps if row["metric"] == "exact_match"}
    assert rows.keys() == {"custom_id", "custom_id_fewshot", "custom_id_cot"}
    assert all(row["n"] == 16 and row["ci_low"] <= row["gap"] <= row["ci_high"] for row in rows.values())
    assert rows["custom_id_fewshot"]["a"] > 0
    assert "zero-shot" in done.stdout
    assert "Probing" in done.stderr
    _, told, later = done.stderr.partition(f"That is a gap of {points(rows['custom_id']['gap'])} points")
    assert told and "Scoring" in later
    check_page(tmp_path / "runs/demo/report.html")


def test_help_imports_no_heavy_library():
    script = "import sys, factgap.cli; print(*sorted({'torch', 'numpy', 'pydantic', 'lm_eval'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.slow
def test_a_finished_study_is_rerun_without_torch(town_workspace, tmp_path):
    script = "import sys, shutil, factgap; factgap.run(shutil.copytree(*sys.argv[1:]) + '/study.json'); "
    script += "print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, town_workspace.root, tmp_path / "copy"]).strip()
        == b"False"
    )


@pytest.mark.slow
def test_a_users_own_modules_break_nothing_and_stay_theirs(town_model, towns, tmp_path):
    (tmp_path / "training.py").write_text("WHOSE = 'mine'")
    (tmp_path / "splitting.py").write_text("raise SystemExit('the wrong module was imported')")
    (tmp_path / "analysis").mkdir()
    (tmp_path / "analysis" / "__init__.py").write_text("WHOSE = 'mine too'")
    (tmp_path / "job.py").write_text(
        "import sys, training, factgap\n"
        "factgap.split(data=sys.argv[1], model=sys.argv[2], out='out')\n"
        "factgap.run, factgap.compare\n"
        "import analysis\n"
        "print(training.WHOSE, analysis.WHOSE, sep=', ')\n"
    )
    printed = subprocess.check_output([sys.executable, "job.py", towns, town_model], cwd=tmp_path, text=True)
    assert printed.splitlines()[-1] == "mine, mine too"
    assert (tmp_path / "out" / "summary.json").exists()


def test_data_show(command, towns):
    status, output = command("data", "show", towns)
    rows = list(map(json.loads, output.splitlines()))
    assert (status, len(rows)) == (0, 200)
    assert rows[0] == {
        "id": factgap.load_facts(towns)[0].id,
        "question": "Where is bak?",
        "answers": ["Kenya"],
        "relation": None,
    }


def test_split_hands_back_every_row_of_a_file(command, town_model, towns, tmp_path):
    settings = ("--set", "probe={sets: 2, shots: 1}", "--model", town_model, "--out", tmp_path)
    status, output = command("split", "--data", towns, "--full", *settings)
    labels = list(map(json.loads, (tmp_path / "labels.jsonl").open()))
    header, *rows = towns.read_text().splitlines()
    assert (status, len(labels)) == (0, 200)
    assert "highly_known" in output
    for side in ("known", "unknown"):
        expected = [row for row, finding in zip(rows, labels, strict=True) if finding["label"] == side]
        assert len(expected) > 80
        assert (tmp_path / f"{side}.csv").read_text().splitlines() == [header, *expected]
    assert "would overwrite" in command("split", "--data", tmp_path / "known.csv", *settings)[0]


def test_split_needs_five_rows(town_model, towns, tmp_path):
    lines = towns.read_text().splitlines(keepends=True)
    (tmp_path / "five.csv").write_text("".join(lines[:6]))
    (tmp_path / "four.csv").write_text("".join(lines[:5]))
    assert len(factgap.split(town_model, tmp_path / "five.csv", tmp_path / "out")) == 5
    with pytest.raises(factgap.FactgapError, match="5 rows or more"):
        factgap.split(town_model, tmp_path / "four.csv", tmp_path / "out")


def test_a_dry_run_tells_done_from_to_do(command, town_workspace):
    assert "To do: 0 of 9 stages" in command("run", town_workspace.study_file, "--dry-run")[1]
    assert (
        "To do: 6 of 9 stages"
        in command("run", town_workspace.study_file, "--dry-run", "--set", "training.epochs=1")[1]
    )


def test_a_dry_run_of_one_cell_lists_that_cell_alone(command, town_model, towns, tmp_path):
    (study := tmp_path / "grid.yaml").write_text(json.dumps({"model": town_model, "data": ["cities", str(towns)]}))
    status, output = command("run", study, "--dry-run", "--cell", 1)
    assert (status, "Cell 0" in output, "Cell 1" in output) == (0, False, True)
    assert "Its cells are 0 to 1" in command("run", study, "--dry-run", "--cell", 2)[0]


def test_tasks(command):
    assert "eq_unknown_cot " in command("tasks")[1]
    assert (Path(command("tasks", "--path")[1].strip()) / "eq" / "eq_id.yaml").is_file()


def test_errors_are_messages(command, town_workspace, tmp_path, monkeypatch):
    assert command("run", tmp_path / "absent.yaml") == (
        f"Error: There is no file {tmp_path}/absent.yaml.\nCheck the path. `factgap studies` lists the shipped ones.",
        "",
    )
    assert "not a factgap workspace" in command("eval", tmp_path)[0]
    with town_workspace.locked():
        assert "Another factgap is working" in command("run", town_workspace.study_file)[0]

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert "The disk is full" in command("run", town_workspace.study_file)[0]
