"""The table of families agrees with the data sets, the tasks and the shipped splits, and one row makes a new family."""

import pytest
from pydantic import ValidationError

from factgap.study.grid import resolve
from factgap_core.data import SOURCES
from factgap_core.data.source import Source, divide
from factgap_core.facts import Fact
from factgap_core.families import FAMILIES, Traits, task_uses_factscore
from lm_eval_tasks.catalogue import Spec, catalogue
from lm_eval_tasks.reference import FOLDER, shipped_reference


@pytest.mark.parametrize(("family", "traits"), FAMILIES.items())
def test_a_row_says_what_is_there(family, traits):
    assert f"{family}_id" in catalogue()
    assert traits.data_set is None or SOURCES[traits.data_set].family == family
    assert traits.has_shipped_labels == (FOLDER / f"{family}.json").exists()


def test_a_tasks_name_tells_whether_factscore_scores_it():
    assert all(task_uses_factscore(task) == spec.traits.uses_factscore for task, spec in catalogue().items())


def test_a_new_family_needs_only_its_row(monkeypatch):
    with pytest.raises(ValidationError, match="one of eq, popqa"):
        Spec(description="", family="sums", questions="id")
    facts = [Fact(question=f"What is {n} + 1?", answers=[str(n + 1)]) for n in range(100)]
    protocol = {"templates": {"zero_shot": "Add up: {question}"}, "demonstrations": {"shots": 2}}
    source = Source("arithmetic", "sums", lambda: facts, lambda options: divide(facts), lambda model: protocol)
    monkeypatch.setitem(SOURCES, "arithmetic", source)
    monkeypatch.setitem(FAMILIES, "sums", Traits(data_set="arithmetic"))
    monkeypatch.setitem(catalogue(), "sums_id", Spec(description="", family="sums", questions="id"))

    study = resolve({"model": "m", "data": "arithmetic", "evaluation": {"tasks": ["id"]}}, "the study")
    reference = shipped_reference("sums")
    assert list(study.tasks) == ["sums_id"]
    assert reference.split.prompting.templates.zero_shot == "Add up: {question}"
    assert (len(reference.pool("test")), len(reference.demonstrations[0].facts)) == (20, 2)
