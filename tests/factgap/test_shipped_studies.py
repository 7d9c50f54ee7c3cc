"""The study files and examples that come with factgap, used from a folder that is no clone."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from factgap.cli import app
from factgap.settings import parse_overrides
from factgap.shipped_files import shipped_studies
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap_core.errors import FactgapError
from factgap_core.protocol import LEVELS
from factgap_core.storage import write_text
from factgap_core.workspace import Workspace
from lm_eval_tasks.catalogue import spec_of

ROOT = Path(__file__).parents[2]
PAPER = [name for name in shipped_studies() if name.startswith("paper/")]
MINE = "model: mine\ndata: cities\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def models(name):
    return {study.model for study in read_grid(Path(name)).cells.values()}


@pytest.mark.parametrize("name", PAPER)
def test_a_papers_file_gives_the_line_that_uses_the_papers_writer_and_judge_if_it_has_either(name):
    """The line is only parsed. No server is called."""
    lines = re.findall(r"^#   factgap run (.*)", shipped_studies()[name].read_text(), re.MULTILINE)
    (line,) = lines or [name]
    given = typer.main.get_command(app).commands["run"].make_context("run", shlex.split(line)).params
    assert str(given["study"]) == name
    used = set()
    for folder, study in read_grid(Path(name), None, parse_overrides(given["overrides"] or [])).cells.items():
        plan, reworded = Plan(study, Workspace(folder)), any(spec_of(t).questions in LEVELS for t in study.tasks)
        if plan.analyses or reworded:
            assert study.demonstrations.writer.model == "gpt-4o"
            assert bool(plan.rephrasings) == reworded
            used.add("writer")
        if study.data == "wikibios":
            assert study.factscore.judge.model == study.factscore.splitter.model == "gpt-3.5-turbo-0125"
            used.add("judge")
    assert bool(lines) == bool(used)


@pytest.mark.parametrize("name", ["paper/all", "paper/all.yaml", "studies/paper/all.yaml", "./studies/paper/all"])
def test_a_shipped_study_is_found_with_its_includes_and_writes_to_the_working_directory(name):
    grid = read_grid(Path(name))
    assert grid == read_grid(ROOT / "studies" / "paper" / "all.yaml")
    assert (grid.out, grid.reuse) == (Path("runs/paper/all"), Path("runs/paper"))


@pytest.mark.parametrize("own", ["paper/qa", "paper/qa.yaml", "studies/paper/qa.yaml"])
def test_a_users_own_file_wins(own):
    write_text(Path(own), MINE)
    assert models("paper/qa") == {"mine"}


def test_includes_follow_the_same_rule():
    write_text(Path("own/study.yaml"), "include: [paper/perturbed, studies/small/popqa.yaml]")
    assert models("own/study.yaml") == {"meta-llama/Llama-3.3-70B-Instruct", "HuggingFaceTB/SmolLM2-135M"}
    write_text(Path("studies/paper/perturbed.yaml"), MINE)
    assert "mine" in models("paper/all") and "meta-llama/Llama-3.3-70B-Instruct" not in models("paper/all")


def test_a_missing_file_of_the_users_is_never_replaced_by_a_shipped_one(tmp_path):
    with pytest.raises(FactgapError, match=r"There is no file qa\.yaml\.\n.*ships paper/qa"):
        models("qa.yaml")
    with pytest.raises(FactgapError, match="There is no file"):
        models(tmp_path / "studies/paper/qa.yaml")
    Path("studies/paper").mkdir(parents=True)
    Path("studies/paper/qa.yaml").symlink_to("gone")
    with pytest.raises(FactgapError, match=r"studies/paper/qa\.yaml"):
        models("paper/qa")


def test_they_can_be_listed_printed_and_copied_without_replacing_a_file(command):
    files = {file.relative_to(ROOT): file.read_text() for file in ROOT.glob("studies/*/*.yaml")}
    listed = [line.split()[0] for line in command("studies")[1].splitlines()]
    assert {Path("studies", f"{name}.yaml") for name in listed} == files.keys()
    assert command("studies", "paper/qa") == (0, files[Path("studies/paper/qa.yaml")])
    assert "ships no study named qa" in command("studies", "qa")[0]
    write_text(Path("studies/paper/qa.yaml"), MINE)
    assert command("studies", "--copy", "studies")[0] == 0
    copied = {file: file.read_text() for file in Path().rglob("*") if file.is_file()}
    assert copied == files | {Path("studies/paper/qa.yaml"): MINE}


def test_the_manuals_examples_are_copied_without_replacing_a_file(command):
    files = {file.relative_to(ROOT): file.read_bytes() for file in (ROOT / "examples").iterdir()}
    write_text(Path("examples/pages.jsonl"), "mine")
    status, output = command("examples")
    assert (status, "mixed.jsonl" in output, "pages.jsonl" in output) == (0, True, False)
    copied = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    assert copied == files | {Path("examples/pages.jsonl"): b"mine"}


@pytest.mark.parametrize("folder", ["studies", "examples"])
def test_the_wheel_puts_them_where_they_are_looked_for(folder):
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert wheel["force-include"][folder] == f"factgap/{folder}"
