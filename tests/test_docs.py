"""The manual's links, study files, commands and Python examples."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from factgap.cli import app
from factgap.study.grid import read_grid
from factscore_ext.support import loaded_scorer
from tests.factscore_ext.scripted import TableSplitter, WordJudge
from tests.tiny import save_tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("[a-z]*/README.md")), *sorted((ROOT / "docs").glob("*.md"))]
MODEL = re.compile(r"HuggingFaceTB/[\w.-]+")


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [(page.stem, block) for page in PAGES for block in pattern.findall(page.read_text(encoding="utf-8"))]


LINES = [line for _, block in blocks("sh") for line in block.replace("\\\n", " ").splitlines()]
COMMANDS = list(dict.fromkeys(shlex.join(shlex.split(line, comments=True)) for line in LINES if line[:8] == "factgap "))
QUICK = [line for line in COMMANDS if ("examples/" in line or "--dry-run" in line) and " train " not in line]
EXAMPLES = [(page, block) for page, block in blocks("python") if page != "tutorial"]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder to run the examples in. FActScore's models are replaced by rules, to keep the examples quick."""
    for name in ("examples", "studies"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("factscore_ext.cache.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("factscore_ext.scorer.open_splitter", lambda *_: TableSplitter({}))
    monkeypatch.setattr("factscore_ext.scorer.open_judge", lambda *_: WordJudge())
    loaded_scorer.cache_clear()
    yield
    loaded_scorer.cache_clear()


@pytest.mark.parametrize("script", ["settings.py", "results.py", "editing.py"])
def test_a_generated_page_is_up_to_date(script):
    made = runpy.run_path(str(ROOT / "docs" / script))
    assert made["PAGE"].read_text(encoding="utf-8") == made["page"](), f"run python docs/{script}"


def test_every_kept_report_has_a_row_among_the_gaps():
    made = runpy.run_path(str(ROOT / "docs" / "results.py"))
    assert set(re.findall(r"^\| `(\w+)`", made["gaps"](), re.MULTILINE)) == made["REPORTS"].keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_study_files_are_valid(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    for study in re.findall(r"```yaml\n(model: .*?)```", text, re.DOTALL):
        (tmp_path / "study.yaml").write_text(study)
        (tmp_path / "facts.csv").touch()
        assert read_grid(tmp_path / "study.yaml").cells


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_has_real_flags_and_names_real_files(line):
    command, words = typer.main.get_command(app), shlex.split(line)[1:]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0) if words[0] in command.commands else "score"]
    flags = {flag for parameter in command.params for flag in parameter.opts}
    assert {word for word in words if word.startswith("--")} <= flags
    assert all((ROOT / word).exists() for word in words if word.startswith(("studies/", "examples/")))


@pytest.mark.parametrize("line", QUICK)
@pytest.mark.slow
def test_a_quick_command_runs(line, clone, command, tiny_llama):
    status, output = command(*shlex.split(MODEL.sub(tiny_llama, line))[1:])
    assert status == 0
    assert output


@pytest.mark.parametrize(("page", "example"), EXAMPLES, ids=lambda text: text.partition("\n")[0])
def test_a_python_example_runs(page, example, clone, tiny_llama, capsys):
    exec(compile(MODEL.sub(tiny_llama, example), page, "exec"), {})
    assert capsys.readouterr().out


@pytest.mark.slow
def test_the_tutorial_runs_from_its_first_step_to_its_last(tmp_path, monkeypatch, command):
    """With a tiny model and two training steps, which is fit for nothing."""
    monkeypatch.chdir(tmp_path)
    page = MODEL.sub(save_tiny(tmp_path / "tiny", chat=True), (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
    set_up, train, ask, export = re.findall(r"```(?:sh|python)\n(.*?)```", page, re.DOTALL)
    _install, copy_examples = set_up.splitlines()
    command(*shlex.split(copy_examples)[1:])
    brief = ["--sample=2", "--set=training.steps=2", "--set=chat_template=true"]
    assert "Not fit to use" in command(*shlex.split(train.replace("\\\n", " "))[1:], *brief)[1]
    exec(ask, {})
    command(*shlex.split(export)[1:])
    assert json.loads(Path("runs/harbour/model/config.json").read_bytes())["model_type"] == "llama"
