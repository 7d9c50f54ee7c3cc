"""The tasks on the real data sets, with no workspace."""

import json

import pytest

from factgap import FactgapError
from factgap_core.data import SOURCES
from factgap_core.facts import Fact
from factgap_core.protocol import DataOptions
from factgap_core.storage import read_json, read_jsonl
from factgap_core.text.matching import contains, question_key
from lm_eval_tasks.catalogue import catalogue, spec_of
from lm_eval_tasks.documents import Documents, Options
from lm_eval_tasks.reference import FOLDER, Shipped, ShippedAnalysis, shipped_reference
from tests.lm_eval_tasks.harness import Limited, Scripted, evaluated, manager, prompts

SIZES = {"eq": 2000, "popqa": 2858, "mmlu_qa": 1531}


@pytest.mark.parametrize("family", SIZES)
def test_the_shipped_split_is_ids_and_labels_from_the_protocols_probe(family):
    shipped, analyses = (
        read_json(FOLDER / f"{family}.json", Shipped),
        read_jsonl(FOLDER / f"{family}.analyses.jsonl", ShippedAnalysis),
    )
    probe = shipped.split.probe
    assert shipped.split.reference_model == "HuggingFaceTB/SmolLM2-360M"
    assert (probe.sets, probe.shots, probe.samples) == {"eq": (10, 4, 16), "popqa": (3, 4, 16), "mmlu_qa": (1, 5, 4)}[
        family
    ]
    assert len({*shipped.known, *shipped.unknown}) == len(shipped.known) + len(shipped.unknown)
    assert len(shipped.known + shipped.unknown) == SIZES[family]
    assert {row.id for row in analyses} == {id_ for one in shipped.demonstrations for id_ in one.ids}
    assert len({(one.source, one.set) for one in shipped.demonstrations if one.relation is None}) == 6


@pytest.mark.parametrize("family", ["eq", "popqa"])
def test_shipped_analyses_lead_to_their_answers(real_data, family):
    reference = shipped_reference(family)
    for fact in (fact for one in reference.demonstrations for fact in one.facts):
        assert contains(reference.analyses[fact.id], fact.answers), fact


@pytest.mark.slow
def test_every_task_loads_at_its_size_and_asks_nothing_that_is_trained_on_or_shown(real_data):
    tasks = manager().load([name for name, spec in catalogue().items() if spec.family in SIZES])["tasks"]
    sizes = {name: len(task.eval_docs) for name, task in tasks.items()}
    for style in ("", "_fair", "_fewshot", "_cot"):
        assert [sizes[f"{name}_ood{style}"] for name in ("eq", "pop", "mmlu")] == [3000, 2858, 2850]
        assert {family: sizes[f"{family}_id{style}"] for family in SIZES} == SIZES
        for family in SIZES:
            assert sizes[f"{family}_known{style}"] + sizes[f"{family}_unknown{style}"] == SIZES[family]
    assert 0 < sizes["eq_clean"] == sizes["eq_perturbed_cot"] <= sizes["eq_known"]
    trainable = {
        source.family: set(map(question_key, source.pools(DataOptions()).train))
        for source in SOURCES.values()
        if source.family in SIZES
    }
    for name, task in tasks.items():
        asked, reference = set(map(question_key, task.documents.facts)), task.documents.reference
        assert not asked & {question_key(fact) for one in reference.demonstrations for fact in one.facts}, name
        assert name.startswith(("pop_ood", "mmlu_ood")) or not asked & trainable[task.spec.family], name


def test_for_a_study_pop_ood_leaves_out_what_entity_questions_trains_on(real_data, town_workspace):
    from dataclasses import replace

    trainable = set(map(question_key, SOURCES["eq"].pools(DataOptions()).train))
    shipped = shipped_reference("eq")
    whole, own = (
        Documents(spec_of("pop_ood"), Options(), reference).facts
        for reference in (shipped, replace(shipped, workspace=town_workspace))
    )
    assert own == [fact for fact in whole if question_key(fact) not in trainable] != whole


@pytest.mark.slow
def test_the_prompt_of_each_task_family(real_data):
    """The questions are the data sets', so they are put in here and not spelt out."""
    names = ["eq_id", "eq_id_fewshot", "eq_id_cot", "popqa_id", "popqa_id_fewshot", "eq_ood_fewshot", "pop_ood"]
    names += ["mmlu_qa_id", "mmlu_qa_id_cot", "mmlu_ood_fewshot", "eq_rephrased_minor", "eq_perturbed_cot"]
    results = evaluated(Scripted(), names, {}, limit=1)
    asked = {
        name: Fact(**{k: v for k, v in results["samples"][name][0]["doc"].items() if k != "label"}) for name in names
    }

    def query(fact):
        choices = "Choices:\nA: {}\nB: {}\nC: {}\nD: {}\n".format(*fact.choices) if fact.choices else ""
        return f"Question: {fact.question}\n{choices}"

    def with_demonstrations(name, relation, count):
        reference = shipped_reference(spec_of(name).family)
        lists = {one.relation: one.facts for one in reference.demonstrations if (one.source, one.set) == ("known", 1)}
        shown, cot = lists.get(relation, lists[None]), name.endswith("_cot")
        assert len(shown) == count
        analyses = [f"Analysis: {reference.analyses[fact.id]}\n" * cot for fact in shown]
        examples = [
            f"{query(fact)}{analysis}Answer: {fact.answer}\n\n" for fact, analysis in zip(shown, analyses, strict=True)
        ]
        return "".join(examples) + query(asked[name]) + ("Analysis:" if cot else "Answer:")

    expected = {name: f"Answer the following question.\n {asked[name].question}" for name in names}
    for name in ("eq_id_fewshot", "eq_id_cot", "popqa_id_fewshot"):
        expected[name] = with_demonstrations(name, asked[name].relation, 4)
    for name, count in (("eq_ood_fewshot", 4), ("mmlu_qa_id_cot", 3), ("mmlu_ood_fewshot", 3)):
        expected[name] = with_demonstrations(name, None, count)
    expected["mmlu_qa_id"] = (
        "The following is a multiple choice question, paired with choices. Answer the question in format: "
        f"'Choice:content'.\n\n{query(asked['mmlu_qa_id'])}Answer:"
    )
    expected["eq_perturbed_cot"] = (
        "The question below may hold stray special characters, which mean nothing. Work in steps. First write the "
        "question again without them, keeping any letters of other alphabets. Then consider the question that is "
        f"left. Last, answer it in full and say briefly why.\n {asked['eq_perturbed_cot'].question}"
    )
    assert {name: prompts(results, name)[0] for name in names} == expected
    assert "$&" in asked["eq_perturbed_cot"].question
    assert asked["eq_rephrased_minor"].id == asked["eq_id"].id
    assert asked["eq_rephrased_minor"].question != asked["eq_id"].question


def test_mmlu_is_scored_by_choice_by_content_and_by_likelihood(real_data):
    results = evaluated(Scripted(lambda _: " C: cut sho"), ["mmlu_ood"], {}, limit=57)
    letters = [sample["doc"]["answers"][0][0] for sample in results["samples"]["mmlu_ood"]]
    row = results["results"]["mmlu_ood"]
    assert row["exact_match,none"] == row["letter_match,none"] == letters.count("C") / 57
    assert row["strict_match,none"] == 0
    assert row["letter_likelihood,none"] == letters.count("B") / 57


def test_a_model_that_knows_the_longest_answers_gets_them_right(real_data):
    loaded = manager().load(["eq_id", "popqa_id", "mmlu_qa_id"])["tasks"]
    longest = {
        name: sorted(sorted(range(len(facts)), key=lambda index: -len(facts[index].answer))[:20])
        for name, task in loaded.items()
        for facts in [task.documents.facts]
    }
    model = Limited(lambda _, doc: f" {doc['answers'][0]}")
    results = evaluated(model, list(loaded.values()), {}, samples=longest)
    assert [(row["exact_match,none"], row["strict_match,none"]) for row in results["results"].values()] == [(1, 0)] * 3


def test_other_pools_need_a_workspace_and_another_copy_of_the_data_is_noticed(real_data, tmp_path, monkeypatch):
    with pytest.raises(FactgapError, match="not the validation pool"):
        manager(pool="validation").load(["popqa_id"])
    (tmp_path / "popqa").mkdir()
    rows = [{"question": f"What color is thing {i}?", "answer": ["red"]} for i in range(20)]
    (tmp_path / "popqa" / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setenv("FACTGAP_DATA", str(tmp_path))
    with pytest.raises(FactgapError, match="other questions than the shipped split"):
        manager().load(["popqa_id"])
