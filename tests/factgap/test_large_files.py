"""What is kept on disk for a large file gives the results that it gives in memory."""

import json
import pickle
import tracemalloc
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import factgap
from factgap.splitting.turns import grouping
from factgap_core.facts import Fact, Finding
from factgap_core.storage import spilling, to_json, write_jsonl
from factgap_core.storage.spilling import Shelf, Spool, in_order, repeated, smallest_of_each
from tests.towns import town_facts


def spill_early(patch):
    for name, value in {"FITS": 5, "_BLOCK": 3, "_RUN": 7}.items():
        patch.setattr(spilling, name, value)
    patch.setattr(spilling.in_batches, "__defaults__", (16,))


@given(st.lists(st.tuples(st.text("abc", max_size=2), st.integers()), max_size=40), st.slices(40))
def test_they_behave_as_a_list_a_dict_and_sorted_do(pairs, part):
    with pytest.MonkeyPatch.context() as patch:
        spill_early(patch)
        spool, shelf = Spool(pairs), Shelf(pairs)
        assert (list(spool), spool[part], len(spool)) == (pairs, pairs[part], len(pairs))
        assert list(shelf.items()) == list(dict(pairs).items()) and len(shelf) == len(dict(pairs)) and "d" not in shelf
        assert list(in_order(pairs, itemgetter(0))) == sorted(pairs, key=itemgetter(0))
        keys = [key for key, _ in pairs]
        assert repeated(keys) == {key for key in keys if keys.count(key) > 1}
        two_of_each = [sorted(pair for pair in pairs if pair[0] == key)[:2] for key in set(keys)]
        drawn = smallest_of_each(pairs, itemgetter(0), itemgetter(1, 0), 2)
        assert drawn == sorted((pair for own in two_of_each for pair in own), key=itemgetter(1, 0))


def test_facts_and_findings_come_back_from_disk_as_they_went():
    fact = Fact(question="Where?", answers=("Peru",), history=(("Hi", "Hello"),))
    for record in (fact, Finding(id=fact.id, question=fact.question, label="known", lucky=False)):
        back = pickle.loads(pickle.dumps(record))
        assert (back, to_json(back), hash(back)) == (record, to_json(record), hash(record))
        assert back.model_copy(update={"id": "other"}).id == "other" != back.id


@pytest.mark.parametrize("kind", [Spool, Shelf, lambda pairs: in_order(pairs, lambda pair: pair[0][-1])])
def test_a_few_wide_rows_are_not_held_in_memory(kind, monkeypatch):
    monkeypatch.setattr(spilling, "_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        held = kind((str(number), f"{number:10000}") for number in range(2000))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 10000 / 3 and sum(1 for _ in held) == 2000


@pytest.mark.parametrize("options", [{"cap_unknown": 0.1}, {"abstain": True, "cap_unknown": 0.2}, {"sample": 30}])
def test_every_output_is_the_same(town_model, tmp_path, monkeypatch, options):
    facts = town_facts()[::3]
    rows = [{"question": fact.question, "answer": fact.answer, "shop": "abc"[n % 3]} for n, fact in enumerate(facts)]
    rows += [*rows[:9], *rows[:2], rows[4] | {"answer": "Chile"}, rows[0] | {"question": "Write me a poem."}]
    write_jsonl(file := tmp_path / "rows.jsonl", rows)
    write_jsonl(corrections := tmp_path / "mine.jsonl", [{"question": facts[2].question, "label": "known"}])
    options = options | {"keep_where": "shop=b", "group_by": "shop", "corrections": corrections}
    settings = {"probe": {"sets": 2, "shots": 1, "samples": 4}}

    def outputs(name):
        out = tmp_path / name
        audit = factgap.split(town_model, file, out, overrides=settings, **options)
        texts = {path.name: path.read_text().replace(name, "") for path in out.glob("[!.]*.*")}
        texts["labels.jsonl"] = [one.model_dump(exclude={"p_correct", "p_unexplored"}) for one in audit]
        texts["summary.json"] = audit.summary.model_dump(include={"duplicates", "contradictions", "groups", "known"})
        return texts, (out / "pools" / "test.jsonl").read_text()

    in_memory = outputs("the-first")
    spill_early(monkeypatch)
    assert outputs("the-second") == in_memory
    summary = json.loads((tmp_path / "the-second" / "summary.json").read_text())
    assert summary["known"] and summary["unknown"] and (summary["sampled"] or summary["duplicated"] == 11)


def test_groups_that_are_found_in_a_sample_take_in_the_other_questions(monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_QUESTIONS", 40)
    wordings = ["Where is {}?", "Who founded {}?"]
    facts = [
        Fact(question=one.format(fact.subject.title()), answers=("x",)) for fact in town_facts() for one in wordings
    ]
    assert [fact.relation for fact in grouping.grouped(facts)] == ["where is …", "who founded …"] * 200
