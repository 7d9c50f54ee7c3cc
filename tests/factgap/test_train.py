"""`factgap train` on tiny models. tests/training/test_guard.py has its trainer, and benchmarks/editing.py real runs."""

import json

import pytest

import factgap
from factgap.splitting.teaching import anchors
from factgap.training.learner import Learner
from factgap_core.errors import FactgapError
from factgap_core.storage import write_jsonl
from tests.factgap.capitals import lines_of
from tests.tiny import save_tiny
from tests.towns import town_facts

ROWS = [{"question": f"Where is {town}?", "answer": "Peru"} for town in ("Velm", "Orst", "Quen")]
POEM = {"question": "Write a poem about rain.", "answer": "Rain, rain, red and green."}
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
    write_jsonl(tmp_path / "rows.jsonl", ROWS[:1])
    command(*flags)
    assert weights(out) != first and json.loads((out / "train.json").read_text())["new"] == 1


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


def test_a_users_own_adapter_in_the_folder_is_not_replaced(model, tmp_path):
    write_jsonl(tmp_path / "adapter" / "adapter_config.json", [{}])
    with pytest.raises(FactgapError, match="was not written by factgap"):
        factgap.train(model, ROWS, tmp_path)
