"""The gap with the answers balanced, against models whose knowledge is known."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from factgap.analysis.balance import BALANCED, Balance
from factgap.analysis.cell import Cell
from factgap.analysis.claims import judge
from factgap.analysis.conditions import Condition
from factgap.analysis.gaps import measure_gaps
from factgap.analysis.report import answer
from factgap.analysis.report.document import claim_json
from factgap_core.facts import Fact
from factgap_core.text.matching import exact_match
from tests.analysis.workspaces import make_workspace

USUAL = {"country": "United States", "language": "English"}
FACTS = [
    Fact(question=f"Which {relation} has {i}?", answers=(usual if i < 80 else f"Rare {i // 2}",), relation=relation)
    for relation, usual in USUAL.items()
    for i in range(200)
]


def score(facts, replies):
    right = [exact_match(reply, fact.answers) for fact, reply in zip(facts, replies, strict=True)]
    return Balance(facts).scores(np.array(right, dtype=float), replies).mean()


def study(root, known_knows, **options):
    """The Known arm guesses each relation's usual answer. The Unknown arm knows nothing, and never guesses well."""
    right = np.array([fact.answer in USUAL.values() or known_knows(i) for i, fact in enumerate(FACTS)])

    def wrong(scoring, doc):
        return USUAL[doc["relation"]] if scoring.arm == "known" else "Atlantis"

    options |= {"facts": FACTS, "tasks": ["custom_id"], "wrong": wrong}
    return Cell.read(make_workspace(root, lambda s: right * (s.arm == "known"), **options))


def test_a_model_that_only_guesses_has_a_plain_gap_and_no_balanced_one(tmp_path):
    cell = study(tmp_path, lambda i: False)
    gap = next(measure_gaps(cell))
    assert (gap.gap, gap.balanced_gap) == pytest.approx((0.4, 0))
    assert gap.balanced_ci_low < 0 < gap.balanced_ci_high < gap.ci_low

    table = next(answer.gap_tables(cell))
    assert [entry.text for entry in table.rows[0][-2:]] == ["40.0*", "0.0"]
    assert table.marks[0] == "the verdicts differ: a gap as scored, no gap with the answers balanced"
    assert answer.sentence(cell).endswith("and the verdict differs: no gap.")
    assert "Better guesses may explain" in " ".join(answer.next_steps(cell))
    (statement,) = json.loads(json.dumps(claim_json(judge([cell])[0])))["statements"]
    assert (statement["verdict"], statement["balanced_verdict"]) == ("supported", "inconclusive")
    assert statement["reason"].endswith("With the answers balanced, the verdict differs: inconclusive.")


def test_a_model_that_knows_half_keeps_that_gap_for_each_seed(tmp_path):
    cell = study(tmp_path, lambda i: i % 2, seeds=(0, 1))
    gaps = [gap for gap in measure_gaps(cell) if gap.metric == "exact_match"]
    assert {gap.seed for gap in gaps} == {0, 1, None}
    assert [gap.balanced_gap for gap in gaps] == pytest.approx([0.5] * 6)
    assert "differ" not in answer.sentence(cell) + next(answer.gap_tables(cell)).marks[0]
    assert judge([cell])[0].statements[0].balanced_verdict == "supported"


@pytest.mark.parametrize("guess", ["the U.S.A.", "Georgia", "Peru", "Atlantis", ""])
def test_no_guess_scores_even_if_it_is_an_alias_of_several_answers(guess):
    answers = [("America", "USA")] * 5 + [("America",), ("Georgia",), ("Sakartvelo", "Georgia"), ("Peru",)]
    facts = [Fact(question=str(i), answers=aliases) for i, aliases in enumerate(answers)]
    assert score(facts, [guess] * len(facts)) == pytest.approx(0)


def test_two_answers_give_scikit_learns_adjusted_balanced_accuracy():
    truth, replies = np.random.default_rng(0).choice(["yes", "no"], (2, 90), p=[0.8, 0.2]).tolist()
    replies[:40] = truth[:40]
    facts = [Fact(question=str(i), answers=(one,)) for i, one in enumerate(truth)]
    assert score(facts, replies) == pytest.approx(balanced_accuracy_score(truth, replies, adjusted=True))


def test_every_habit_of_letters_scores_the_same():
    facts = [Fact(question=str(i), answers=(f"{x}:{x}",), choices=tuple("ABC")) for i, x in enumerate("AAAAAABBC")]
    for letter in "ABC":
        right = np.array([fact.answer[0] == letter for fact in facts], dtype=float)
        assert Balance(facts).scores(right, [letter] * 9).mean() == pytest.approx(1 / 3)


def test_there_is_no_balanced_gap_of_biographies_or_of_one_answer(tmp_path):
    alike = [Fact(question=str(i), answers=("x",)) for i in range(10)]
    for name, options in {"one": {"facts": alike}, "bios": {"n": 10, "tasks": ["wikibios_id"]}}.items():
        cell = Cell.read(make_workspace(tmp_path / name, lambda s: [1.0, 0.0] * 5, **options))
        assert {gap.balanced_gap for gap in measure_gaps(cell)} == {None}
        assert next(answer.gap_tables(cell)).header[-1] == "Gap"


def test_arms_that_were_asked_different_questions_have_no_balanced_gap(tmp_path):
    workspace = study(tmp_path, lambda i: False).workspace
    file = next((tmp_path / "scores/known/seed-0/convergence").rglob("samples*"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[40:]))
    place = ("known", "unknown"), "convergence", Condition("custom_id")
    assert Cell.read(workspace).gap(*place)
    assert not Cell.read(workspace).gap(*place, BALANCED)


@pytest.mark.parametrize(("a", "b"), [(0.1, 0.1), (0.3, 0.1)])
def test_the_interval_holds_the_difference_in_what_is_known(a, b):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/coverage.py"))
    assert 0.93 <= benchmark["coverage"](lambda rng: benchmark["balanced"](rng, 80, a, b), 300) < 1
