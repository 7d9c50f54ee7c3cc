"""Folders of format 1, which are migrated once when they are written to, and only read otherwise."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest

import factgap
from factgap import FactgapError
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.stages import Ledger
from factgap_core import migrate, storage
from factgap_core.storage import write_json, write_text
from factgap_core.storage.ownership import Owned
from factgap_core.workspace import FORMAT, Workspace

RELEASED = Path(__file__).parents[1] / "released"
BASE = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(params=["0.1", "0.2"])
def released(request, tmp_path, push, tiny_llama):
    """A release's study, whose model is in the Hub's cache."""
    push(tiny_llama, repository=BASE)
    return shutil.copytree(RELEASED / request.param / "workspace", tmp_path / "workspace", copy_function=shutil.copy)


def contents(folder):
    """SQLite touches its files when it reads them, and a lock has no content."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files if "cache.db" not in file.name}


def dates(folder):
    return {name: (folder / name).stat().st_mtime_ns for name in contents(folder)}


def plan_of(folder, **overrides):
    (study,) = read_grid(folder / "study.json", overrides=overrides).cells.values()
    return Plan(study, Workspace(folder))


def stale(folder, **overrides):
    return {stage.name for stage in plan_of(folder, **overrides).stages if not Ledger(folder).is_done(stage)}


def without_inputs(folder, stage, *keys):
    """Make it a folder of format 1, in which the stage did not record these."""
    write_json(folder / "workspace.json", {"format": 1})
    for file in (folder / "stages").glob(f"{stage}.json"):
        entry = json.loads(file.read_text())
        inputs = {key: value for key, value in entry["inputs"].items() if key not in keys}
        write_json(file, {"inputs": inputs, "finished": True})


def test_it_is_recorded_changes_no_result_and_a_second_opening_changes_nothing(released):
    write_text(released / "stages" / "notes.json", '{"mine": true}')
    before = contents(released)
    migrate.folder(released)
    after, written = contents(released), dates(released)
    assert (Workspace.open(released).format, stale(released)) == (FORMAT, set())
    changed = {name for name in before if after[name] != before[name]}
    assert {name.partition("/")[0] for name in changed} <= {"workspace.json", "stages", ".factgap-record"}
    assert "stages/notes.json" not in changed
    migrate.folder(released)
    assert (contents(released), dates(released)) == (after, written)


def test_a_kill_before_any_write_is_made_good_by_the_next_opening(released, tmp_path, monkeypatch):
    whole = shutil.copytree(released, tmp_path / "whole")
    migrate.folder(whole)
    for writes in count():
        killed, replacing, left = (
            shutil.copytree(released, tmp_path / str(writes)),
            storage.replacing,
            count(writes, -1),
        )

        def dying(path, replacing=replacing, left=left):
            if next(left) <= 0:
                raise KeyboardInterrupt
            return replacing(path)

        with monkeypatch.context() as patch:
            patch.setattr(storage, "replacing", dying)
            try:
                migrate.folder(killed)
                break
            except KeyboardInterrupt:
                assert Workspace(killed).format == 1
        migrate.folder(killed)
        assert contents(killed) == contents(whole)
    assert writes > 5


def test_a_dry_run_and_a_study_that_reuses_it_write_nothing_there(released, tmp_path, command):
    before = contents(released), dates(released)
    status, output = command("run", released / "study.json", "--dry-run")
    assert (status, "To do: 0 of" in output) == (0, True)
    (study,) = read_grid(released / "study.json").cells.values()
    other = Workspace.create(tmp_path / "other")
    assert not Ledger(other.root, (released,)).is_needed(Plan(study, other).split)
    assert (contents(released), dates(released)) == before


def test_a_dry_run_of_a_split_writes_nothing_and_the_split_takes_over_its_files(tmp_path, tiny_llama):
    audit = shutil.copytree(RELEASED / "0.1" / "audit", tmp_path / "audit")
    rows, before = [{"question": f"Where is town {n}?", "answer": "Peru"} for n in range(6)], contents(audit)
    factgap.split(tiny_llama, rows, audit, dry_run=True)
    assert contents(audit) == before
    factgap.split(tiny_llama, rows, audit, overrides={"probe": {"sets": 1}})
    assert (Workspace(audit).format, len(Workspace(audit).findings())) == (FORMAT, 6)


def test_it_waits_for_a_machine_that_has_the_model(tmp_path, push, tiny_llama):
    folder = shutil.copytree(RELEASED / "0.1" / "workspace", tmp_path / "workspace")
    migrate.folder(folder)
    assert (Workspace(folder).format, stale(folder)) == (1, set())


def test_it_adopts_todays_commit_and_the_study_notices_the_next_and_can_be_pinned(released, push, tiny_llama):
    migrate.folder(released)
    (adopted,) = json.loads((released / "stages/split.json").read_text())["weights"]["model"]
    assert adopted == f"{BASE}@{1:040x}"
    push(tiny_llama, repository=BASE)
    assert stale(released) >= {"split", "checkpoints/known/seed-0"}
    assert "split" not in stale(released, model=adopted)


def test_results_from_before_todays_commit_are_stale(released, monkeypatch):
    monkeypatch.setattr(migrate, "was_current", lambda model, then: False)
    migrate.folder(released)
    assert stale(released) == {"split", "checkpoints/known/seed-0", "checkpoints/unknown/seed-0"}


@pytest.mark.parametrize("name", ["run", "dry run", "report"])
def test_a_newer_format_is_refused_and_left_alone(released, command, name):
    write_json(released / "workspace.json", {"format": FORMAT + 1})
    before, run = contents(released), ["run", released / "study.json"]
    refusal, _ = command(*{"run": run, "dry run": [*run, "--dry-run"], "report": ["report", released]}[name])
    assert ("Upgrade factgap" in refusal, contents(released)) == (True, before)


@pytest.fixture
def towns_study(town_workspace, tmp_path):
    return shutil.copytree(town_workspace.root, tmp_path / "copy")


def test_a_study_of_a_file_is_stale_only_where_a_score_was_redefined(towns_study):
    without_inputs(towns_study, "split", "facts", "template_method")
    without_inputs(towns_study, "checkpoints/*/*", "separator", "any_length", "template_method")
    without_inputs(towns_study, "scores/**/*", "task_version", "template_method")
    migrate.folder(towns_study)
    assert Workspace(towns_study).format == FORMAT
    assert stale(towns_study) == {name for name in stale(towns_study, evaluation={"batch_size": 1}) if "_cot" in name}
    assert stale(towns_study)
    split = towns_study / "split.json"
    split.write_text(split.read_text().replace('"separator": "\\n\\n"', '"separator": "\\n"'))
    assert "checkpoints/known/seed-0" in stale(towns_study)


def test_a_split_whose_file_is_read_as_other_facts_today_is_stale(towns_study):
    without_inputs(towns_study, "split", "facts")
    pool = towns_study / "pools" / "test.jsonl"
    first, *rest = Workspace(towns_study).pool("test")
    storage.write_jsonl(pool, [first.model_copy(update={"answers": ("misread",)}), *rest])
    migrate.folder(towns_study)
    assert "split" in stale(towns_study)


def test_what_an_earlier_method_decided_is_kept_with_a_warning_and_not_reused(towns_study, tmp_path, warned):
    without_inputs(towns_study, "split", "turn_method")
    migrate.folder(towns_study)
    plan = plan_of(towns_study)
    assert not Ledger(towns_study).is_needed(plan.split)
    (warning,) = warned
    assert "passed long answers with a wrong detail" in warning
    other = Workspace.create(tmp_path / "other")
    assert Ledger(other.root, (towns_study,)).is_needed(Plan(plan.study, other).split)


def test_rows_that_release_0_2_chose_are_kept_with_a_warning(towns_study):
    without_inputs(towns_study, "split")
    entry = json.loads((towns_study / "stages/split.json").read_text())
    write_json(towns_study / "stages/split.json", entry | {"inputs": entry["inputs"] | {"skipping_method": 2}})
    migrate.folder(towns_study)
    assert stale(towns_study) == set()
    (warning,) = Ledger(towns_study).warnings_about(plan_of(towns_study).split)
    assert "chosen by earlier rules" in warning


@pytest.mark.parametrize("name", ["workspace", "audit", "workspace/checkpoints/known/seed-0"])
def test_what_release_0_1_wrote_is_ours_and_nothing_beside_it(tmp_path, push, name):
    folder = shutil.copytree(RELEASED / "0.1" / name, tmp_path / "copy")
    # These say by their content or their name's digest whose they are, or have a record of their own.
    apart = ("workspace.json", "stages/", "journal/", "checkpoints/")
    written = {name for name in contents(folder) if not name.startswith(apart)}
    strays = ["report.html", "report-files/mine.csv", "better.csv", "known.txt", "analyses.jsonl", "arms/mine.jsonl"]
    strays += ["scores/known/seed-0/convergence/custom_id/results_mine.json", "convergence/README.md"]
    for stray in strays:
        write_text(folder / stray, "mine")
    migrate.folder(folder)
    assert {file.relative_to(folder).as_posix() for file in Owned(folder).files(folder)} == written


def test_weights_that_were_known_by_their_size_are_known_by_their_content(tmp_path):
    weights = tmp_path / "convergence" / "model.safetensors"
    write_text(weights, "trained")
    write_json(Owned(tmp_path).record_file, {"files": {"convergence/model.safetensors": ["7 bytes"]}})
    migrate.training_run(tmp_path)
    assert Owned(tmp_path).files(weights) == [weights]
    write_text(weights, "further")
    migrate.training_run(tmp_path)
    with pytest.raises(FactgapError, match="has been changed"):
        Owned(tmp_path).check(weights)


def test_another_folder_is_left_alone(tmp_path):
    write_json(tmp_path / "summary.json", {"mine": True})
    migrate.folder(tmp_path)
    migrate.folder(tmp_path / "absent")
    assert [path.name for path in tmp_path.iterdir()] == ["summary.json"]
