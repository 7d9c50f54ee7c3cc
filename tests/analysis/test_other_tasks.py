"""The harness's other tasks and groups in a report, and the tidy tables of every task."""

import csv
import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from factgap.analysis.cell import Cell
from factgap.analysis.claims import judge
from factgap.analysis.gaps import measure_gaps, unpaired_figures
from factgap.analysis.report import answer, build_report, forgetting
from factgap.analysis.report.document import task_versions
from factgap.analysis.tidy import write_tidy_tables
from factgap_core.facts import Fact
from factgap_core.storage import write_json
from tests.analysis.workspaces import make_workspace, write_log

SIZES = {"algebra": 40, "botany": 15}
GROUPS = {"exam": ["maths", "botany"], "maths": ["algebra"], "balanced": list(SIZES)}
TEXTS = [
    "NA",
    "1984",
    "null",
    "007",
    "3/4",
    "=1+1",
    "−7",
    "-40",
    "- a list",
    "'Tis",
    'Łódź, "a"\r\nb',
    "May 5",
    "True",
    "1e5",
]


def drawn(scoring, name, size):
    """The same for the same model, so that a test can draw it again."""
    return 1.0 * (np.random.default_rng(list(f"{scoring.arm}{scoring.checkpoint}{name}".encode())).random(size) < 0.5)


def write_quiz(folder, scoring, size=30, version=4, silent=0):
    """Generative, with two filters, documents that look like ours, and a metric of each kind."""
    rows, results = [], {}
    for name in ("strict", "loose"):
        right = drawn(scoring, name, size)
        results |= {
            f"em,{name}": right.mean(),
            f"score,{name}": 3 + 4 * right.mean(),
            f"bleu,{name}": 20 * right.mean(),
        }
        for i, x in list(enumerate(right))[:: -1 if scoring.arm == "known" else 1]:
            doc = {"id": i, "question": f"Q{i}", "answers": {"text": ["a"]}}
            rows.append(
                {
                    "doc": doc,
                    "filter": name,
                    "reply": "NA" if i >= silent else "[invalid]",
                    "metrics": {"em": x, "score": 3 + 4 * x, "bleu": ["a", "b"]},
                }
            )
    write_log(
        folder, "quiz", rows, results=results, versions={"quiz": version}, higher_is_better={"quiz": {"score": False}}
    )


def write_exam(folder, scoring):
    """Multiple choice. `exam` weights its tasks by size, and `balanced` equally."""
    right = {task: drawn(scoring, task, size) for task, size in SIZES.items()}
    for task, values in right.items():
        likelihoods = {"resps": [[["-1.5", "False"]]], "filtered_resps": [["-1.5", "False"]]}
        write_log(
            folder,
            task,
            [{"doc": {"q": i}, "metrics": {"acc": x}, "logged": likelihoods} for i, x in enumerate(values)],
        )
    means = {task: values.mean() for task, values in right.items()}
    means |= {"exam": np.concatenate(list(right.values())).mean(), "balanced": np.mean(list(means.values()))}
    summary = {"results": {name: {"acc,none": mean} for name, mean in means.items()}, "group_subtasks": GROUPS}
    next(folder.glob("results_*")).write_text(json.dumps(summary))


def make_study(root, tasks=("custom_id",)):
    facts = [Fact(question=text, answers=(text,), relation="NA") for text in TEXTS]
    workspace = make_workspace(
        root, lambda s: [1] * (len(TEXTS) - 1) + [0], facts=facts, version=lambda s: 1.1, tasks=["custom_id"]
    )
    design, added = workspace.design(), []
    for ours, (task, write) in product(design.scorings, {"quiz": write_quiz, "exam": write_exam}.items()):
        added.append(ours.model_copy(update={"task": task}))
        write(workspace.score_folder(added[-1]), ours)
    kept = [scoring for scoring in design.scorings if scoring.task in tasks]
    write_json(workspace.design_file, design.model_copy(update={"scorings": (*kept, *added)}))
    return workspace


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return Cell.read(make_study(tmp_path_factory.mktemp("study")))


@pytest.fixture(scope="module")
def tidy(cell):
    write_tidy_tables([cell], cell.workspace.root)
    return cell.workspace.root


def scoring_of(cell, arm, task="quiz"):
    return next(s for s in cell.others if (s.arm, s.task) == (arm, task) and s.checkpoint != "early_stop")


@pytest.mark.parametrize("pair", [("known", "unknown"), ("known", "untuned"), ("unknown", "untuned")])
def test_each_mean_has_scipys_paired_interval_the_untuned_model_included(cell, pair):
    gaps = {
        (g.task, g.metric): g for g in measure_gaps(cell) if (g.arm_a, g.arm_b, g.checkpoint) == (*pair, "convergence")
    }
    sides = [scoring_of(cell, arm) for arm in pair]
    expected = {
        ("quiz", "em,strict"): [drawn(s, "strict", 30) for s in sides],
        ("quiz", "score,loose"): [3 + 4 * drawn(s, "loose", 30) for s in sides],
        ("algebra", "acc"): [drawn(s, "algebra", 40) for s in sides],
        ("exam", "acc"): [np.concatenate([drawn(s, *task) for task in SIZES.items()]) for s in sides],
    }
    for key, (a, b) in expected.items():
        found = gaps[key].n, gaps[key].a, gaps[key].b, gaps[key].ci_low, gaps[key].ci_high
        assert found == pytest.approx((len(a), a.mean(), b.mean(), *stats.ttest_rel(a, b).confidence_interval()))

    by_task = [np.subtract(*(drawn(s, *task) for s in sides)) for task in SIZES.items()]
    balanced = gaps["balanced", "acc"]
    assert balanced.gap == pytest.approx(np.mean([part.mean() for part in by_task]))
    stratified_error = np.hypot(*map(stats.sem, by_task)) / 2
    assert balanced.ci_high - balanced.gap == pytest.approx(2 * stratified_error, rel=0.1)


def test_a_corpus_metric_is_shown_without_an_interval_and_a_direction_is_named(cell):
    assert not any(gap.metric.startswith("bleu") for gap in measure_gaps(cell))
    known, untuned = (20 * drawn(scoring_of(cell, arm), "strict", 30).mean() for arm in ("known", "untuned"))
    figures = {(one.metric, one.arm, one.checkpoint): one.value for one in unpaired_figures(cell)}
    assert figures["bleu,strict", "known", "convergence"] == pytest.approx(known)
    table = next(forgetting.other_task_tables(cell))
    rows = {tuple(row[:2]): row[2:] for row in table.rows}
    change = rows["bleu,strict", "Known, convergence"][1]
    assert (float(change.text.replace("−", "-")), change.aside) == (
        pytest.approx(known - untuned, abs=1e-3),
        "no interval",
    )
    assert ("score,loose (lower is better)", "Untuned") in rows and ("em,loose (%)", "Untuned") in rows
    assert "bleu,strict on quiz has no interval: it is not a mean over documents." in table.cautions
    assert {one.task: one.version for one in task_versions(cell)}.items() >= {"custom_id": "1.1", "quiz": "4.0"}.items()


def test_other_tasks_decide_no_claim_and_other_questions_or_versions_are_not_paired_in_silence(tmp_path):
    cell = Cell.read(make_study(tmp_path, tasks=()))
    assert {claim.verdict for claim in judge([cell])} == {"not tested"}
    assert "on quiz, by em,strict (%), known scores" in answer.sentence(cell)

    odd = scoring_of(cell, "unknown")
    write_quiz(cell.workspace.score_folder(odd), odd, version=5, silent=15)
    scores, gaps, *_ = forgetting.other_task_tables(Cell.read(cell.workspace))
    assert "task versions differ: 4.0 and 5.0; no answer in 50% of the unknown arm's replies" in scores.marks
    assert gaps.marks[1].endswith("no answer in 0% of the known arm's and 50% of the unknown arm's replies")
    write_quiz(cell.workspace.score_folder(odd), odd, size=20)
    cell = Cell.read(cell.workspace)
    assert {gap.task for gap in measure_gaps(cell)} == {"exam", "balanced", *SIZES}
    assert "did not see the same questions" in next(forgetting.other_task_tables(cell)).cautions[0]


def test_a_grid_whose_only_pair_has_the_untuned_model_is_reported_whole(tmp_path):
    for name, tasks in (("with_ours", ("custom_id",)), ("without", ())):
        workspace = make_study(tmp_path / name / "towns", tasks)
        design = workspace.design().model_copy(update={"model": name, "comparisons": (("untuned", "known"),)})
        write_json(workspace.design_file, design)
        shutil.rmtree(workspace.root / "checkpoints")  # their curves take long to draw
    page = build_report(tmp_path).page
    written = json.loads(page.with_suffix(".json").read_text())
    pairs = {(gap["arm_a"], gap["arm_b"]) for gap in written["gaps"] if gap["task"] == "quiz"}
    assert pairs == {("untuned", "known"), ("unknown", "untuned")}
    assert {row["metric"] for row in written["unpaired"]} == {"bleu,strict", "bleu,loose"}
    assert "without on towns: every model on exam, 55 questions" in page.read_text()
    assert set(pd.read_parquet(tmp_path / "report-files/scores.parquet").model) == {"with_ours", "without"}


@pytest.mark.parametrize("read", [pd.read_parquet, pd.read_csv], ids=["parquet", "csv"])
def test_pandas_finds_one_row_for_each_question_and_model_and_their_means_in_the_other_table(tidy, read):
    suffix = read.__name__.removeprefix("read_")
    answers, scores = (read(tidy / f"{name}.{suffix}") for name in ("answers", "scores"))
    keys = ["arm", "checkpoint", "task", "filter"]
    assert len(answers) == 5 * (len(TEXTS) + 2 * 30 + 55)
    assert not answers.duplicated([*keys, "question_id"]).any() and not scores.duplicated(keys).any()
    assert {"seed", "version", "score", "exact_match", "em", "metric_score"} <= set(answers.select_dtypes("number"))
    assert {"n", "score", "ci_low", "ci_high", "bleu"} <= set(scores.select_dtypes("number"))
    assert "bleu" not in answers
    both = answers.groupby(keys).score.agg(["mean", "size"]).join(scores.set_index(keys))
    assert list(both["mean"]) == pytest.approx(list(both.score))
    assert list(both["size"]) == list(both.n)
    assert set(scores.task) - set(answers.task) == {"exam", "balanced"}
    assert answers[answers.task == "algebra"].reply.isna().all()


def test_text_survives_exactly_in_parquet_and_as_text_in_a_spreadsheet(tidy):
    first = pd.read_parquet(tidy / "answers.parquet").head(len(TEXTS))
    assert list(first.question) == list(first.expected) == TEXTS
    assert list(first.answer) == [*TEXTS[:-1], "Elsewhere"]

    guarded = {"007", "3/4", "=1+1", "- a list", "'Tis", "May 5", "True", "1e5", "−7"}
    with (tidy / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["expected"] for row in csv.DictReader(file)][: len(TEXTS)]
    assert cells == [f"'{text}" if text in guarded else text for text in TEXTS]
    again = pd.read_csv(tidy / "answers.csv", keep_default_na=False, na_values=[""], dtype={"expected": str})
    assert list(again.expected.str.removeprefix("'")[: len(TEXTS)]) == TEXTS
