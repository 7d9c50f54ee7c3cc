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
from factgap.analysis.checks.records import Check
from factgap.audit.stored_labels import StoredLabels
from factgap.job import JobSettings, read_rows
from factgap.teaching.struck import struck_out
from factgap.tuning.summary import Trained
from factgap_core.added import added_in
from factgap_core.engines.interface import Reply
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.grader.local_judge import LocalJudge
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


@pytest.mark.slow
def test_the_program_runs_and_its_study_needs_no_work(release, tiny_llama, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", tiny_llama])
    monkeypatch.setattr("factgap.study.stages.Ledger.running", lambda _, stage: pytest.fail(f"{stage.name} ran again"))
    runpy.run_path("script.py")
    then, now = (json.loads((folder / "workspace/report.json").read_bytes())["gaps"] for folder in (release, Path()))
    assert len(then) == len(now)
    for old, new in zip(then, now, strict=True):
        estimates = old.keys() - {"ci_low", "ci_high"}  # those of so few questions depend on the method
        assert {key: new[key] for key in estimates} == pytest.approx({key: old[key] for key in estimates})
        assert -1 <= new["ci_low"] <= old["gap"] <= new["ci_high"] <= 1


def test_the_workspace_gives_the_tasks_the_same_prompts(release):
    results = evaluated(Scripted(), ["custom_id_fewshot"], {"workspace": "workspace"})
    (log,) = Path("workspace/scores/known").rglob("samples_custom_id_fewshot*")
    asked = [json.loads(line)["arguments"]["gen_args_0"]["arg_0"] for line in log.read_bytes().splitlines()]
    assert prompts(results, "custom_id_fewshot") == asked
    assert len(Workspace.open(Path("workspace")).findings()) == 48


def test_the_audit_still_serves_its_study(release, command):
    labels = StoredLabels(Path("audit/labels.jsonl")).findings_by(BASE)
    assert [finding.label for finding in labels.values()] == [*["known"] * 4, "unknown"]
    status, output = command("run", "audit/cost.yaml", "--dry-run")
    assert (status, "as_is" in output) == (0, True)


def test_stored_labels_are_taught_from_and_a_stored_check_is_made_again_without_a_model(release, monkeypatch):
    if not Path("taught").exists():
        pytest.skip("this release had neither command")
    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", lambda *_, **__: pytest.fail("it loaded one"))
    shared = {"holdout": "holdout.jsonl", "overrides": {"probe": {"sets": 1}, "precision": "float32"}}
    assert len(added_in([Path("taught")])) == len(Path("taught/added.jsonl").read_bytes().splitlines()) > 0

    def to_new_questions(engine, prompts, requests):
        """A stored reply that was cut off may be asked for with more room, to see whether it ends. That fails here."""
        for index, request in enumerate(requests):
            has_more_room = request.limits.max_tokens >= 512
            asked.update([] if has_more_room else [request.prompt.query])
            yield index, [Reply("", "failed") if has_more_room else Reply("Hmm.")]

    asked, tuned = set(), f"{BASE}-Instruct"
    monkeypatch.setattr(LocalEngine, "_generate", to_new_questions)
    monkeypatch.setattr(LocalEngine, "gives_likelihoods", False)
    stored = Check.model_validate_json(Path("checked/check.json").read_bytes())
    was_reworded = stored.measure("learned_reworded") is not None  # the stand-in judge decides as the real one did
    monkeypatch.setattr(LocalJudge, "say_the_same", lambda _, pairs: [was_reworded] * len(pairs))
    result = factgap.check(
        tuned, "towns.jsonl", "checked", base=BASE, labels="taught", general="common", sample=4, **shared
    )
    for row in stored.measures:
        again = result.measure(row.name)
        assert (again.n, again.base, again.tuned) == (row.n, row.base, row.tuned)
    assert factgap.teach(BASE, "towns.jsonl", "taught", **shared).rewordings
    then, now = (_replies(folder / "checked/replies.jsonl") for folder in (release, Path()))
    assert then.items() <= now.items() and asked.isdisjoint(then)


def test_what_train_stored_is_read_and_its_mended_rows_stay(release):
    if not Path("trained").exists():
        pytest.skip("this release had no `train`")
    trained = Trained.model_validate_json(Path("trained/train.json").read_bytes())
    assert trained.check == Check.model_validate_json(Path("trained/check/check.json").read_bytes())
    assert trained.verdict == "not_fit"
    assert len(added_in([Path("trained")])) == len(Path("trained/training/added.jsonl").read_bytes().splitlines()) > 0
    assert struck_out(Path("trained")) == set()

    settings = JobSettings.of(trained.model, {}, "the test")
    rows = read_rows("pages", settings, Workspace(Path("trained")))
    assert (rows.made.rows, rows.made.yours) == (5, 1)
    assert Path("trained/rows.jsonl").read_bytes() == (release / "trained/rows.jsonl").read_bytes()


def _replies(file):
    rows = map(json.loads, file.read_bytes().splitlines())
    return {row["question"]: (row["base"]["text"], row["tuned"]["text"]) for row in rows}
