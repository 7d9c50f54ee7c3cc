"""`factgap split --dry-run` says what a run then does, and writes nothing. Both time a few rows."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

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
    assert list(plan["reasons"].values()) == [1, 1] and plan["seconds"] is None
    status, printed = command("split", "--data", file, "--model", "./absent", "--out", "out", "--dry-run")
    assert status == 0 and "line 9: Write a poem" in printed and "No time is given" in printed
    assert [path.name for path in Path().iterdir()] == [file]

    assert command("split", "--data", file, "--model", "m")[0] == command("split", "--data", file, "--out", "o")[0] == 2
    assert "labels nothing" in command("split", "--data", file, "--dry-run", "--max-unknown=1")[0]
    assert "is a data set" in command("split", "--data", "cities", "--dry-run")[0]


def test_a_model_that_is_here_is_timed_and_nothing_is_kept(file, tiny_llama):
    plan = factgap.split(tiny_llama, file, dry_run=True, overrides={"probe": {"sets": 1}})
    assert plan.seconds > 0 and plan.estimated_for == plan.model
    assert [path.name for path in Path().iterdir()] == [file]


def test_no_model_is_loaded_or_downloaded_unless_all_are_here(file, tiny_llama, monkeypatch):
    monkeypatch.setattr("factgap.audit.duration.describe_file_split", None)
    Path("model").mkdir()
    Path("model/config.json").write_bytes(Path(tiny_llama, "config.json").read_bytes())
    assert factgap.split("model", file, dry_run=True).seconds is None
    assert factgap.split("owner/not-downloaded", file, dry_run=True).seconds is None
    judged = {"lenient": True, "overrides": {"factscore": {"judge": "owner/not-downloaded"}}}
    assert factgap.split(tiny_llama, file, dry_run=True, **judged).seconds is None


def test_a_model_that_cannot_be_loaded_leaves_the_counts(file):
    Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(b"")
    plan = factgap.split("model", file, dry_run=True)
    assert (plan.to_label, plan.seconds) == (8, None) and "could not be timed" in plan.warnings[-1]


@pytest.mark.slow
def test_a_long_run_says_its_time_from_rows_that_it_does_not_ask_again(tmp_path, monkeypatch, capsys):
    rows = [{"question": f"What is the capital of Land{n}?", "answer": f"Town{n}"} for n in range(70)]
    rows += ROWS[:3]
    with capitals_server() as (settings, requests):
        clock = SimpleNamespace(perf_counter=lambda: 6 * len(requests))  # ten requests take a minute
        monkeypatch.setattr("factgap.audit.duration.time", clock)

        def run(out):
            requests.clear()
            return list(factgap.split("m", rows, tmp_path / out, overrides=settings)), len(requests)

        timed, progress = run("timed"), capsys.readouterr().err
        run("timed")
        assert "Labelling" not in capsys.readouterr().err
        monkeypatch.setattr("factgap.audit.duration._SHORT_JOB", 100)
        assert run("not timed") == timed
    minutes = int(re.search(r"Labelling 73 short and 0 long answers should take about (\d+) minutes", progress)[1])
    assert minutes == pytest.approx(timed[1] / 10, rel=0.15)
    assert progress.index("should take") < progress.index("Probing")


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
