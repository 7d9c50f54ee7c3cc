"""Tasks of lm-eval's and of the user's own in a study."""

import json
import shutil
from functools import cache
from pathlib import Path

import lm_eval.tasks
import pytest
import yaml

import factgap
from factgap import FactgapError
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.runner import Runner, evaluate
from factgap_core.storage import write_jsonl, write_text
from factgap_core.workspace import Workspace
from tests.towns import ANSWERS, town_facts

FACTS = [fact for fact in town_facts() if fact.answer in ANSWERS][::9]


@cache
def few_built_in_tasks():
    """The whole index takes seconds to read."""
    folder = Path(lm_eval.tasks.__file__).with_name("nq_open")
    return lm_eval.tasks.TaskManager(include_path=folder, include_defaults=False).task_index


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    """A folder with a likelihood task, a generation task that calls the user's code, their tag and their group."""
    monkeypatch.setattr("lm_eval_tasks.foreign._built_in", few_built_in_tasks)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    rows = [{"question": fact.question, "answer": [fact.answer], "gold": ANSWERS.index(fact.answer)} for fact in FACTS]
    for split in ("train", "validation"):  # where the harness looks before it asks the Hub
        write_jsonl(tmp_path / "google-research-datasets/nq_open" / f"{split}.jsonl", rows)
    write_jsonl(tmp_path / "towns.jsonl", rows)
    folder, data = tmp_path / "tasks", {"data_files": {"test": str(tmp_path / "towns.jsonl")}}
    shared = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "tag": "towns_tag"}
    choose = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": list(ANSWERS)}
    choose |= {"doc_to_text": "Question: {{question}}\nAnswer:", "doc_to_target": "gold"}
    write_text(folder / "choose.yaml", yaml.safe_dump(shared | choose | {"metric_list": [{"metric": "acc"}]}))
    again = "include: choose.yaml\ntask: again\ndoc_to_text: !function wording.ask\n"
    write_text(folder / "again.yaml", again)
    write_text(folder / "wording.py", "def ask(doc):\n    return doc['question']\n")
    group = {"group": "towns", "task": ["choose", "again"], "aggregate_metric_list": [{"metric": "acc"}]}
    write_text(folder / "towns.yaml", yaml.safe_dump(group))
    return folder


def test_any_task_group_or_tag_is_scored_for_each_arm_and_the_untuned_model(town_workspace, tasks, tmp_path):
    workspace = Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy"))
    evaluation = {"tasks": ["id", "nq_open", "towns", "choose", "towns_tag"], "checkpoints": ["convergence"]}
    changes = {"evaluation": evaluation | {"include_path": "tasks"}, "compare": [["unknown", "untuned"]]}
    report = factgap.run(workspace.study_file, overrides=changes)

    leaves = {"nq_open": ["nq_open"], "choose": ["choose"], "towns": ["again", "choose"]}
    leaves |= {"towns_tag": leaves["towns"], "custom_id": ["custom_id"]}
    scorings = workspace.design().scorings
    assert (len(scorings), workspace.design().pending) == (15, ())
    accuracy = {}
    for scoring in scorings:
        results, *samples = sorted(workspace.score_folder(scoring).iterdir())
        assert [file.name.removeprefix("samples_").rpartition("_")[0] for file in samples] == leaves[scoring.task]
        if scoring.task == "towns":
            accuracy[scoring.arm] = json.loads(results.read_text())["results"]["choose"]["acc,none"]
    gap = next(gap for gap in report.gaps if (gap.task, gap.arm_a, gap.arm_b) == ("choose", "unknown", "untuned"))
    assert (gap.n, gap.a, gap.b) == pytest.approx((len(FACTS), accuracy["unknown"], accuracy["untuned"]))
    assert accuracy["untuned"] > accuracy["unknown"], "the model knew these towns, and the arm taught it otherwise"
    assert {"custom_id", "nq_open"} <= {gap.task for gap in report.gaps if gap.arm_b == "untuned"}

    def pending():
        (study,) = read_grid(workspace.study_file).cells.values()
        return {scoring.task for scoring in Runner(Plan(study, workspace)).pending()}

    assert pending() == set()
    write_text(tasks / "wording.py", "def ask(doc):\n    return 'Say: ' + doc['question']\n")
    assert pending() == {"towns", "towns_tag"}
    write_text(tmp_path / "towns.jsonl", "not JSON")
    assert pending() == {"towns", "towns_tag", "choose"}
    with pytest.raises(FactgapError, match="lm-eval cannot load the task choose"):
        evaluate(workspace.root)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"evaluation": {"tasks": ["nq_opne"]}}, "Did you mean nq_open"),
        ({"evaluation": {"tasks": ["eq_odd"]}}, "Did you mean eq_ood"),
        ({"evaluation": {"tasks": ["id_fewshots"]}}, r"Did you mean id_fewshot\?"),
        ({"evaluation": {"tasks": ["chose"], "include_path": "tasks"}}, "Did you mean choose"),
        ({"evaluation": {"tasks": ["choose"], "include_path": "absent"}}, "absent, which is no folder"),
        ({"evaluation": {"untuned": False}, "compare": [["known", "untuned"]]}, "leaves unscored"),
    ],
)
def test_a_wrong_name_is_refused_as_the_study_is_read(tasks, tmp_path, settings, message):
    write_text(tmp_path / "study.yaml", yaml.safe_dump({"model": "a/b", "data": "eq"} | settings))
    with pytest.raises(FactgapError, match=message):
        read_grid(tmp_path / "study.yaml")


def test_a_task_that_runs_the_models_code_is_refused_before_the_probe(tasks, tmp_path, town_model, towns):
    write_text(tasks / "risky.yaml", "include: choose.yaml\ntask: risky\nunsafe_code: true\n")
    study = {"model": town_model, "data": str(towns), "evaluation": {"tasks": ["risky"], "include_path": "tasks"}}
    write_text(tmp_path / "study.yaml", yaml.safe_dump(study))
    with pytest.raises(FactgapError, match="would run code that the model writes"):
        factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    assert not (tmp_path / "out").exists()
