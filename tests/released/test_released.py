"""Each folder here is what a user of one release has: a study, its workspace, an audit, a program. Never edit one.

The workspaces have no weights and no pages, their paths are relative, and their logs do not describe the machine.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import factgap
from factgap.audit.summary import labels_by
from factgap_core.workspace import Workspace
from tests.lm_eval_tasks.harness import Scripted, evaluated, prompts
from tests.released.interface import interface

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/script.py"))

BASE = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return request.param


def test_every_name_is_still_there(release):
    assert set((release / "interface.txt").read_text().splitlines()) <= set(interface())


def test_the_program_runs_and_its_study_needs_no_work(release, tiny_llama, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", tiny_llama])
    monkeypatch.setattr("factgap.stages.Ledger.running", lambda _, stage: pytest.fail(f"{stage.name} ran again"))
    runpy.run_path("script.py")
    then, now = (json.loads((folder / "workspace/report.json").read_bytes())["gaps"] for folder in (release, Path()))
    assert len(then) == len(now)
    for old, new in zip(then, now, strict=True):
        assert {key: new[key] for key in old} == pytest.approx(old)


def test_the_workspace_gives_the_tasks_the_same_prompts(release):
    results = evaluated(Scripted(), ["custom_id_fewshot"], {"workspace": "workspace"})
    (log,) = Path("workspace/scores/known").rglob("samples_custom_id_fewshot*")
    asked = [json.loads(line)["arguments"]["gen_args_0"]["arg_0"] for line in log.read_bytes().splitlines()]
    assert prompts(results, "custom_id_fewshot") == asked
    assert len(Workspace.open(Path("workspace")).findings()) == 48


def test_the_audit_still_serves_its_study(release, command):
    labels = labels_by(BASE, Path("audit/labels.jsonl"))
    assert [finding.label for finding in labels.values()] == [*["known"] * 4, "unknown"]
    status, output = command("run", "audit/cost.yaml", "--dry-run")
    assert (status, "as_is" in output) == (0, True)


def test_a_stored_teaching_file_and_check_are_made_again_without_a_model(release, monkeypatch):
    if not Path("taught").exists():
        pytest.skip("this release had neither command")
    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", lambda *_, **__: pytest.fail("it loaded one"))
    shared = {"holdout": "holdout.jsonl", "overrides": {"probe": {"sets": 1}, "precision": "float32"}}
    factgap.teach(BASE, "towns.jsonl", "taught", **shared)
    assert Path("taught/teach.jsonl").read_bytes() == (release / "taught/teach.jsonl").read_bytes()

    tuned = f"{BASE}-Instruct"
    factgap.check(tuned, "towns.jsonl", "checked", base=BASE, labels="taught", general="common", sample=4, **shared)
    then, now = (json.loads((folder / "checked/check.json").read_bytes())["measures"] for folder in (release, Path()))
    assert [(row["name"], row["n"], row["base"], row["tuned"]) for row in now] == [
        (row["name"], row["n"], row["base"], row["tuned"]) for row in then
    ]
