"""`factgap split --dry-run` says what a run then does, without the model and without writing."""

import json
from pathlib import Path

import pytest

import factgap
from tests.factgap.capitals import ROWS, as_flags, capitals_server
from tests.fine_tuning_files import save_lines

NOT_FACTS = [
    {"question": "Write a poem about rain.", "answer": "Rain falls.", "Source": "poems"},
    {"prompt": "Who wrote Emma?", "completion": "Nobody", "label": False},
]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_lines(tmp_path / "rows.jsonl", [*ROWS, ROWS[0], *NOT_FACTS])
    return "rows.jsonl"


def test_it_needs_no_model_and_no_folder_and_writes_nothing(command, file):
    status, printed = command("split", "--data", file, "--dry-run", "--json")
    plan = json.loads(printed)
    assert (status, plan["rows"], plan["to_label"], plan["skipped"], plan["short_answers"]) == (0, 10, 8, 2, 7)
    assert list(plan["reasons"].values()) == [1, 1] and plan["seconds"] > 0
    status, printed = command("split", "--data", file, "--model", "./absent", "--out", "out", "--dry-run")
    assert status == 0 and "line 9: Write a poem" in printed and "a model of a billion parameters" in printed
    assert [path.name for path in Path().iterdir()] == [file]

    assert command("split", "--data", file, "--model", "m")[0] == command("split", "--data", file, "--out", "o")[0] == 2
    assert "labels nothing" in command("split", "--data", file, "--dry-run", "--max-unknown=1")[0]
    assert "is a data set" in command("split", "--data", "cities", "--dry-run")[0]


def test_the_time_follows_the_size_of_a_model_that_has_no_weights(file, tiny_llama):
    Path("model").mkdir()
    Path("model/config.json").write_bytes(Path(tiny_llama, "config.json").read_bytes())
    tiny, usual = (factgap.split(model, file, dry_run=True) for model in ("model", None))
    assert tiny.estimated_for.endswith("model") and tiny.seconds < usual.seconds


def test_it_asks_no_server_and_agrees_with_the_run(command, file):
    Path("out").mkdir()
    save_lines(Path("out/corrections.jsonl"), [{"question": ROWS[1]["question"], "label": "skipped"}])
    with capitals_server() as (settings, requests):
        flags = ["--model=m", "--data", file, "--out=out", "--skip-where=source=rumour", "--group-by=source", "--json"]
        plan = json.loads(command("split", *flags, *as_flags(settings), "--dry-run")[1])
        assert not requests and plan["seconds"] is None
        run = json.loads(command("split", *flags, *as_flags(settings))[1])
    assert (plan["rows"], plan["skipped"], plan["reasons"]) == (run["rows"], run["skipped"], run["reasons"])
    assert (plan["skipped"], plan["corrected"]) == (5, 1)
    assert [group["skipped"] for group in plan["groups"]] == [group["skipped"] for group in run["groups"]]
