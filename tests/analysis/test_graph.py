import numpy as np
import pytest

from factgap.analysis.cell import Cell
from factgap.analysis.graph.entities import MEAN_DEGREE, Embeddings, Entities
from factgap.analysis.graph.study import shuffles_within, study_graph, subject_graph
from factgap.analysis.graph.theorems import (
    FACTS,
    Assumptions,
    Transformer,
    edges_and_gap,
    make_world,
    one_fact,
    under_shift,
    with_prompt,
)
from factgap_core.facts import Fact
from factgap_core.storage import write_jsonl
from tests.analysis.workspaces import make_workspace


def test_the_gradients_are_those_of_the_appendixs_formulas():
    rng = np.random.default_rng(0)
    vocabulary, weights, answers = rng.normal(size=(7, 4)), rng.normal(size=(2, 4, 4)) / 2, np.array([4, 5, 4])

    def loss(key_query, value):
        total = 0
        for subject, answer in zip(vocabulary[:3], answers, strict=True):
            x = np.column_stack([subject, vocabulary[6]])
            attention = np.exp(x.T @ key_query @ x[:, -1])
            logits = vocabulary @ value @ x @ (attention / attention.sum())
            total += np.log(np.exp(logits).sum()) - logits[answer]
        return total / 3

    steps = 1e-6 * np.eye(32).reshape(32, 2, 4, 4)
    expected = np.reshape([(loss(*(weights + step)) - loss(*(weights - step))) / 2e-6 for step in steps], (2, 4, 4))
    found = Transformer(vocabulary, vocabulary[6], *weights).gradients(vocabulary[:3], answers)[:2]
    assert np.array(found) == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def world():
    return make_world(Assumptions(), seed=0)


def test_each_arm_learns_its_own_facts_and_the_base_model_knew_none(world):
    assert not np.any(world.base.answers(world.subjects) == world.truth)
    for model, own, other in zip(world.arms, (world.known, world.unknown), (world.unknown, world.known), strict=True):
        right = model.answers(world.subjects) == world.truth
        assert right[own].all() and not right[other].any()


def test_the_measurements_tell_a_world_from_its_control(world):
    assert one_fact(world, 0.5)["cluster moved (%)"] > 80
    assert one_fact(make_world(Assumptions(clustered=False), 0), 0.5)["cluster moved (%)"] < 20
    assert edges_and_gap(world)["gap (questions)"] == pytest.approx(FACTS * (8 - 2), abs=6)
    assert edges_and_gap(make_world(Assumptions(answers="different"), 0))["gap (questions)"] < 6
    assert under_shift(world, 1, mirrored=True)["γ"] == pytest.approx(0, abs=1e-6)
    assert with_prompt(world, "known")["change (union)"] < 0 < with_prompt(world, "unknown")["change (union)"]


def test_a_non_negative_world_meets_markovs_condition():
    world = make_world(Assumptions(non_negative=True), 0)
    assert (world.shifted(0.5, noisy=False) @ world.base.vocabulary.T).min() >= 0


def test_shuffles_stay_within_their_strata():
    strata = np.array(list("abcabcaab"))
    orders = shuffles_within(strata.tolist())
    assert (strata[orders] == strata).all() and (np.sort(orders) == np.arange(9)).all()
    assert set(orders[:, 0]) == {0, 3, 6, 7}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Eleven test towns and a training town lie in each of 20 lands. Only the Known arm answers, and rightly."""
    towns = [Fact(question=f"Q{i}", answers=(f"Land {i % 20}",), subject=f"Town {i}") for i in range(260)]
    workspace = make_workspace(
        tmp_path_factory.mktemp("planted"),
        lambda s: {"known": [1] * 220, "unknown": np.arange(220) < 20, "untuned": np.arange(220) < 50}[s.arm],
        facts=towns[:220],
        tasks=["custom_id", "custom_id_fewshot"],
    )
    write_jsonl(workspace.arm_file("known"), towns[220:240])
    misplaced = [town.model_copy(update={"answers": (f"Isle {i}",)}) for i, town in enumerate(towns[240:])]
    write_jsonl(workspace.arm_file("unknown"), misplaced)
    cell = Cell.read(workspace)
    return cell, Entities.of(cell)


def embedded(entities, place):
    vectors = np.array([place(name) for name in entities.names], dtype=np.float32)
    rows = {name: row for row, name in enumerate(entities.names)}
    return Embeddings("tiny", rows, np.ones(len(rows), dtype=int), {"input": vectors, "middle": vectors})


def test_planted_structure_is_found_and_noise_is_not(planted):
    cell, entities = planted
    rng = np.random.default_rng(0)
    lands = rng.normal(size=(20, 64))
    by_land = embedded(
        entities, lambda n: rng.normal(size=64) + 3 * n.startswith("Town") * lands[int(n.split()[1]) % 20]
    )
    noise = embedded(entities, lambda name: rng.normal(size=64))
    assert subject_graph(entities, noise, "input").edges.sum(axis=1).mean() - 1 == pytest.approx(MEAN_DEGREE, abs=0.1)

    edges = study_graph(cell, entities, by_land).new_edges[0]
    assert (edges.arm, edges.count) == ("known", 170)
    assert edges.near_own_facts.observed > 0.7 and edges.near_own_facts.high < 0.4
    assert edges.near_other_arm.observed <= edges.near_other_arm.high
    unplanted = study_graph(cell, entities, noise)
    assert unplanted.new_edges[0].near_own_facts.p > 0.05
    assert unplanted.neighbourhoods[0].within_relation.p > 0.05

    known = {fact.subject for fact, label in zip(entities.test, entities.labels, strict=True) if label == "known"}
    crowded = embedded(entities, lambda name: rng.normal(size=64) + (name in known) * lands[0])
    sizes = study_graph(cell, entities, crowded).neighbourhoods[0]
    assert sizes.known > sizes.unknown and sizes.within_relation.p == pytest.approx(0.002)


def test_a_prompts_predicted_gap_is_that_of_the_unions(planted):
    rng = np.random.default_rng(0)
    (overlap,) = study_graph(*planted, embedded(planted[1], lambda name: rng.normal(size=8))).overlaps
    assert (overlap.overlaps, overlap.gap_before, overlap.gap_predicted) == ((50, 20), 200, 170)
