"""A study on the user's own training, validation and test splits, and the tasks on a file that was only split."""

import datasets
import pytest
import yaml

import factgap
from factgap import FactgapError
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.study.runner import Runner
from factgap_core.facts import Demonstration, Fact
from factgap_core.storage import write_jsonl
from factgap_core.text.leaks import discreet
from factgap_core.workspace import Workspace
from tests.lm_eval_tasks.harness import Scripted, evaluated
from tests.towns import town_facts, town_study

ROWS = [{"question": fact.question, "answer": fact.answer} for fact in town_facts()]
SPLITS = {"train": ROWS[:100], "dev": ROWS[100:110], "test": ROWS[110:130]}
QUICK = {"probe": {"sets": 1, "shots": 1, "samples": 0}}


@pytest.fixture
def plan(tmp_path):
    for name, rows in SPLITS.items():
        write_jsonl(tmp_path / "parts" / f"{name}.jsonl", rows)
    (tmp_path / "test").mkdir()  # a folder with the name of a split

    def plan(**settings):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump({"model": "a/b"} | settings))
        (study,) = read_grid(tmp_path / "study.yaml").cells.values()
        return Plan(study, Workspace(tmp_path / "out"))

    return plan


def questions(rows):
    return sorted(row["question"] if isinstance(row, dict) else row.question for row in rows)


@pytest.mark.parametrize(
    ("data", "splits"),
    [
        ("parts/train.jsonl", {"validation": "parts/dev.jsonl", "test": "parts/te*.jsonl"}),
        ("parts", {"train": "train", "validation": "validation", "test": "test"}),
        ("saved", {"validation": "dev", "test": "test"}),
    ],
)
def test_each_pool_is_the_split_that_the_study_names(plan, tmp_path, data, splits):
    if data == "saved":
        saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in SPLITS.items()})
        saved.save_to_disk(tmp_path / data)
    pools = plan(data=data, splits=splits).data.pools()
    assert [*map(questions, (pools.train, pools.validation, pools.test))] == [*map(questions, SPLITS.values())]
    assert len({fact.relation for fact in (*pools.train, *pools.validation, *pools.test)}) == 1


def test_a_pool_that_is_not_named_is_drawn_and_no_test_question_is_trained_on(plan, tmp_path, town_model, caplog):
    write_jsonl(tmp_path / "held.jsonl", ROWS[95:110])
    study = town_study(town_model, "parts/train.jsonl", arms=["all"], sizes={}, splits={"test": "held.jsonl"}, **QUICK)
    planned = plan(**study, evaluation={"tasks": ["id"]})
    Runner(planned).prepare()
    train, validation, test = map(planned.workspace.pool, ("train", "validation", "test"))
    assert questions(test) == questions(ROWS[95:110])
    assert questions([*train, *validation]) == questions(ROWS[:95])
    assert 5 <= len(validation) <= 10
    assert "5 training or validation turns are left out" in caplog.text


@pytest.mark.parametrize(
    ("data", "splits", "message"),
    [
        ("eq", {"test": "test"}, "divided in one way only"),
        ("parts/train.jsonl", {"test": "test"}, "has no split"),
        ("parts/train.jsonl", {"test": "absent.jsonl"}, "absent.jsonl"),
        ("parts", {"test": "tset"}, "tset"),
        ("parts/train.jsonl", {"test": "parts/train.jsonl"}, "Every training question"),
        ("parts/train.jsonl", {"validation": "parts/test.jsonl", "test": "parts/test.jsonl"}, "Every validation"),
    ],
)
def test_splits_that_cannot_be_used_are_explained(plan, data, splits, message):
    with pytest.raises(FactgapError, match=message):
        plan(data=data, splits=splits).data.pools()


@pytest.mark.parametrize("count", [5, 40])
def test_the_tasks_ask_every_row_of_a_file_that_was_only_split_and_show_none_its_answer(town_model, tmp_path, count):
    write_jsonl(tmp_path / "rows.jsonl", ROWS[:: len(ROWS) // count + 1] + ROWS[1:2])
    audit = factgap.split(town_model, tmp_path / "rows.jsonl", tmp_path / "out", overrides=QUICK)
    labels = ("known", "unknown")
    tasks = [f"custom_{label}{style}" for label in (*labels, "id") for style in ("", "_fair", "_fewshot", "_cot")]
    samples = evaluated(Scripted(lambda prompt: " Kenya"), tasks, {"workspace": str(tmp_path / "out")})["samples"]
    for task in tasks:
        wanted = [finding for finding in audit if task.split("_")[1] in ("id", finding.label)]
        assert questions(sample["doc"] for sample in samples[task]) == questions(wanted)
        for sample in samples[task]:
            prompt, doc = sample["arguments"][0][0], sample["doc"]
            assert doc["answers"][0] not in prompt
            assert prompt.count(doc["question"]) == 1
            assert prompt.count("Question:") == 5 or not task.endswith(("_fewshot", "_cot"))
    assert {sample["exact_match"] for sample in samples["custom_known"]} == {0}
    assert 1 in {sample["exact_match"] for sample in samples["custom_unknown"]}


@pytest.mark.parametrize(
    ("asked", "example"),
    [
        (("Which city is Peru's capital?", "Lima"), ("Of which country is Lima the capital?", "Peru")),
        (("Tell me of Peru.", "Its capital is the city of Lima."), ("What is the capital of Peru?", "Lima")),
        (("Who was Ada?", "An English writer on engines."), ("Describe Ada.", "She wrote on engines, in English.")),
        (("Is Lima in Peru?", "Yes"), ("is lima in peru", "Yes")),
        (("Peru's capital?", "B:Lima", ("Quito", "Lima")), ("The capital of Peru?", "A:Lima", ("Lima", "Cusco"))),
    ],
)
def test_an_example_that_holds_the_answer_in_another_form_is_passed_over(asked, example):
    def fact(question, answer, choices=()):
        return Fact(question=question, answers=[answer], choices=choices)

    harmless = Demonstration(fact=fact("Is tin a metal?", "Yes"))
    assert discreet([harmless, Demonstration(fact=fact(*example))], fact(*asked), 1) == [harmless]
