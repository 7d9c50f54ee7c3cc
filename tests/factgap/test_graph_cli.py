import json
from functools import partial

import pytest

from factgap.analysis.graph import theorems
from factgap.analysis.graph.entities import Embeddings, embeddings_file
from factgap.cli.graph import graph
from factgap_core.errors import FactgapError
from tests.analysis.commands import invoke
from tests.analysis.workspaces import make_facts, make_workspace


def test_every_theorem_is_simulated_with_a_control(monkeypatch):
    monkeypatch.setattr(theorems, "simulate", partial(theorems.simulate, worlds=2))
    tables = invoke(graph).stdout.split("\n\n")[:-1]
    assert [table.split(":")[0] for table in tables] == ["Lemma 4.1", "Theorem 4.1", "Theorem 4.2", "Theorem 5.1"]
    assert all("control:" in table for table in tables)


def test_a_studys_graph_uses_its_models_embeddings_and_enters_the_report(tmp_path, tiny_llama):
    import torch

    from factgap_core.engines.models.loading import load_model, load_tokenizer

    workspace = make_workspace(tmp_path, n=60, model=tiny_llama, tasks=["custom_id", "custom_id_fewshot"])
    (study,) = json.loads(invoke(graph, tmp_path, "--json").stdout)
    assert (study["questions"], len(study["neighbourhoods"]), len(study["overlaps"])) == (60, 4, 1)
    assert "Do new edges appear near the trained facts?" in (tmp_path / "report.html").read_text()

    stored, tokenizer = Embeddings.read(embeddings_file(workspace)), load_tokenizer(tiny_llama)
    ids, lead = torch.tensor([tokenizer.encode("About Town 7")]), len(tokenizer.encode("About"))
    alone = load_model(tiny_llama, device=torch.device("cpu"))(ids, output_hidden_states=True).hidden_states
    for space, layer in (("input", 0), ("middle", 1)):
        expected = alone[layer][0, lead:].mean(0).detach().numpy()
        assert stored.spaces[space][stored.rows["Town 7"]] == pytest.approx(expected, abs=0.05, rel=0.02)


def test_a_study_without_entities_is_refused_before_a_model_is_loaded(tmp_path):
    make_workspace(tmp_path, facts=make_facts(20, choices=("a", "b")), model="no/such-model", tasks=["custom_id"])
    with pytest.raises(FactgapError, match="not entities"):
        invoke(graph, tmp_path)
