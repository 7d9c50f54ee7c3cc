import shutil

import numpy as np
import pytest
from scipy import stats

from factgap.analysis import cautions
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.confounds import profile_of
from factgap.analysis.gaps import measure_gaps
from factgap.analysis.report import answer, breakdowns
from factgap.analysis.report.findings import measure_changes
from factgap.analysis.report.questions import find_disagreements
from factgap_core.errors import FactgapError
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.protocol import Arm
from factgap_core.storage import write_json, write_jsonl
from factgap_core.text.guessing import AnswerCounts
from factgap_core.workspace import Analysis, Scoring
from tests.analysis.workspaces import make_facts, make_workspace

PAIR = ("known", "unknown")


def recorded(root, n=60, **options):
    """A cell of random scores, and those scores by arm, seed, checkpoint, task and set."""
    rng, scores = np.random.default_rng(1), {}

    def draw(s):
        key = s.arm, s.seed, s.checkpoint, s.task, s.demo_set
        return scores.setdefault(key, 1.0 * (rng.random(n) < 0.5)).tolist()

    return Cell.read(make_workspace(root, draw, n=n, **options)), scores


def test_every_gap_is_scipys_for_each_seed_and_for_their_mean(tmp_path):
    cell, scores = recorded(tmp_path, seeds=(0, 1), sets=(1, 2))
    gaps = [gap for gap in measure_gaps(cell) if gap.metric == "exact_match"]
    assert len(gaps) == 5 * 2 * 3
    for gap in gaps:
        seeds = (0, 1) if gap.seed is None else [gap.seed]
        a, b = (np.mean([scores[arm, s, gap.checkpoint, gap.task, gap.demo_set] for s in seeds], 0) for arm in PAIR)
        expected = (60, a.mean(), b.mean(), (a - b).mean(), *stats.ttest_rel(a, b).confidence_interval())
        assert (gap.n, gap.a, gap.b, gap.gap, gap.ci_low, gap.ci_high) == pytest.approx(expected)


def test_questions_are_paired_by_id_and_not_by_line(tmp_path):
    cell, _ = recorded(tmp_path)
    file = next((tmp_path / "scores/known/seed-0/convergence/custom_id").glob("samples*"))
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    assert list(measure_gaps(Cell.read(cell.workspace))) == list(measure_gaps(cell))


def test_repeats_of_a_subject_do_not_narrow_the_interval(tmp_path):
    facts = [Fact(question=f"Q{i}", answers=("x",), subject=f"S{i // 5}") for i in range(100)]
    a, b = np.random.default_rng(0).integers(2, size=(2, 20))
    workspace = make_workspace(tmp_path, lambda s: np.repeat(a if s.arm == "known" else b, 5), facts=facts)
    gap = next(measure_gaps(Cell.read(workspace)))
    assert (gap.ci_low, gap.ci_high) == pytest.approx(tuple(stats.ttest_rel(a, b).confidence_interval()))


def test_factscore_is_paired_where_both_arms_responded(tmp_path):
    scores = {"known": [0.9, None, 0.5, 0.7, 0.1], "unknown": [0.4, 0.0, None, 0.6, 0.1], "untuned": [0.5] * 5}
    workspace = make_workspace(tmp_path, lambda s: scores[s.arm], n=5, tasks=["wikibios_id"], family="wikibios")
    gaps = {gap.metric: gap for gap in measure_gaps(Cell.read(workspace))}
    assert (gaps["factscore"].n, gaps["factscore"].a, gaps["factscore"].gap) == pytest.approx((3, 1.7 / 3, 0.2))
    assert gaps["responded"].n == 5


def test_changes_are_paired_on_the_same_questions_and_welchs_on_others(tmp_path):
    cell, scores = recorded(tmp_path, tasks=("eq_id", "eq_id_fewshot", "eq_ood"), family="eq")

    def gap(checkpoint, task, number=None):
        return np.subtract(*(scores[arm, 0, checkpoint, task, number] for arm in PAIR))

    home = gap("convergence", "eq_id")
    expected = {
        ("early stop → convergence", "zero-shot"): stats.ttest_rel(home, gap("early_stop", "eq_id")),
        ("zero-shot → few-shot", "convergence"): stats.ttest_rel(gap("convergence", "eq_id_fewshot", 1), home),
        ("eq_id → eq_ood", "convergence"): stats.ttest_ind(gap("convergence", "eq_ood"), home, equal_var=False),
    }
    changes = {(change.cause, change.held): change.change for change in measure_changes(cell, PAIR)}
    for key, test in expected.items():
        assert (changes[key].low, changes[key].high) == pytest.approx(tuple(test.confidence_interval()))


@pytest.mark.parametrize(
    ("protocol", "rows", "gap"), [("disjoint", ["set 1", "set 2"], 0.35), ("paper", ["set 2"], 0.1)]
)
def test_only_the_papers_protocol_picks_a_set_and_it_says_so(tmp_path, protocol, rows, gap):
    right = {("known", 1): 8, ("known", 2): 6, ("unknown", 1): 2, ("unknown", 2): 5}
    workspace = make_workspace(
        tmp_path,
        lambda s: np.arange(10) < right.get((s.arm, s.demo_set), 3),
        n=10,
        tasks=["custom_id_fewshot"],
        sets=(1, 2),
        protocol=protocol,
    )
    cell = Cell.read(workspace)
    table = next(answer.gap_tables(cell))
    assert [row[0] for row in table.rows if row[1] == "convergence"] == [f"few-shot, {row}" for row in rows]
    assert cell.gap(PAIR, "convergence", Condition("custom_id_fewshot", "known")).mean() == pytest.approx(gap)
    assert (cautions.PAPER_PROTOCOL in table.cautions) == (protocol == "paper")


def test_pending_and_absent_scorings_are_holes_and_leave_the_mean(tmp_path):
    stale = Scoring(arm="unknown", seed=1, checkpoint="convergence", task="custom_id")
    absent = stale.model_copy(update={"arm": "known", "checkpoint": "early_stop"})
    cell, _ = recorded(tmp_path, seeds=(0, 1), tasks=["custom_id"], pending=[stale])
    shutil.rmtree(cell.workspace.score_folder(absent))
    cell = Cell.read(cell.workspace)
    assert set(cell.holes) == {stale, absent}
    assert {gap.seed for gap in measure_gaps(cell)} == {0}


def test_a_broken_log_is_named_with_its_line(tmp_path):
    cell, _ = recorded(tmp_path)
    file = next(tmp_path.rglob("samples*"))
    file.write_text(file.read_text()[:-20])
    with pytest.raises(FactgapError, match=f"{file.name}, line 60"):
        Cell.read(cell.workspace)


@pytest.mark.parametrize(
    ("n", "known", "unknown", "words"),
    [
        (400, 0.6, 0.3, ": a gap of"),
        (400, 0.3, 0.6, "a reversed gap of −"),
        (30, 0.5, 0.5, "inconclusive on 30 questions"),
        (400, 0.5, 0.5, "within the margin of 2"),
        (400, 0.01, 0.01, "too near the floor"),
    ],
)
def test_the_sentence_says_only_what_the_interval_shows(tmp_path, n, known, unknown, words):
    levels = {"known": known, "unknown": unknown, "untuned": 0}
    workspace = make_workspace(tmp_path, lambda s: levels[s.arm], n=n, noise=0, tasks=["custom_id"])
    assert words in answer.sentence(Cell.read(workspace))


def test_each_warning_stands_on_the_row_that_it_concerns(tmp_path):
    def extra(s, index):
        silent = 1.0 * (s.arm == "untuned" and s.task == "custom_id")
        return {"unparsed": silent, "cut_off": 1.0 * (s.task.endswith("fewshot") and s.arm == "known" and index < 50)}

    workspace = make_workspace(
        tmp_path, lambda s: 0.5 * (s.task != "custom_id"), n=200, extra=extra, caveat="Not real."
    )
    row = Analysis(id="1", question="?", answer="x", analysis="", writer="w", stand_in=True)
    write_jsonl(workspace.analyses_file, [row])
    run = next(run for run in Cell.read(workspace).runs if run.arm == "unknown")
    ending = run.summary.model_copy(update={"converged": False, "train_accuracy": 0.6})
    write_json(workspace.run_folder("unknown", 0) / "summary.json", ending)
    table = next(answer.gap_tables(Cell.read(workspace)))
    assert {row[0]: mark for row, mark in zip(table.rows, table.marks, strict=True)} == {
        "zero-shot": "floor: not measurable",
        "few-shot": "cut off in 25% of the known arm's and 0% of the unknown arm's replies",
        "CoT": "100% of the study's analyses are templates",
    }
    assert table.cautions[0] == "Not real."
    assert "unknown arm has not converged: it ends with 60%" in table.cautions[1]
    assert "no answer in the expected form to 100% of the zero-shot questions" in table.cautions[2]


@pytest.mark.parametrize(("in_sentences", "marked"), [(30, True), (10, False), (0, False)])
def test_a_gap_that_is_mostly_wording_is_said_to_be(tmp_path, in_sentences, marked):
    """The Known arm has 100 answers right and the Unknown arm 60, besides those that it gives in a sentence."""

    def extra(s, index):
        return {"contains": 1.0} if s.arm == "unknown" and index < 60 + in_sentences else {}

    workspace = make_workspace(
        tmp_path, lambda s: np.arange(200) < (100 if s.arm == "known" else 60), n=200, tasks=["custom_id"], extra=extra
    )
    cell, mark = Cell.read(workspace), "mostly wording: by containment, known − unknown is 5.0 [2.0, 8.0]"
    assert next(answer.gap_tables(cell)).marks == [mark if marked else ""] * 2
    assert (mark in answer.sentence(cell)) == marked


def test_the_tables_of_several_comparisons_name_their_arms(tmp_path):
    arms = {"known": Arm(), "unknown": Arm(unknown_share=1), "half": Arm(unknown_share=0.5)}
    pairs = [("known", "unknown"), ("known", "half")]
    workspace = make_workspace(tmp_path, n=10, arms=arms, comparisons=pairs, tasks=["custom_id"])
    assert [table.title for table in answer.gap_tables(Cell.read(workspace))] == [
        f"tiny on towns: known − {other}, exact match (%) on custom_id, 10 questions" for other in ("unknown", "half")
    ]


def test_abstentions_are_not_counted_as_wrong(tmp_path):
    workspace = make_workspace(
        tmp_path, lambda s: np.arange(10) < 2, n=10, extra=lambda s, i: {"abstained": 1.0 * (i >= 7)}
    )
    table = next(breakdowns.outcome_tables(Cell.read(workspace)))
    row = dict(zip(table.header, table.rows[-1], strict=True))
    assert (row["exact match"].text, row["abstained"], row["wrong"]) == ("20.0", "30.0", "50.0")


def test_a_gap_that_is_all_guessing_is_gone_without_the_guessable_questions(tmp_path):
    copied = [Fact(question=f"Where is Port Isle{i}?", answers=(f"Isle{i}",), relation="P0") for i in range(10)]
    common = [Fact(question=f"Where is Farm {i}?", answers=("Big Land",), relation="P0") for i in range(10)]
    workspace = make_workspace(
        tmp_path,
        lambda s: [s.arm == "known"] * 20 + [1, 0] * 15,
        facts=[*copied, *common, *make_facts(30)],
        tasks=["custom_id"],
    )
    write_jsonl(workspace.pool_file("train"), [*common, *make_facts(3)])
    table = next(breakdowns.subset_tables(Cell.read(workspace)))
    found = {row[1]: (row[2], row[-1].text) for row in table.rows}
    assert (found["All"], found["Not guessable"], found["Guessable"][0]) == (("50", "40.0*"), ("30", "0.0"), "20")


def test_an_arms_profile_is_counted_within_relations():
    rows = [("Port Peru?", "Peru", "a"), ("Lima?", "Peru", "a"), ("Accra?", "Gold Coast", "a"), ("Who?", "Peru", "b")]
    pool = [Fact(question=question, answers=(said,), relation=relation) for question, said, relation in rows]
    profile = profile_of(pool[::2], AnswerCounts(pool))
    assert (profile.answer_words, profile.answer_frequency, profile.copy_rate) == pytest.approx((1.5, 0.5, 0.5))


@pytest.mark.parametrize(("task", "warned"), [("eq_ood", False), ("eq_ood_fewshot", True), ("custom_unknown", True)])
def test_another_models_split_is_named_only_where_its_labels_decide_something(tmp_path, task, warned):
    workspace = make_workspace(tmp_path, lambda scoring: 0.5, tasks=(task,), model="theirs")
    write_json(workspace.split_file, workspace.split().model_copy(update={"reference_model": "ours"}))
    warning = "Some tasks took their labels from theirs, not from ours."
    assert list(cautions.about_study(Cell.read(workspace))) == [warning] * warned


def lettered(choices=4, **counts):
    return [
        Fact(question=f"Which is {letter}{i}?", answers=(f"{letter}:x",), choices=("x",) * choices)
        for letter, count in counts.items()
        for i in range(count)
    ]


UNANSWERED = [Fact(question=f"Which {i}?", answers=(ABSTENTION,), choices=("x",) * 10) for i in range(100)]


@pytest.mark.parametrize(
    ("facts", "habit"),
    [
        pytest.param(lettered(A=70, B=4, C=73, D=153), ("D", 51, 25), id="lopsided"),
        pytest.param(lettered(2, A=80, B=20) + make_facts(300) + UNANSWERED, ("A", 80, 50), id="among other rows"),
        pytest.param(lettered(A=900, B=700, C=700, D=700), None, id="certain but slight"),
        pytest.param(lettered(A=9, B=4, C=4, D=3), None, id="large but within luck"),
        pytest.param(lettered(2, A=200, B=200) + lettered(A=25, B=25, C=25, D=25), None, id="few have a C"),
        pytest.param(make_facts(100) + UNANSWERED, None, id="no letters"),
    ],
)
def test_an_arm_whose_right_answers_favour_a_letter_is_named(tmp_path, facts, habit):
    workspace = make_workspace(tmp_path, lambda scoring: 0.5, n=10, tasks=("custom_id",))
    write_jsonl(workspace.arm_file("unknown"), facts)
    warning = (
        "The unknown arm may learn a habit of letters: {} is right for {}% of its facts with choices, "
        "where an even spread gives {}%."
    )
    assert list(cautions.about_training(Cell.read(workspace), PAIR)) == ([warning.format(*habit)] if habit else [])


@pytest.mark.parametrize("pair", [("unknown", "untuned"), ("untuned", "unknown")])
def test_the_untuned_model_pairs_with_every_seed(tmp_path, pair):
    cell, scores = recorded(tmp_path, seeds=(0, 1), tasks=["custom_id"], comparisons=[pair])
    gaps = [gap for gap in measure_gaps(cell) if (gap.metric, gap.checkpoint) == ("exact_match", "convergence")]
    assert [gap.seed for gap in gaps] == [0, 1, None]
    for gap in gaps:
        tuned = [
            scores["unknown", seed, "convergence", "custom_id", None] for seed in (0, 1) if gap.seed in (seed, None)
        ]
        sides = {"unknown": np.mean(tuned, 0), "untuned": scores["untuned", None, "untuned", "custom_id", None]}
        expected = stats.ttest_rel(*(sides[arm] for arm in pair)).confidence_interval()
        assert (gap.ci_low, gap.ci_high) == pytest.approx(tuple(expected))
    (table,) = answer.gap_tables(cell)
    assert list(table.header[2:]) == [*map(str.capitalize, pair), "Gap", "Balanced"]
    assert len(table.rows[0]) == len(table.header)
    assert all(words in answer.sentence(cell) for words in ("before tuning", "after fine-tuning on the unknown arm"))
    assert find_disagreements([cell]).views[0].rows


def test_an_untuned_model_that_gives_no_answers_makes_no_gap_and_its_fair_task_stands_beside(tmp_path):
    def is_silent(s):
        return (s.arm, s.task) == ("untuned", "custom_id")

    workspace = make_workspace(
        tmp_path,
        lambda s: 0 if is_silent(s) else 0.5,
        n=40,
        tasks=["custom_id", "custom_id_fair"],
        comparisons=[("known", "untuned")],
        extra=lambda s, i: {"unparsed": 1.0 * is_silent(s)},
    )
    cell = Cell.read(workspace)
    assert "says little about knowledge" in answer.sentence(cell)
    (table,) = answer.gap_tables(cell)
    assert [row[0] for row in table.rows] == ["zero-shot"] * 2 + ["fair zero-shot"] * 2


def test_two_versions_of_a_task_are_never_paired_without_a_word(tmp_path):
    def version(s):
        return 1.1 if (s.arm, s.checkpoint, s.task) == ("known", "convergence", "custom_id") else 1

    cell = Cell.read(make_workspace(tmp_path, n=10, tasks=["custom_id", "custom_id_cot"], version=version))
    (table,) = answer.gap_tables(cell)
    assert ["versions 1.0 and 1.1" in mark for mark in table.marks] == [False, True, False, False]
    assert ["version 1 measures format" in mark for mark in table.marks] == [False, False, True, True]
    assert table.note.endswith("Task versions: 1.0 for custom_id, custom_id_cot; 1.1 for custom_id.")
    outdated, mixed = cautions.about_study(cell)
    assert outdated.startswith("Version 1.0 scored custom_id_cot.")
    assert mixed.startswith("Versions 1.0 and 1.1 each scored some of the models on custom_id,")
