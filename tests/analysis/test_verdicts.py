from dataclasses import replace

import numpy as np
import pytest

from factgap.analysis.cell import Cell
from factgap.analysis.claims import judge
from factgap.analysis.report.answer import under_prompts
from factgap.analysis.scores import Scores
from factgap.analysis.selection import audit
from factgap.analysis.verdicts import (
    FIRST_COT,
    OFF_FORMAT,
    TWO_VERSIONS,
    WORDING,
    Claim,
    Evidence,
    Statement,
    narrows_by_reversing,
    what_it_would_take,
)
from factgap_core.intervals import Difference, paired_interval
from factgap_core.protocol import Arm
from factgap_core.storage import write_json
from tests.analysis.workspaces import TWO_ARMS, like_the_paper, make_workspace


def evidence(value, error, obstacle=None):
    return Evidence("cell", "here", Difference.of(value, error, 1000, 1001), 0.02, 1, obstacle)


@pytest.mark.parametrize(
    ("expectation", "pieces", "verdict"),
    [
        ("gap", [], "not tested"),
        ("gap", [(0.1, 0.02)], "supported"),
        ("gap", [(0.1, 0.06)], "inconclusive"),
        ("gap", [(-0.1, 0.02)], "contradicted"),
        ("gap", [(0, 0.005)], "contradicted"),
        ("positive", [(0, 0.005)], "inconclusive"),
        ("vanishes", [(0, 0.005)], "supported"),
        ("vanishes", [(0, 0.05)], "inconclusive"),
        ("vanishes", [(0.015, 0.005)], "inconclusive"),
        ("vanishes", [(-0.1, 0.02)], "contradicted"),
        ("vanishes", [(0, 0.005, "floor")], "inconclusive"),
        ("positive", [(0.1, 0.02), (-0.1, 0.02)], "inconclusive"),
        ("positive", [(0.021, 0.01)], "supported"),
        ("positive", [(0.021, 0.01), (0, 0.01)], "inconclusive"),  # p = 0.036 does not survive Holm's correction
        ("positive", [(0.1, 0.01), (0, 0.01)], "supported"),
        ("positive", [(0.1, 0.01), (0, 0.01), (0, 0.01)], "inconclusive"),
    ],
)
def test_the_rule(expectation, pieces, verdict):
    assert Statement("", expectation, [evidence(*piece) for piece in pieces], "").verdict == verdict


def test_a_test_against_on_one_seed_neither_contradicts_nor_is_passed_over():
    against, in_favour = evidence(-0.1, 0.02), evidence(0.1, 0.02)
    alone = Statement("", "gap", [against], "", compares_runs=True)
    assert (alone.verdict, alone.outcomes) == ("inconclusive", ["inconclusive"])
    assert alone.reason.startswith("1 test against on one seed.")
    assert replace(alone, evidence=[against, in_favour, in_favour]).verdict == "inconclusive"
    assert replace(alone, evidence=[replace(against, seeds=2)]).verdict == "contradicted"


@pytest.mark.parametrize(
    ("expectation", "pieces", "sentence"),
    [
        ("gap", [(0.1, 0.02)], ""),
        ("gap", [], ""),
        # 1,001 × (2.80 × 0.02 / 0.02)² is 7,857, and a third more is 10,476.
        ("positive", [(0.02, 0.02)], "It would take about 7,900 test questions"),
        ("vanishes", [(0.01, 0.02)], "It would take about 10,500 test questions"),
        ("positive", [(0, 0.001)], "It would take more test questions."),
        (
            "gap",
            [(-0.1, 0.02), (0, 0.02, WORDING)],
            "It would take arms that word their answers alike, and three seeds.",
        ),
    ],
)
def test_an_inconclusive_statement_says_what_it_would_take(expectation, pieces, sentence):
    statement = Statement("", expectation, [evidence(*piece) for piece in pieces], "", compares_runs=True)
    assert what_it_would_take(statement).partition(", if ")[0] == sentence


def test_gaps_that_reverse_still_count_among_the_tests():
    narrowed = evidence(0.1, 0.01)
    pieces = [narrowed, *[replace(narrowed, reverses=True)] * 2]
    assert Statement("", "positive", pieces, "").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("values", "label", "verdict"),
    [
        ((0.1, 0.1), "supported", "supported"),
        ((0.1, 0), "partly supported", "inconclusive"),
        ((0.1, -0.1), "mixed", "inconclusive"),
        ((-0.1, 0.1), "contradicted", "contradicted"),
        ((0, 0.1), "inconclusive", "inconclusive"),
    ],
)
def test_a_claim_whose_main_statement_holds_is_not_contradicted(values, label, verdict):
    claim = Claim("", [Statement("", "positive", [evidence(value, 0.02)], "") for value in values])
    assert (claim.label, claim.verdict) == (label, verdict)


def test_arms_that_differ_by_chance_are_seldom_supported():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(1500):
        a, b = 1.0 * (rng.random((2, 2, 200)) < 0.4)
        pieces = [Evidence("", "", paired_interval(row), 0.02, 1) for row in a - b]
        verdicts.append(Statement("", "gap", pieces, "").verdict)
    assert 0.01 < verdicts.count("supported") / 1500 < 0.035


def verdicts(*workspaces):
    claims = judge([Cell.read(workspace) for workspace in workspaces])
    return {claim.name: [claim.verdict, *(statement.verdict for statement in claim.statements)] for claim in claims}


def whole_paper(s):
    accuracy = like_the_paper(s) - 0.1 * (s.demo_source == "unknown") - 0.1 * ("rephrased" in s.task)
    return 0.6 if s.arm == "few" and s.demo_source else accuracy


@pytest.fixture(scope="module")
def whole_study(tmp_path_factory):
    """A base model and its instruct twin, with every arm and task that a claim needs."""
    folder = tmp_path_factory.mktemp("paper")
    arms = {"clean": Arm(facts="clean"), "perturbed": Arm(facts="perturbed")}
    arms |= TWO_ARMS | {"all": Arm(facts="all"), "few": Arm(facts="all", fraction=0.05)}
    tasks = ["eq_id", "eq_id_fewshot", "eq_id_cot", "eq_ood", "mmlu_ood", "eq_rephrased_minor"]
    tasks += ["eq_clean", "eq_clean_cot", "eq_perturbed", "eq_perturbed_cot"]
    shared = {"family": "eq", "noise": 0, "n": 200}
    base = make_workspace(folder / "a", whole_paper, arms=arms, tasks=tasks, sources=("known", "unknown"), **shared)
    facts = base.pool("test")[::-1]
    tuned = make_workspace(
        folder / "b",
        lambda s: [(200 - i) % 20 >= (s.arm == "unknown") * (1 + (s.checkpoint == "convergence")) for i in range(200)],
        model="tiny-Instruct",
        tasks=["eq_id"],
        facts=facts,
        **shared,
    )
    return [Cell.read(base), Cell.read(tuned)]


def test_a_study_like_the_paper_supports_every_claim(whole_study):
    claims = judge(whole_study)
    assert len(claims) == 8
    assert {one.verdict for claim in claims for one in (claim, *claim.statements)} == {"supported"}


def undecided(cells, change):
    """The statements that lose their support once each scoring's answers are changed, with the reasons given."""
    changed = [replace(c, answers={s: change(s, found) for s, found in c.answers.items()}) for c in cells]
    return {
        f"{claim.name.split()[1]}{'abcd'[place]}": {piece.obstacle for piece in statement.evidence}
        for claim in judge(changed)
        for place, statement in enumerate(claim.statements)
        if statement.verdict != "supported"
    }


def all_ones(answers, metric):
    return replace(answers, metrics=answers.metrics | {metric: [(column, 1.0) for column in answers.columns]})


@pytest.mark.parametrize(
    ("tasks", "statements"),
    [
        ("eq_id", "4.1a 1a 1b 2b 3a 3b 3c 4c 6.1a 6.2a"),
        ("eq_id_fewshot eq_rephrased_minor eq_perturbed", "3a 3c 4b 4c 4d 5a 5b 6.2a"),
        ("eq_id_cot eq_ood mmlu_ood eq_perturbed_cot", "2a 2b 3b 3c 4b 5b"),
    ],
)
def test_unparsed_replies_decide_nothing_in_any_claim_that_rests_on_them(whole_study, tasks, statements):
    def change(s, answers):
        is_silent = s.task in tasks.split() and s.arm in ("unknown", "perturbed", "few")
        return all_ones(answers, "unparsed") if is_silent else answers

    found = undecided(whole_study, change)
    assert set(found) == set(statements.split())
    assert all(OFF_FORMAT in reasons for reasons in found.values())


def test_wording_decides_nothing_in_any_claim_that_exact_match_decides(whole_study):
    found = undecided(
        whole_study,
        lambda s, answers: (
            all_ones(answers, "contains") if "eq_id" in s.task or "ood" in s.task or "rephrased" in s.task else answers
        ),
    )
    assert set(found) == {"4.1a", "1a", "1b", "2a", "2b", "3a", "3b", "3c", "4a", "4b", "4c", "4d", "6.1a", "6.2a"}
    assert all(WORDING in reasons for reasons in found.values())


def test_the_first_cot_tasks_and_two_major_versions_decide_nothing(whole_study):
    def change(s, answers):
        return replace(
            answers, version={("eq_ood", "known"): "2.0", ("eq_id", "known"): "1.1"}.get((s.task, s.arm), "1.0")
        )

    assert undecided(whole_study, change) == {"2a": {TWO_VERSIONS}} | {key: {FIRST_COT} for key in ("3b", "3c", "4b")}


@pytest.mark.parametrize(
    ("known", "unknown", "reading"),
    [(120, 115, "in favour"), (120, 121, "in favour"), (120, 150, "with a reversed gap")],
)
def test_a_gap_that_reverses_has_not_narrowed(tmp_path, known, unknown, reading):
    right = {("custom_id", "known"): 120, ("custom_id", "unknown"): 60}
    right |= {("custom_id_fewshot", "known"): known, ("custom_id_fewshot", "unknown"): unknown}
    tasks = ["custom_id", "custom_id_fewshot"]
    cell = Cell.read(
        make_workspace(tmp_path, lambda s: np.arange(200) < right.get((s.task, s.arm), 0), n=200, tasks=tasks)
    )
    claims = {claim.name: claim for claim in judge([cell])}
    assert [claims[name].statements[0].readings for name in ("Observation 3", "Section 6.2")] == [[reading] * 2] * 2
    assert ("it is reversed" in under_prompts(cell)) == (unknown == 150)


@pytest.mark.parametrize(("wide", "reverses"), [(0.3, False), (0.06, True)])
def test_a_gap_that_may_be_as_large_the_other_way_has_not_narrowed(wide, reverses):
    assert narrows_by_reversing(evidence(wide, 0.02).estimate, evidence(-0.03, 0.02).estimate) == reverses


def test_a_reversed_gap_that_shrinks_has_not_widened(tmp_path):
    right = {"early_stop": 160, "convergence": 110}
    workspace = make_workspace(
        tmp_path,
        lambda s: np.arange(200) < (right[s.checkpoint] if s.arm == "unknown" else 100),
        n=200,
        tasks=["custom_id"],
    )
    assert judge([Cell.read(workspace)])[1].statements[0].readings == ["with a reversed gap"]


def test_a_study_against_the_paper_contradicts_it(tmp_path):
    def accuracy(s):
        gap = {"eq_id": 0.3 if s.checkpoint == "early_stop" else 0.15, "eq_id_fewshot": 0.5, "mmlu_ood": 0.2}
        return 0.7 - gap.get(s.task, -0.2) * (s.arm == "unknown")

    tasks = ["eq_id", "eq_id_fewshot", "eq_ood", "mmlu_ood"]
    workspace = make_workspace(tmp_path, accuracy, n=200, tasks=tasks, family="eq", noise=0, seeds=(0, 1))
    found = verdicts(workspace)
    assert found["Section 4.1"][0] == "supported"
    assert found["Observation 1"] == ["contradicted", "contradicted", "not tested"]
    assert found["Observation 2"] == ["contradicted"] * 3
    assert found["Observation 3"][:2] == found["Section 6.2"] == ["contradicted"] * 2
    assert found["Observation 5"][0] == found["Section 6.1"][0] == "not tested"

    design = workspace.design()
    write_json(
        workspace.design_file, design.model_copy(update={"pending": tuple(s for s in design.scorings if s.seed)})
    )
    on_one_seed = verdicts(workspace)
    assert "contradicted" not in {verdict for claim in on_one_seed.values() for verdict in claim}
    assert on_one_seed["Section 4.1"][0] == "supported"


def test_a_floor_is_not_a_vanished_gap(tmp_path):
    def accuracy(s):
        return {"mmlu_ood": np.arange(400) % 4 == 0, "eq_id_fewshot": 0}.get(s.task, like_the_paper(s))

    found = verdicts(make_workspace(tmp_path, accuracy, tasks=["eq_id", "eq_id_fewshot", "mmlu_ood"], family="eq"))
    assert found["Observation 2"][2] == found["Observation 3"][1] == found["Section 6.2"][0] == "inconclusive"


def test_a_gap_that_was_never_there_does_not_vanish(tmp_path):
    found = verdicts(
        make_workspace(tmp_path, lambda s: 0.6, n=200, tasks=["eq_id", "mmlu_ood"], family="eq", noise=0, seeds=(0, 1))
    )
    assert (found["Section 4.1"][0], found["Observation 2"][2]) == ("contradicted", "inconclusive")


def test_replies_off_the_format_and_a_late_early_stop_test_nothing(tmp_path):
    workspace = make_workspace(tmp_path, early_stop=5, extra=lambda s, i: {"unparsed": 1.0 * s.task.endswith("cot")})
    found = verdicts(workspace)
    assert (found["Observation 1"][1], found["Observation 3"][2]) == ("not tested", "inconclusive")


def test_one_lucky_seed_supports_nothing(tmp_path):
    def accuracy(s):
        return 0.9 if (s.arm, s.seed) == ("known", 0) else 0.4

    cell = Cell.read(make_workspace(tmp_path, accuracy, seeds=(0, 1, 2), tasks=["custom_id"]))
    assert cell.gap(cell.main_pair, "convergence", cell.prompts[0]).difference().low > 0
    assert judge([cell])[0].verdict == "inconclusive"


def test_the_audit_names_what_a_prompt_does_to_each_difference():
    def scores(**levels):
        return {name: Scores({0: 1.0 * (np.arange(1000) < n)}, np.arange(1000)) for name, n in levels.items()}

    zero_shot, prompted = scores(a=600, b=500, c=400, d=300, e=299), scores(a=700, b=700, c=500, d=650, e=650)
    fates = {pair.better + pair.worse: pair.fate for pair in audit(zero_shot, prompted)}
    expected = {"ab": "hidden", "ac": "kept", "ad": "narrowed", "cd": "reversed", "de": "no difference shown"}
    assert fates.items() >= expected.items()
