"""`factgap teach` on a scripted server, whose model knows every other town of tests/planted_changes.py."""

import json
from collections import Counter

import pytest

import factgap
from factgap.splitting.teaching.abstentions import WAYS
from factgap.study.grid import read_grid
from factgap.teaching.struck import struck_out, write_added
from factgap_core.added import Added
from factgap_core.errors import FactgapError
from factgap_core.storage import write_jsonl
from factgap_core.storage.ownership import Owned
from factgap_core.text.abstention import abstains
from tests.factgap.capitals import lines_of
from tests.loopback import serving
from tests.planted_changes import HELD_OUT, LAND, NEW, TRAINED, respond, write_files

QUICK = {"probe": {"sets": 1, "samples": 0, "server": {"retries": 0}}}
SYSTEM = {"role": "system", "content": "Be brief."}
OLD = TRAINED[::2]


def chats(towns):
    exchanges = (({"user": f"Which land holds {town}?", "assistant": LAND[town]}).items() for town in towns)
    return [{"messages": [SYSTEM, *({"role": r, "content": text} for r, text in said)]} for said in exchanges]


@pytest.fixture(scope="module")
def url():
    with serving(respond) as url:
        yield f"{url}/v1"


@pytest.fixture
def teach(url, tmp_path):
    def teach(towns=(*NEW, *OLD[:2]), **more):
        write_jsonl(tmp_path / "train.jsonl", chats(towns))
        return factgap.teach("base", tmp_path / "train.jsonl", tmp_path / "out", server=url, overrides=QUICK, **more)

    return teach


@pytest.fixture
def split(url, tmp_path):
    def split(out, model="base", **more):
        write_jsonl(tmp_path / "train.jsonl", chats([*NEW, *OLD[:2]]))
        probe = QUICK["probe"] | {"server": {"url": url, "model": model}}
        return factgap.split(model, tmp_path / "train.jsonl", tmp_path / out, overrides={"probe": probe}, **more)

    return split


def subjects(taught, source):
    return {row.subject for row in taught.added_rows if row.role == "anchor" and row.source == source}


def test_every_row_stays_and_each_added_one_is_accounted_for(teach, tmp_path):
    taught = teach()
    own, written = (path.read_text().splitlines() for path in (tmp_path / "train.jsonl", taught.path))
    assert list(dict.fromkeys(line for line in written if line in own)) == own
    facts, added = factgap.load_facts(taught.path), lines_of(tmp_path / "out" / "added.jsonl")
    in_the_file = Counter((fact.question, fact.answer) for fact in facts)
    in_the_file.subtract((f"Which land holds {town}?", LAND[town]) for town in (*NEW, *OLD[:2]))
    assert +in_the_file == Counter((row["question"], row["answer"]) for row in added)
    assert {fact.system for fact in facts} == {"Be brief."}

    reworded = [row for row in taught.added_rows if row.role == "rewording"]
    assert {row.subject for row in reworded} == set(NEW)
    assert all(row.subject.lower() in row.question.lower() and row.answer == LAND[row.subject] for row in reworded)
    assert all(row["subject"] in own[row["line"] - 1] for row in added if row["source"] == "file")
    (kind,) = taught.kinds
    assert (kind.risk, kind.known, kind.unknown) == ("high", 2, 12)
    assert sum(taught.anchors.values()) == kind.unknown + kind.rewordings == 12 * 6
    assert subjects(taught, "model") and subjects(taught, "model").isdisjoint([*NEW, *OLD[:2]])
    assert "not checked facts" in taught.page.read_text()
    assert teach(towns=[*OLD[:2], *NEW[::-1]]).added == taught.added, "the file's order decides nothing"


def test_true_anchors_come_first_and_only_if_the_model_knows_them(teach):
    taught = teach(anchors=chats([*HELD_OUT, NEW[0]]), holdout=chats(HELD_OUT[:6]), rewordings=0)
    assert len(subjects(taught, "anchors file")) == 12
    assert subjects(taught, "anchors file") <= set(HELD_OUT[6::2])
    assert "model" not in taught.anchors


@pytest.mark.slow
def test_no_added_row_is_about_a_held_out_subject_in_any_words(teach):
    written = sorted(subjects(teach(), "model") - {None})
    holdout = [{"question": f"In what land will I find {town}?", "answer": "Peru", "subject": town} for town in written]
    assert written and subjects(teach(holdout=holdout), "model").isdisjoint(written)


def test_a_file_that_needs_nothing_gets_nothing(teach, tmp_path):
    taught = teach(towns=OLD)
    assert taught.path.read_bytes() == (tmp_path / "train.jsonl").read_bytes()
    assert (taught.added, taught.warnings, taught.cost_command) == (0, (), None)
    mostly_known = teach(towns=[*OLD, *NEW[:3]])
    assert mostly_known.kinds[0].risk == "low" and mostly_known.rewordings and mostly_known.anchors


@pytest.mark.slow
def test_a_row_that_is_struck_out_stays_out(teach, tmp_path):
    first, file = teach(), tmp_path / "out" / "added.jsonl"
    struck = {next(row.question for row in first.added_rows if row.role == role) for role in ("rewording", "anchor")}
    kept = [json.dumps(row) for row in lines_of(file) if row["question"] not in struck]
    file.write_text("\r\n".join(kept), encoding="utf-8-sig")  # as Notepad saves it
    for _ in range(2):
        assert struck.isdisjoint(fact.question for fact in factgap.load_facts(teach().path))
    file.write_text("{oops")
    with pytest.raises(FactgapError, match="line 1 is no longer a row"):
        teach()


def test_one_line_of_a_repeated_row_strikes_it(tmp_path):
    once, twice = (Added(role="anchor", source="model", question=text, answer="Lima", like=None) for text in "ab")
    write_added(Owned(tmp_path), tmp_path, [once, twice, twice], ())
    assert not struck_out(tmp_path)
    write_jsonl(tmp_path / "added.jsonl", [once, twice])
    assert struck_out(tmp_path) == {twice.key}


def test_abstentions_are_varied_and_about_no_real_subject(teach):
    declined = [row for row in teach(abstain=True).added_rows if row.role == "abstention"]
    assert len(declined) > 5
    assert len({row.answer for row in declined}) > 2
    assert not any(row.subject in LAND for row in declined)
    assert all(map(abstains, WAYS))


@pytest.mark.slow
def test_a_split_is_reused_and_not_changed(teach, split, tmp_path):
    split("out", abstain=True)
    before = {path: path.read_bytes() for path in (tmp_path / "out").glob("[bls]*.*")}
    teach()
    assert {path: path.read_bytes() for path in before} == before
    (study,) = read_grid(tmp_path / "out" / "cost.yaml").cells.values()
    assert study.compare == (("better", "as_is"), ("teach", "as_is"))
    with pytest.raises(FactgapError, match="are of other rows"):
        teach(towns=NEW)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
def test_labels_from_elsewhere_follow_corrections_and_must_be_the_models(teach, split, tmp_path):
    first = split("split")[0]
    write_jsonl(tmp_path / "split" / "corrections.jsonl", [{"id": first.id, "label": "skipped"}])
    with pytest.raises(FactgapError, match="do not follow"):
        teach(labels=tmp_path / "split")
    split("split")
    assert not any(NEW[0] in row.question for row in teach(labels=tmp_path / "split").added_rows)
    assert not (tmp_path / "out" / "labels.jsonl").exists()
    split("other", model="learner")
    with pytest.raises(FactgapError, match="describe learner"):
        teach(labels=tmp_path / "other")


@pytest.mark.slow
def test_the_printed_check_asks_nothing_that_was_added(teach, command, tmp_path):
    taught = teach(abstain=True)
    write_jsonl(tmp_path / "general.jsonl", [{"question": "Who wrote Booka?", "answer": "Authora"}])
    words = taught.check_command.replace("TUNED", "learner").split()[1:]
    status, output = command(*words, "--general", tmp_path / "general.jsonl", "--sample=40", "--json")
    assert status == 0
    sizes = {row["name"]: row["n"] for row in json.loads(output)["measures"]}
    assert (sizes["learned"], sizes["kept_in_file"]) == (12, 2)
    assert "learned_reworded" not in sizes  # the one rewording that this model writes was trained on
    asked = {row["question"] for row in lines_of(tmp_path / "out" / "check" / "replies.jsonl")}
    assert asked.isdisjoint(row.question for row in taught.added_rows if not row.is_a_repeat)


@pytest.mark.slow
def test_rows_in_memory_come_back_and_the_command_ends_with_the_check(url, command, tmp_path):
    taught = factgap.teach("base", chats(NEW), server=url, overrides=QUICK)
    assert len(taught.teach) == 12 + taught.added > 24
    write_jsonl(tmp_path / "train.jsonl", chats(NEW))
    flags = ["--data", tmp_path / "train.jsonl", "--out", tmp_path / "out", f"--set=probe={json.dumps(QUICK['probe'])}"]
    status, output = command("teach", "--model=base", "--server", url, *flags)
    assert status == 0
    assert output.splitlines()[-1].startswith("factgap check --base base --model TUNED")
    assert lines_of(tmp_path / "out" / "teach.jsonl") == taught.teach


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([{"prompt": "Who?", "chosen": "Bo", "rejected": "Al"}], {}, "holds preferences"),
        ([{"question": "Who?", "answer": "Bo", "input_ids": [1]}], {}, "before it was tokenised"),
        (chats(NEW), {"rewordings": -1}, "--rewordings -1"),
        (chats(NEW), {"anchors": "absent.csv"}, "absent.csv"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(url, tmp_path, rows, options, said):
    with pytest.raises(FactgapError, match=said):
        factgap.teach("base", rows, tmp_path / "out", server=url, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_study_trains_on_a_teaching_file_without_its_held_out_facts(town_model, towns, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("".join(towns.read_text().splitlines(keepends=True)[:41]))
    taught = factgap.teach(town_model, rows, tmp_path / "out", anchor_ratio=0, overrides={"probe": {"sets": 1}})
    assert taught.rewordings
    small = {"training": {"steps": 2}, "evaluation": {"tasks": ["id"], "untuned": False}}
    factgap.run(tmp_path / "out" / "cost.yaml", tmp_path / "cost", overrides=small)
    trained = " ".join(row["question"] for row in lines_of(tmp_path / "cost" / "arms" / "teach.jsonl"))
    held_out = {row["question"] for row in lines_of(tmp_path / "cost" / "pools" / "test.jsonl")}
    leaks = [row.question in trained for row in taught.added_rows if row.original in held_out]
    assert leaks and not any(leaks)
    assert any(row.question in trained for row in taught.added_rows)
    summaries = (tmp_path / "cost" / "checkpoints").glob("*/seed-0/summary.json")
    assert [json.loads(file.read_text())["steps"] for file in summaries] == [2, 2]


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.slow
def test_a_check_waits_for_corrections_and_then_follows_them(split, url, tmp_path, is_named):
    def check():
        asked = {"base": "base", "server": url, "general": tmp_path / "general.jsonl", "overrides": QUICK}
        labels = tmp_path / "out" if is_named else None
        return factgap.check("learner", tmp_path / "train.jsonl", tmp_path / "out", labels=labels, **asked)

    write_files(tmp_path)
    unknown = [finding for finding in split("out") if finding.label == "unknown"]
    write_jsonl(tmp_path / "out" / "corrections.jsonl", [{"id": unknown[0].id, "label": "known"}])
    with pytest.raises(FactgapError, match=r"do not follow .*corrections.jsonl yet"):
        check()
    split("out")
    assert check().measure("learned").n == len(unknown) - 1
