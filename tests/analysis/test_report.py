import csv
import io
import json
import re
import shutil
import subprocess
import sys

import pytest
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from factgap.analysis.blocks import Entry, Table
from factgap.analysis.cell import Cell
from factgap.analysis.formats import as_csv, as_latex, as_markdown
from factgap.analysis.report import build_report
from factgap.analysis.report.paper_tables import paper_tables
from factgap.analysis.report.reproduce import recipe
from factgap.cli.report import end_with_report
from factgap_core.facts import Fact
from factgap_core.protocol import Arm
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Similarity, Workspace
from tests.analysis import browser
from tests.analysis.workspaces import make_facts, make_workspace

MARKUP = '</script><img id="injected" src="x.png"> [bold]$\\frac$ {{ 7 * 7 }}'
SHOWS_THE_CHOSEN_VIEW = """
    const [chosen, count] = [document.querySelector("select").selectedIndex, document.querySelector(".count")];
    return chosen > 0 && count.textContent.startsWith(`${listData("questions").views[chosen].rows.length} of`);
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A study whose every name is markup of some kind."""
    odd = Fact(question=f"Where is {MARKUP} São Tomé?", answers=(MARKUP,), relation="=1+1")
    workspace = make_workspace(
        tmp_path_factory.mktemp("study"),
        lambda s: [
            s.arm == "known",
            s.arm == "known" and s.checkpoint == "early_stop",
            *(i % (2 + (s.arm == "known")) > 0 for i in range(58)),
        ],
        facts=[
            odd,
            *make_facts(1, relations=1),
            *(f.model_copy(update={"relation": "=1+1"}) for f in make_facts(58, "X")),
        ],
        tasks=("custom_id", "custom_id_cot", "eq_ood"),
        model=MARKUP,
        caveat="\x1b[31mA stand-in.",
    )
    rows = [
        Similarity(task=t, embedder=MARKUP, n=9, mean_pairwise_cosine=0.1, cosine_of_means=0.8)
        for t in ("custom_id", "eq_ood")
    ]
    write_jsonl(workspace.similarity_file, rows)
    return build_report(workspace.root)


def test_the_page_is_offline_and_searchable(report):
    browser.check_page(report.page)


def test_markup_is_shown_as_text_and_the_check_sees_a_request(report):
    with browser.opened(report.page) as page:
        (found,) = browser.search(page, "sao tome")
        assert found.count(MARKUP) == 3
        assert MARKUP in page.find_element("css selector", ".answer").text
        assert not page.find_elements("id", "injected")
        assert browser.faults(page) == []

        assert "trained once, with one seed" in page.find_element("tag name", "header").text

        assert browser.search(page, "no such words") == []
        assert "on which the arms agree are not listed" in page.find_element("css selector", ".count").text
        browser.search(page, "")
        Select(page.find_element("name", "view")).select_by_index(1)
        (report.page.parent / "elsewhere.html").write_text("")
        page.execute_script("addEventListener('unload', () => {})")  # so that Back loads the page anew
        page.get(report.page.with_name("elsewhere.html").as_uri())
        page.back()
        WebDriverWait(page, 20).until(lambda _: page.execute_script(SHOWS_THE_CHOSEN_VIEW))

        leaky = report.page.with_name("leaky.html")
        leaky.write_text('<img src="absent.png"><script>console.error("broken")</script>')
        page.get(leaky.as_uri())
        faults = " ".join(browser.faults(page))
        assert "absent.png" in faults and "broken" in faults


def test_the_json_has_the_promised_rows(report):
    gaps = json.loads(report.page.with_suffix(".json").read_text())["gaps"]
    promised = "model data seed task metric demo_source demo_set checkpoint arm_a arm_b n a b gap ci_low ci_high"
    promised += " balanced_gap balanced_ci_low balanced_ci_high"
    assert {" ".join(row) for row in gaps} == {promised}
    assert (gaps[0]["a"], gaps[0]["b"]) == pytest.approx((40 / 60, 29 / 60))
    with (report.page.parent / "report-files/gaps.csv").open(newline="") as file:
        assert [float(row["ci_low"]) for row in csv.DictReader(file)] == [row["ci_low"] for row in gaps]


def test_every_link_leads_to_a_file_and_no_path_of_this_disk_is_named(report):
    page, folder = report.page.read_text(), report.page.parent
    links = re.findall(r'href="(report-files/[^"]+)"', page)
    assert all((folder / link).is_file() for link in links)
    figures = {path.stem for path in folder.glob("report-files/*.pdf") if path.read_bytes().startswith(b"%PDF")}
    assert figures == {"gap-by-prompt", "gap-by-distance", "training"}
    assert "'=1+1" in (folder / "report-files/relations-convergence.csv").read_text()
    assert str(folder) not in page


def test_the_terminal_shows_names_as_they_are(report, capsys):
    end_with_report(report)
    out, err = capsys.readouterr()
    assert f"{MARKUP} scores 65.0%" in out
    assert "A stand-in." in err and "\x1b" not in out + err


def test_text_stays_text_in_every_format():
    table = Table("t", "50% & more", ["Name", "Gap"], [["=SUM(A1)", "−3.5"], ["[a]_{b} \\x | <i>", "@x"]])
    assert list(csv.reader(io.StringIO(as_csv(table))))[1:] == [
        ["'=SUM(A1)", "-3.5", ""],
        ["[a]_{b} \\x | <i>", "", "'@x"],
    ]
    assert r"| \[a\]\_{b} \\x \| \<i\> | @x |" in as_markdown(table)
    assert r"{[}a{]}\_\{b\} \textbackslash{}x \textbar{} \textless{}i\textgreater{} & @x \\" in as_latex(table)
    assert r"\caption{50\% \& more.}" in as_latex(table)


def test_a_figure_is_a_number_in_csv():
    rows = [["7 days", Entry("−8.8*", "[−13.0, −4.5]"), "14,545"], ["b", "–", Entry("3.0", "paper 2.5")]]
    assert list(csv.reader(io.StringIO(as_csv(Table("t", "", ["Name", "Gap", "n"], rows))))) == [
        ["Name", "Gap", "Gap, low", "Gap, high", "Gap, starred", "n", "n, remark"],
        ["7 days", "-8.8", "-13.0", "-4.5", "1", "14545", ""],
        ["b", "", "", "", "", "3.0", "paper 2.5"],
    ]


def test_the_recipe_names_the_precision_that_was_used(tmp_path):
    workspace = make_workspace(tmp_path, n=10, tasks=["custom_id"])
    write_json(workspace.study_file, {"precision": "fastest", "factscore": {"precision": "auto"}})
    found, used = recipe(Cell.read(workspace), tmp_path), workspace.split().precision
    assert found.command.endswith(f"--set precision={used}")
    assert json.loads(found.study) == {"precision": used, "factscore": {"precision": "auto"}}


def test_the_papers_figures_stand_only_beside_its_own_models_and_data(tmp_path):
    def asides(name, **options):
        workspace = make_workspace(tmp_path / name, n=10, tasks=["eq_id"], family="eq", **options)
        (table,) = paper_tables([Cell.read(workspace)])
        return [entry.aside for row in table.rows[:2] for entry in row[2:]]

    llama = "meta-llama/Llama-3.1-8B"
    assert asides("a", model=llama) == ["paper 28.25", "paper 24.80", "paper 40.30", "paper 38.50"]
    assert asides("b", model="tiny") == asides("c", model=llama, caveat="A stand-in.") == [""] * 4


def test_table_4_has_both_arms_on_both_and_the_diagonal_as_its_gap(tmp_path):
    right = {("c", "eq_clean"): 9, ("c", "eq_perturbed"): 1, ("p", "eq_clean"): 7, ("p", "eq_perturbed"): 4}
    workspace = make_workspace(
        tmp_path,
        lambda s: [i < right.get((s.arm, s.task), 0) for i in range(10)],
        n=10,
        arms={"c": Arm(facts="clean"), "p": Arm(facts="perturbed")},
        tasks=["eq_clean", "eq_perturbed"],
        family="eq",
    )
    (table,) = paper_tables([Cell.read(workspace)])
    assert [row[-1].text for row in table.rows] == ["40.0", "70.0", "10.0", "90.0", "50.0"]


def test_a_grids_warning_names_its_model_unless_it_holds_for_all(tmp_path, capsys):
    for model in ("one", "two"):
        workspace = make_workspace(
            tmp_path / model / "towns", model=model, n=20, tasks=["custom_id"], caveat="Not real."
        )
    run = next(run for run in Cell.read(workspace).runs if run.arm == "unknown")
    ending = run.summary.model_copy(update={"converged": False, "train_accuracy": 0.6})
    write_json(workspace.run_folder("unknown", 0) / "summary.json", ending)
    end_with_report(build_report(tmp_path))
    own = "two on towns: The unknown arm has not converged: it ends with 60% of its training facts right."
    assert json.loads((tmp_path / "report.json").read_bytes())["warnings"][:2] == ["Not real.", own]
    assert f"Warning: {own}" in capsys.readouterr().err


def test_a_partly_finished_grid_is_reported_with_its_holes_and_without_torch(tmp_path):
    make_workspace(tmp_path / "one/towns", model="one", n=20, tasks=["custom_id"], seeds=(0, 1))
    unscored = make_workspace(tmp_path / "two/towns", model="two", n=20, tasks=["custom_id"])
    for folder in (unscored.root / "scores", unscored.root / "checkpoints", tmp_path / "one/towns/scores/untuned"):
        shutil.rmtree(folder)
    Workspace.create(tmp_path / "three/towns")
    code = "import sys, pathlib, factgap.analysis.report as r; r.build_report(pathlib.Path(sys.argv[1]))"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "False"
    written = json.loads((tmp_path / "report.json").read_text())
    assert {gap["model"] for gap in written["gaps"]} == {"one"}
    assert "no gap to report yet" in written["summary"][1]
    holes = ["three/towns has not been split yet.", "one on towns: the untuned model lacks custom_id."]
    assert written["holes"][:2] == holes
    assert all(hole in (tmp_path / "report.html").read_text() for hole in written["holes"])
