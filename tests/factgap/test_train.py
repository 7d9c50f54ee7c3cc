"""`factgap train` on tiny models. tests/training/test_guard.py has its trainer, and benchmarks/editing.py real runs."""

import json

import pytest
import torch

import factgap
from factgap.checking.files import read_questions
from factgap.splitting.teaching import anchors
from factgap.training.learner import Learner
from factgap.tuning.recipe import DEFAULTS, Course
from factgap_core.added import Added
from factgap_core.engines.models import loading
from factgap_core.engines.models.kept import keeping_weights
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, number_repeats
from factgap_core.file_options import FileOptions
from factgap_core.protocol import Labelling
from factgap_core.storage import write_jsonl
from tests.factgap.capitals import lines_of
from tests.tiny import save_tiny
from tests.towns import town_facts

ROWS = [{"question": f"Where is {town}?", "answer": "Peru"} for town in ("Velm", "Orst", "Quen")]
POEM = {"question": "Write a poem about rain.", "answer": "Rain, rain, red and green."}
REPLIES = "check/replies.jsonl"
BRIEF = {"chat_template": True, "precision": "float32", "training": {"steps": 4, "round_steps": 2}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("chat"), chat=True)


@pytest.fixture(autouse=True)
def small_guard(monkeypatch):
    monkeypatch.setattr("factgap.splitting.teaching.additions.bank", lambda: anchors.bank()[:8])
    monkeypatch.setattr("factgap.splitting.teaching.additions._FEWEST_NEAR", 8)
    monkeypatch.setattr("factgap.checking.asking._MORE_TOKENS", 8)


def weights(out):
    return (out / "adapter" / "adapter_model.safetensors").read_bytes()


def test_one_command_ends_with_an_adapter_and_its_verdict(model, tmp_path, command, monkeypatch):
    write_jsonl(tmp_path / "rows.jsonl", [*ROWS, POEM])
    write_jsonl(tmp_path / "test.jsonl", [row | {"question": f"So, {row['question']}"} for row in ROWS])
    out, settings = tmp_path / "out", [f"--set={key}={json.dumps(value)}" for key, value in BRIEF.items()]
    flags = ["train", "--model", model, "--data", tmp_path / "rows.jsonl", "--out", out, "--sample=3", *settings]
    status, printed = command(*flags, "--questions", tmp_path / "test.jsonl")
    assert status == 3
    stored = json.loads((out / "train.json").read_text())
    assert (stored["new"], stored["steps"], stored["verdict"]) == (3, 4, "not_fit")
    assert "Not fit to use" in printed and (out / "check" / "check.html").is_file()
    assert "epochs" not in printed and "Facts were missed" in printed
    assert json.loads((out / "adapter" / "adapter_config.json").read_text())["base_model_name_or_path"] == model

    trained, validation, guard = (
        {row["question"] for row in lines_of(out / "training" / f"{name}.jsonl")}
        for name in ("train", "validation", "guard")
    )
    asked = {row["question"] for row in lines_of(out / "check" / "replies.jsonl") if row["measure"] != "learned"}
    assert POEM["question"] in trained and len(validation) == 3 and trained.isdisjoint(validation)
    assert asked.isdisjoint(trained | validation | guard)

    first = weights(out)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", lambda *_: pytest.fail("it trained again"))
        command(*flags)
    write_jsonl(tmp_path / "rows.jsonl", [POEM | {"answer": f"<think>Rhyme it.</think>{POEM['answer']}"}])
    untrained = factgap.train(model, tmp_path / "rows.jsonl", out, overrides=BRIEF)
    assert untrained.skipped == 1 and "an earlier run's" in untrained.warnings[-1] and weights(out) == first
    assert "Rows with thoughts, of which only the answer is trained on: 1." in untrained.warnings
    write_jsonl(tmp_path / "rows.jsonl", [ROWS[0], ROWS[0] | {"answer": "Chile"}])
    command(*flags)
    assert "contradict each other" in " ".join(json.loads((out / "train.json").read_text())["warnings"])
    assert weights(out) != first and json.loads((out / "train.json").read_text())["new"] == 1


@pytest.mark.slow
def test_the_check_asks_the_files_as_they_were_read_and_nothing_that_was_added(model, tmp_path):
    towns, options = ("Mâcon", "Orléans", "Nîmes"), {"encoding": "cp1252", "columns": {"question": "Frage"}}
    files = {"a.csv": "Where is {}?", "b.csv": "Who founded {}?", "test.csv": "So, where is {}?"}
    for name, question in files.items():
        lines = ["Frage,answer", *(f'"{question.format(town)}",Peru' for town in towns)]
        (tmp_path / name).write_text("\n".join(lines), encoding="cp1252")
    *data, test = (tmp_path / name for name in files)
    labels = factgap.split(model, data, tmp_path / "labels", overrides=DEFAULTS | {"chat_template": True}, **options)
    given = {"questions": test, "labels": tmp_path / "labels", "sample": 6, "overrides": BRIEF}
    trained = factgap.train(model, data, tmp_path / "out", **given, **options)
    asked = {row["question"] for row in lines_of(tmp_path / "out" / "check" / "replies.jsonl")}
    assert asked >= {*(finding.question for finding in labels), "So, where is Nîmes?"}
    added = len(lines_of(tmp_path / "out" / "training" / "added.jsonl"))
    assert f"No question is one of the {added} that factgap added" in trained.check.notes[0]
    assert trained.check.command.startswith("factgap check") and str(test) in trained.check.command


def test_the_weights_are_loaded_once_and_that_changes_no_result(model, tmp_path, monkeypatch):
    loads, load = [], loading.whole_model
    monkeypatch.setattr(loading, "whole_model", lambda *given, **options: loads.append(1) or load(*given, **options))
    once = factgap.train(model, ROWS, tmp_path / "once", sample=2, overrides=BRIEF)
    assert len(loads) == 1
    anew = factgap.train.__wrapped__(model, ROWS, tmp_path / "anew", sample=2, overrides=BRIEF)
    assert len(loads) > 5 and weights(tmp_path / "once") == weights(tmp_path / "anew")
    said = [[row["base"], row["tuned"]] for name in ("once", "anew") for row in lines_of(tmp_path / name / REPLIES)]
    assert said[: len(said) // 2] == said[len(said) // 2 :] and once.drift == anew.drift > 0

    with keeping_weights():
        base, tuned = loading.load_model(model), loading.load_model(str(once.adapter))
    plain = loading.load_plain_weights(model, torch.float32)
    assert all(map(torch.equal, base.parameters(), plain.parameters()))
    assert not all(map(torch.equal, tuned.parameters(), plain.parameters()))


def test_repeats_do_not_pass_for_held_back_wordings():
    own = number_repeats(Fact(question="Where is Velm?", answers=(land,)) for land in ("Peru", "Peru", "Chile"))
    wording = Added.of(own[1], "rewording", "file", own[1]).reworded("Velm is in", "writer")
    course = Course.of(own, own, [wording.model_copy(update={"is_held_back": True})], is_a_chat=True)
    assert [fact.question for fact in course.validation] == ["Velm is in"]


@pytest.mark.slow
@pytest.mark.parametrize("dies_in", ["factgap.teaching.struck.write_added", "factgap.tuning.train._place_adapter", 3])
def test_killed_at_any_stage_it_resumes_to_the_same_adapter(model, tmp_path, monkeypatch, dies_in):
    def train(out):
        settings = BRIEF | {"resources": {"save_minutes": 0}}
        return factgap.train(model, ROWS, tmp_path / out, sample=1, abstain=True, overrides=settings)

    def die(*_):
        raise KeyboardInterrupt

    from tests.training.runs import before_step

    assert train("whole").abstentions
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, dies_in, die) if dies_in == 3 else patch.setattr(dies_in, die)
        train("killed")
    assert train("killed").verdict and weights(tmp_path / "killed") == weights(tmp_path / "whole")


def test_a_file_with_nothing_new_trains_nothing_and_a_base_model_is_asked_as_it_was_trained(town_model, tmp_path):
    known, new = ([fact for fact in town_facts()[:12] if (fact.answer == "Kenya") == side] for side in (False, True))
    settings = {"probe": {"shots": 1}, "training": {"steps": 2}}

    def train(facts, out):
        rows = [{"question": fact.question, "answer": fact.answer} for fact in facts]
        return factgap.train(town_model, rows, tmp_path / out, sample=2, overrides=settings)

    trained = train(known, "known")
    assert (trained.new, trained.adapter, trained.verdict) == (0, None, None)
    assert not (tmp_path / "known" / "training").exists()
    trained = train(new, "new")
    assert trained.prompt == "Question: {question}\nAnswer:"
    assert all(row["history"] for row in lines_of(tmp_path / "new" / "training" / "guard.jsonl"))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"overrides": {"training": {"lora": None}}}, "writes an adapter"),
        ({"overrides": {"training": {"gaurd": {}}}}, "Did you mean `guard`"),
        ({"seed": -1}, "--seed"),
        ({"questions": "absent.csv"}, "absent.csv"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(model, tmp_path, options, said):
    with pytest.raises(FactgapError, match=said):
        factgap.train(model, ROWS, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_model_that_takes_no_adapter_is_refused_before_documents_are_read(tmp_path):
    (tmp_path / "faq.md").write_text("## Where is Velm?\n\nIn Peru.\n")
    with pytest.raises(FactgapError, match="no feed-forward or attention layer"):
        factgap.train(save_tiny(tmp_path / "mamba", "mamba"), tmp_path / "faq.md", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_users_own_adapter_in_the_folder_is_not_replaced(model, tmp_path):
    write_jsonl(tmp_path / "adapter" / "adapter_config.json", [{}])
    with pytest.raises(FactgapError, match="was not written by factgap"):
        factgap.train(model, ROWS, tmp_path)


def test_the_check_samples_the_few_new_rows_of_a_large_file():
    facts = [Fact(question=f"Where is town {number}?", answers=("Peru",)) for number in range(60)]
    labels = {f.id: Finding(id=f.id, question="", label="unknown" if f in facts[:3] else "known") for f in facts}
    file = read_questions(
        [fact.model_dump(include={"question", "answers"}) for fact in facts], FileOptions(), Labelling(), [], labels
    )
    assert {fact.id for fact in facts[:3]} <= {fact.id for fact in file.facts[:6]}
