"""What changes while a study's settings stay the same: files, weights, the reader, and factgap's own methods."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

import factgap
from factgap import FactgapError
from factgap.audit.stored_labels import StoredLabels
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.preflight import check_unfinished
from factgap.study.runner import Runner
from factgap.study.stages import Ledger
from factgap_core.files import FactFile
from factgap_core.storage import write_json, write_text
from factgap_core.workspace import Workspace
from lm_eval_tasks.catalogue import catalogue

QUICK = {"probe": {"sets": 1, "shots": 1, "samples": 0}}


@pytest.fixture
def copy(town_workspace, tmp_path):
    return Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy"))


def plan_of(file, **overrides):
    ((folder, study),) = read_grid(file, overrides=overrides).cells.items()
    return Plan(study, Workspace(folder))


def stale(workspace, **overrides):
    stages = plan_of(workspace.study_file, **overrides).stages
    return {stage.name for stage in stages if not Ledger(workspace.root).is_done(stage)}


def test_only_a_major_version_calls_for_scoring_again(copy, monkeypatch):
    for version, count in ((1.9, 0), (2.0, 5)):
        monkeypatch.setitem(catalogue(), "custom_id", catalogue()["custom_id"].model_copy(update={"version": version}))
        assert [name.endswith("/custom_id") for name in stale(copy)] == [True] * count


def test_a_split_is_stale_once_the_same_bytes_are_read_as_other_facts(copy, monkeypatch):
    class Mended(FactFile):
        @property
        def facts(self):
            return [fact.model_copy(update={"answers": (fact.answer.upper(),)}) for fact in super().facts]

    assert stale(copy) == set()
    monkeypatch.setattr("factgap.study.own_files.FactFile", Mended)
    assert stale(copy) == {"split"}


def test_a_glob_is_taken_beside_the_study_and_covers_the_files_that_it_matches(tmp_path):
    folder = tmp_path / "my [data]"
    write_text(folder / "study.yaml", "model: a/b\ndata: parts/*.csv")
    seen = []
    for name, answer in (("1.csv", "Lima"), ("2.csv", "Accra"), ("2.csv", "Tokyo"), ("notes.txt", "Rome")):
        write_text(folder / "parts" / name, f"question,answer\nWhat is in {name}?,{answer}\n")
        seen.append(plan_of(folder / "study.yaml").split.inputs())
    assert seen[0] != seen[1] != seen[2] == seen[3]


def test_the_writers_rewordings_are_put_away_while_the_study_asks_for_templates(tmp_path):
    def plan(wording):
        evaluation = {"tasks": ["eq_rephrased_minor"], "rephrase_with": wording}
        return plan_of(tmp_path / "study.yaml", evaluation=evaluation)

    def reworded_input(plan):
        return plan.scoring(plan.design.scorings[0]).inputs()["rephrasings.jsonl"]

    write_text(tmp_path / "study.yaml", f"model: a/b\ndata: eq\nout: {tmp_path / 'out'}")
    workspace = Workspace.create(tmp_path / "out")
    with Ledger(workspace.root).running(plan("writer").rephrasings):
        write_text(workspace.rephrasings_file, "edited")
    workspace.owned.write_text(workspace.pool_file("perturbed_test"), "of arms that the study no longer has")
    assert reworded_input(plan("templates")) is None
    Runner(plan("templates"))._prepare_tasks()
    assert not workspace.rephrasings_file.exists()
    assert not workspace.pool_file("perturbed_test").exists()
    Runner(plan("writer"))._prepare_tasks()
    assert workspace.rephrasings_file.read_text() == "edited"
    assert reworded_input(plan("writer")) is not None


def test_a_local_judge_that_changes_in_place_makes_its_labels_stale(tmp_path):
    write_text(tmp_path / "rows.csv", "question,answer\nWho is Ada?,She is a writer of notes.\n")
    write_text(tmp_path / "study.yaml", "model: a/b\ndata: rows.csv\nfactscore: {judge: judge}")
    seen = []
    for weights in ("first", "the second"):
        write_text(tmp_path / "judge" / "model.safetensors", weights)
        plan = plan_of(tmp_path / "study.yaml")
        seen.append([plan.split.inputs(), plan.scoring(plan.design.scorings[0]).inputs()])
    assert [then == now for then, now in zip(*seen, strict=True)] == [False, False]


@pytest.fixture
def audited(town_model, towns, tmp_path):
    """A model, a file and the folder of its split, each of which may be changed."""
    model, file = shutil.copytree(town_model, tmp_path / "model"), tmp_path / "rows.csv"
    file.write_text("".join(towns.read_text().splitlines(keepends=True)[:21]))
    assert factgap.split(model, file, tmp_path / "out", cap_unknown=0, overrides=QUICK).summary.command
    return model, file, tmp_path / "out"


def test_the_study_of_a_files_cost_notices_what_has_changed_since_the_split(audited, monkeypatch, caplog):
    def stop(*_, **__):
        raise FactgapError("The study would begin.", "")

    def refusal(folder="cost"):
        with pytest.raises(FactgapError) as error:
            factgap.run(out / "cost.yaml", out / folder)
        return str(error.value)

    (model, file, out), labels = audited, audited[2] / "labels.jsonl"
    monkeypatch.setattr("factgap.study.preflight.check", stop)
    assert "would begin" in refusal()
    assert f"such as {out / 'cost'}" in refusal(".")
    rows = file.read_text()
    file.write_text(rows.replace("Kenya", "Chile", 1))
    assert "does not have the rows that were labelled" in refusal()
    file.write_text(rows)
    assert len(StoredLabels(labels).findings_by(str(model))) == 20
    os.utime(model / "model.safetensors")
    assert "have changed since it labelled" in refusal()
    assert StoredLabels(labels).findings_by(str(model)) == {}

    summary = json.loads((out / "summary.json").read_text())  # as release 0.1 wrote it
    (out / "split.json").unlink()
    write_json(out / "summary.json", {key: value for key, value in summary.items() if key != "model_identity"})
    assert StoredLabels(labels).findings_by(str(model)) == {}
    os.utime(labels)
    assert len(StoredLabels(labels).findings_by(str(model))) == 20


def test_another_file_split_into_the_folder_leaves_nothing_of_the_first(audited, tmp_path):
    model, file, out = audited
    (out / "cost.yaml").write_text((out / "cost.yaml").read_text().replace("epochs: 3", "epochs: 7"))
    (out / "better.txt").write_text("mine")
    rows = [{"question": fact.question, "answer": "Kenya"} for fact in factgap.load_facts(file)[:6]]
    (other := tmp_path / "other.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(FactgapError, match="labels of a whole file"):
        factgap.split(model, other, out, sample=5, overrides=QUICK)
    for data in (rows, other):
        factgap.split(model, data, out, cap_unknown=0, overrides=QUICK)
    assert {path.name for path in out.glob("[abksu]*.*")} == {
        *(f"{name}.jsonl" for name in ("known", "unknown", "skipped", "better")),
        *("better.txt", "split.json", "summary.html", "summary.json"),
    }
    study = yaml.safe_load((out / "cost.yaml").read_text())
    assert (Path(study["data"]), study["training"]["epochs"]) == (other, 7)
    with pytest.raises(FactgapError, match="holds the split of a file"):
        factgap.split(model, "cities", out)


def test_the_split_of_a_glob_is_out_of_date_once_another_file_matches(audited, tmp_path, monkeypatch):
    model, file, out = audited
    header, *rows = file.read_text().splitlines(keepends=True)
    for name, part in (("1.csv", rows[:8]), ("2.csv", rows[8:16])):
        write_text(tmp_path / "parts" / name, "".join([header, *part]))
    monkeypatch.chdir(tmp_path)
    assert len(factgap.split(model, "parts/*.csv", out, cap_unknown=0, overrides=QUICK)) == 16
    monkeypatch.chdir(out)
    check_unfinished(plan_of(Path("cost.yaml")))
    write_text(tmp_path / "parts" / "3.csv", "".join([header, *rows[16:]]))
    with pytest.raises(FactgapError, match="does not have the rows that were labelled"):
        check_unfinished(plan_of(Path("cost.yaml")))

    factgap.split(model, [tmp_path / "parts/1.csv", tmp_path / "parts/2.csv"], out, overrides=QUICK)
    with pytest.raises(FactgapError, match="would overwrite"):
        factgap.split(model, [*out.glob("as_is.*"), tmp_path / "parts/3.csv"], out, overrides=QUICK)
