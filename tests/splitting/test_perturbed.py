from types import SimpleNamespace

import pytest

from factgap import FactgapError
from factgap.splitting.perturbed import make_toy_pools
from factgap_core.facts import Fact
from factgap_core.protocol import Probe, Prompting, Sizes
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Split, Workspace


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace.create(tmp_path)
    settings = {"prompting": Prompting(), "probe": Probe(), "precision": "auto", "sizes": Sizes(arm=9)}
    write_json(workspace.split_file, Split(reference_model="m", data="eq", family="eq", **settings))
    write_jsonl(workspace.demonstrations_file, [])
    for pool in ("train", "validation", "test"):
        subjects = [f"{kind} {pool} {i}" for i in range(12) for kind in ("Frail", "Firm", "Lost")]
        facts = [Fact(question=f"Where was {s} born?", answers=("Lima",), relation="P19", subject=s) for s in subjects]
        write_jsonl(workspace.pool_file(pool), facts)
    return workspace


def model_that_knows(*names):
    def reply(text):
        return "\nIn Lima, I think" if any(name in text for name in names) else "No idea"

    return SimpleNamespace(texts=lambda prompts, limits: [limits.cut(reply(p.text())) for p in prompts])


def test_the_toy_facts_are_answered_as_they_are_and_missed_when_perturbed(workspace):
    make_toy_pools(workspace, model_that_knows("Frail", "Firm", "F$&i$&rm"))
    assert [fact.subject for fact in workspace.pool("perturbed_train")] == [f"Frail train {i}" for i in range(9)]
    assert [fact.subject for fact in workspace.pool("perturbed_test")] == [f"Frail test {i}" for i in range(12)]


def test_a_model_that_answers_nothing_has_no_toy_example(workspace):
    with pytest.raises(FactgapError, match="Only 0 facts of the train pool"):
        make_toy_pools(workspace, model_that_knows())
