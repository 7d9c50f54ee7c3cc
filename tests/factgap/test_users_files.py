"""A user's files are put into each command's output folder, and none is ever changed.

A command first runs with no files in its way, which shows what it writes. The user's files are then put beside those,
and under some of their very names. FACTGAP_TEST_CLASHES says how many names are drawn for each command.
"""

import os
import random
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from factgap.training import finetune
from factgap_core.storage import write_jsonl, write_text
from factgap_core.storage.ownership import RECORD_FOLDER
from factgap_core.workspace import Workspace
from tests.analysis.workspaces import make_workspace
from tests.factscore_ext.scripted import by_words, chat
from tests.loopback import recording
from tests.towns import town_study

CLASHES = int(os.environ.get("FACTGAP_TEST_CLASHES", 1))
STRAYS = ("notes.txt", ".lock", ".notes.partial", ".labels.jsonl.123.partial", "drafts/.film.mp4.partial")
PROBE = "--set=probe={sets: 1, shots: 1, samples: 0}"
SMALL = {
    "arms": ["all"],
    "sizes": {"train": 6, "validation": 2, "test": 3},
    "probe": {"sets": 1, "shots": 1, "samples": 0},
    "demonstrations": {"shots": 1, "sets": 1},
    "training": {"epochs": 1},
    "evaluation": {"tasks": ["id"], "checkpoints": ["convergence"], "untuned": False},
}


@pytest.fixture
def commands(command, town_model, towns, town_workspace, tmp_path, monkeypatch):
    """Each command: what its folder holds beforehand, and how it is run. A second run has work to do again."""
    monkeypatch.setattr("factgap.analysis.report.page.render", lambda figure, kind: b"")  # drawing takes seconds
    rows, study, claims = tmp_path / "rows.csv", tmp_path / "study.yaml", tmp_path / "claims.jsonl"
    rows.write_text("".join(towns.read_text().splitlines(keepends=True)[:21]))
    study.write_text(yaml.safe_dump(town_study(town_model, rows) | SMALL))
    write_jsonl(claims, [{"topic": "Bo", "output": "Bo ran.", "claim": "Bo ran.", "evidence": "Bo ran."}])
    other = shutil.copy(rows, tmp_path / "other.csv")
    logs = [town_workspace.root / "scores" / arm / "seed-0/convergence/custom_id" for arm in ("known", "unknown")]

    def run(*arguments):
        return command(*arguments)[0]

    def stale(again):
        return [f"--set=probe.seed={again:d}", f"--set=training.epochs={1 + again}"]

    def rescored(again):
        return f"--set=evaluation.batch_size={1 + again}"

    def scored(out):
        make_workspace(out, n=12, model=town_model, tasks=["custom_id"])

    def trained(out):
        assert run("run", study, "--out", out) == 0

    def train(again):
        files = ["--train", rows, "--validation", rows, "--out", ".", "--model", town_model, "--epochs", 1]
        result = CliRunner().invoke(finetune.app, list(map(str, files)), catch_exceptions=False)
        return result.exit_code and result.output

    demo = [f"--set={key}={yaml.safe_dump(value, default_flow_style=True)}" for key, value in SMALL.items()]
    demo += [f"--set=model={town_model}", f"--set=data={rows}"]
    grid = [f"--set=data=[{rows}, {other}]"]
    split = ["split", "--model", town_model, "--out", ".", PROBE]
    teach = ["teach", *split[1:], "--anchor-ratio=0"]
    cities = ["--data=cities", "--set=sizes={train: 4, validation: 2, test: 2}"]
    with recording(chat(by_words)) as (url, _):
        judge = [claims, "--judge=j", f"--judge-url={url}", f"--cache={tmp_path / 'cache'}", "--out=out.json"]
        yield {
            "demo": (None, lambda again: run("demo", "--out", ".", *demo, *stale(again))),
            "run a grid": (None, lambda again: run("run", study, "--out", ".", *grid, rescored(again))),
            "split a file": (None, lambda again: run(*split, "--data", rows, *["--abstain"] * again)),
            "teach": (None, lambda again: run(*teach, "--data", rows, *["--abstain"] * again)),
            "split a data set": (None, lambda again: run(*split, *cities, *stale(again))),
            "eval": (trained, lambda again: run("eval", ".", rescored(again))),
            "report": (scored, lambda again: run("report", ".")),
            "graph": (scored, lambda again: run("graph", ".")),
            "compare": (None, lambda again: run("compare", *logs)),
            "factscore": (None, lambda again: run("factscore", *judge, "--splitter=sentences")),
            "factscore verify": (None, lambda again: run("factscore", "verify", *judge)),
            "export": (None, lambda again: run("export", town_model, "--out", ".")),
            "training.finetune": (None, train),
        }


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if RECORD_FOLDER not in path.parts}


NAMES = ["demo", "run a grid", "split a file", "split a data set", "eval", "report", "graph", "compare", "factscore"]
NAMES += ["factscore verify", "export", "training.finetune", "teach"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_no_file_of_the_users_is_changed(commands, name, tmp_path, monkeypatch):
    (prepare, run), draw = commands[name], random.Random(name)

    def status_with(mine, folder, again):
        for file in mine:
            write_text(folder / file, f"my own {file.name}")
        monkeypatch.chdir(folder)
        status = run(again)
        assert {file: (folder / file).read_text() for file in mine} == {file: f"my own {file.name}" for file in mine}
        return status

    start = tmp_path / "start"
    start.mkdir()
    if prepare:
        prepare(start)
    first = shutil.copytree(start, tmp_path / "first")
    assert status_with([], first, again=False) == 0
    changed = (file for file in files_in(start) if (start / file).read_bytes() != _bytes(first / file))
    written = sorted(files_in(first) - files_in(start) | set(changed))

    beside = [folder / stray for folder in {Path(), *(file.parent for file in written)} for stray in STRAYS]
    status = status_with(beside, shutil.copytree(first, tmp_path / "beside"), again=True)
    assert status == 0 or name == "export", "files that are not in its way do not stop a command"

    for number, file in enumerate(draw.sample(written, min(CLASHES, len(written)))):
        if not (start / file).exists():  # the user had the name first
            folder = shutil.copytree(start, tmp_path / f"early-{number}")
            if (first / "workspace.json").exists() and file.name != "workspace.json" and draw.random() < 0.75:
                Workspace.create(folder)
            status_with([file], folder, again=False)
        if file.name not in ("study.json", "cost.yaml"):  # or it is an edit, which these invite
            status_with([file], shutil.copytree(first, tmp_path / f"late-{number}"), again=True)


def _bytes(file):
    return file.read_bytes() if file.exists() else None


def test_a_grid_leaves_the_users_report_and_says_so_before_any_work(commands, tmp_path, monkeypatch):
    write_text(tmp_path / "out" / "report.html", "mine")
    monkeypatch.chdir(tmp_path / "out")
    assert "report.html was not written by factgap" in commands["run a grid"][1](False)
    assert files_in(Path()) == {Path("report.html")}


@pytest.mark.parametrize("key", ["model=checkpoints/known/seed-0/convergence", "data=pools/train.jsonl"])
def test_a_study_does_not_replace_what_it_reads(command, town_workspace, tmp_path, monkeypatch, key):
    monkeypatch.chdir(shutil.copytree(town_workspace.root, tmp_path / "copy"))
    assert "would write there too" in command("run", "study.json", f"--set={key}")[0]
