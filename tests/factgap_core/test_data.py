import io
import json
import pickle
import random
import zipfile

import pytest
from pyarrow import Table, parquet

from factgap import FactgapError, load_facts
from factgap_core.data import SOURCES, downloads, entity_questions, mmlu, popqa, source
from factgap_core.data.perturbation import perturbed
from factgap_core.data.rephrasing import rephrased_template
from factgap_core.facts import Fact
from factgap_core.protocol import LEVELS, DataOptions
from factgap_core.text.matching import question_key
from tests.loopback import serving


def test_an_id_depends_on_the_question_choices_and_set_of_answers_alone():
    fact = Fact(question="Where is Lima?", answers=("Peru", "Perú"))
    assert fact.id == "88dbfb60090e6766"  # stored workspaces and the shipped split rest on this
    assert Fact(question="Where is Lima?", answers=("Perú", "Peru"), relation="country").id == fact.id
    assert Fact(question="Where is Lima?", answers=("Peru",)).id != fact.id


def test_the_demo_has_its_facts():
    facts = load_facts("cities")
    assert len({fact.id for fact in facts}) == len(facts) == 3533
    assert ("Which country is Mumbai located in?", ("India",)) in {(fact.question, fact.answers) for fact in facts}


def test_pools_of_a_file_depend_on_neither_row_order_nor_format(tmp_path):
    rows = [(f"Question {i % 100}?", f"answer {i}") for i in range(120)]
    (tmp_path / "a.csv").write_text("question,answer\n" + "".join(f"{q},{a}\n" for q, a in rows))
    random.Random(0).shuffle(rows)
    (tmp_path / "b.jsonl").write_text("".join(json.dumps({"question": q, "answers": [a]}) + "\n" for q, a in rows))
    a, b = (source(tmp_path / name).pools(DataOptions()) for name in ("a.csv", "b.jsonl"))
    assert a == b
    assert [len({fact.question for fact in pool}) for pool in (a.train, a.validation, a.test)] == [70, 10, 20]
    assert len(a.train) + len(a.validation) + len(a.test) == 120


@pytest.mark.parametrize(("name", "size"), [("eq", 2000), ("popqa", 2858), ("mmlu", 1531), ("wikibios", 500)])
@pytest.mark.slow
def test_real_pools_have_the_papers_sizes_and_share_no_question(real_data, name, size):
    pools = SOURCES[name].pools(DataOptions())
    train, validation, test = (set(map(question_key, pool)) for pool in (pools.train, pools.validation, pools.test))
    assert len({fact.id for fact in pools.test}) == size
    assert not (
        train & validation or train & test or validation & test or test & set(map(question_key, pools.examples))
    )


def test_popqa_has_the_same_ids_in_its_official_layout(real_data):
    official = popqa.read_file(real_data / "popqa" / "popQA.subset.tsv")
    assert len(official) == 939
    assert {fact.id for fact in official} <= {fact.id for fact in load_facts("popqa")}
    assert (official[0].answer, official[0].relation) == ("politician", "occupation")


def test_mmlu_has_the_same_facts_in_its_hub_layout(real_data, tmp_path, monkeypatch):
    import pandas

    local = load_facts("mmlu")
    (tmp_path / "mmlu" / "all").mkdir(parents=True)
    for split, name in (("dev", "dev"), ("val", "validation"), ("test", "test")):
        rows = [
            {
                "question": row[0],
                "subject": file.stem[: -len(split) - 1],
                "choices": row[1:5],
                "answer": "ABCD".index(row[5]),
            }
            for file in sorted((real_data / "mmlu" / "data" / split).glob("*.csv"), reverse=True)
            for row in pandas.read_csv(file, header=None, dtype=str, keep_default_na=False).to_numpy().tolist()
        ]
        parquet.write_table(Table.from_pylist(rows), tmp_path / "mmlu" / "all" / f"{name}-00000-of-00001.parquet")
    assert len({fact.relation for fact in mmlu.out_of_distribution([])[:57]}) == 57
    monkeypatch.setenv("FACTGAP_DATA", str(tmp_path))
    assert set(load_facts("mmlu")) == set(local)


def entity_questions_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for split in ("train", "dev"):
            for relation, template in entity_questions.TRAINING_TEMPLATES.items():
                rows = [{"question": template.format(split), "answers": answers} for answers in (["one"], ["a", "b"])]
                archive.writestr(f"dataset/{split}/{relation}.{split}.json", json.dumps(rows))
    return buffer.getvalue()


def test_a_download_is_whole_or_absent_and_happens_once(tmp_path, monkeypatch):
    replies = [(404, b""), (200, entity_questions_archive()[:500]), (200, entity_questions_archive())]
    monkeypatch.delenv("FACTGAP_DATA", raising=False)
    monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path)
    with serving(lambda path, _: replies.pop(0)) as url:
        monkeypatch.setattr(entity_questions, "URL", f"{url}/dataset.zip")
        for _ in range(2):
            with pytest.raises(FactgapError, match=r"(?s)Could not download.*FACTGAP_DATA"):
                load_facts("eq")
            assert list(tmp_path.iterdir()) == []
        facts = load_facts("eq")
    assert load_facts("eq") == facts  # with the server gone
    assert len(facts) == 24
    assert (facts[0].question, facts[0].subject) == ("Which country is train located in?", "train")


def test_a_mistyped_data_set_gets_a_suggestion():
    with pytest.raises(FactgapError, match="Did you mean popqa"):
        load_facts("PopQ")


def test_kang_et_als_pickle_loads_and_one_that_would_run_code_does_not(tmp_path):
    (tmp_path / "bios.pkl").write_bytes(
        pickle.dumps({"name": ["Ada Lovelace"], "bio": [" Ada Lovelace was a writer."]})
    )
    (fact,) = load_facts(tmp_path / "bios.pkl")
    assert (fact.question, fact.answer) == ("Write a biography for Ada Lovelace.", "Ada Lovelace was a writer.")

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "code.pkl").write_bytes(pickle.dumps({"name": [Touch()], "bio": ["x"]}))
    with pytest.raises(FactgapError, match="only plain data"):
        load_facts(tmp_path / "code.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("subject", "expected"),
    [("Caitlin Thomas", "C$&aitl$&in T$&hom$&as"), ("Who Al Noël", "W$&ho Al N$&o$&ël"), ("Al B", None)],
)
def test_perturbation_follows_the_papers_example(subject, expected):
    fact = Fact(question=f"Who is {subject} married to?", answers=("x",), relation="P26", subject=subject)
    twin = perturbed(fact)
    assert (twin and (twin.question, twin.id)) == (expected and (f"Who is {expected} married to?", fact.id))


def test_every_training_relation_has_three_new_wordings():
    for relation, template in entity_questions.TRAINING_TEMPLATES.items():
        fact = Fact(question=template.format("{Zed}"), answers=("x",), relation=relation, subject="{Zed}")
        wordings = {rephrased_template(fact, level) for level in LEVELS} - {fact.question}
        assert len(wordings) == 3
        assert all("{Zed}" in wording for wording in wordings)
