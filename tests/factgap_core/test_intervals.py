import runpy
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import ttost_paired

from factgap_core.intervals import holm, mean_interval, paired_interval, questions_needed

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/coverage.py"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bounds(estimate):
    return pytest.approx((estimate.low, estimate.high))


@pytest.mark.parametrize("right_or_wrong", [True, False])
def test_a_paired_interval_is_scipys(rng, right_or_wrong):
    a, b = rng.random((2, 200))
    if right_or_wrong:
        a, b = 1.0 * (a < 0.4), 1.0 * (b < 0.3)
    ours, theirs = paired_interval(a - b), stats.ttest_rel(a, b)
    assert tuple(theirs.confidence_interval()) == bounds(ours)
    assert ours.p_outside() == pytest.approx(theirs.pvalue)
    assert ours.p_within(0.2) == pytest.approx(2 * ttost_paired(a, b, -0.2, 0.2)[0])


def test_accuracy_has_wilsons_interval_and_other_scores_have_students(rng):
    for right in (0, 3, 20, 40):
        assert proportion_confint(right, 40, method="wilson") == bounds(mean_interval(np.arange(40) < right))
    scores = rng.random(30)
    assert tuple(stats.ttest_1samp(scores, 0).confidence_interval()) == bounds(mean_interval(scores))
    assert bounds(mean_interval([0.4])) == (0, 1)


def test_equal_clusters_give_statsmodels_interval(rng):
    clusters = np.repeat(np.arange(20), 6)
    values = rng.normal(size=20)[clusters] + rng.normal(size=120)
    fit = sm.OLS(values, np.ones(120)).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    assert tuple(fit.conf_int()[0]) == bounds(paired_interval(values, clusters, limit=np.inf))


def test_unequal_clusters_have_the_jackknifes_error_and_bell_and_mccaffreys_freedom(rng):
    clusters = np.repeat(np.arange(8), [1, 2, 3, 5, 6, 7, 8, 8])
    values, n = rng.normal(size=8)[clusters] + rng.normal(size=40), 40
    without_each = np.array([values[clusters != cluster].mean() for cluster in range(8)])
    residual_maker, columns = np.eye(n) - 1 / n, []
    for cluster in range(8):
        inside = clusters == cluster
        scales, axes = np.linalg.eigh(residual_maker[np.ix_(inside, inside)])
        columns.append(residual_maker[:, inside] @ axes @ np.diag(scales**-0.5) @ axes.T @ np.ones(inside.sum()) / n)
    g = np.array(columns)
    spectrum, ours = np.linalg.eigvalsh(g @ g.T), paired_interval(values, clusters)
    assert ours.error**2 == pytest.approx(7 / 8 * np.sum((without_each - values.mean()) ** 2))
    assert ours.freedom == pytest.approx(spectrum.sum() ** 2 / np.sum(spectrum**2))


def test_separate_samples_give_welchs_interval(rng):
    a, b = rng.normal(size=15), rng.normal(scale=3, size=40)
    ours = paired_interval(a, limit=np.inf).minus_independent(paired_interval(b, limit=np.inf))
    assert tuple(stats.ttest_ind(a, b, equal_var=False).confidence_interval()) == bounds(ours)


def test_agreement_on_a_few_questions_does_not_show_equivalence():
    assert paired_interval(np.zeros(20)).p_within(0.02) > 0.05
    assert paired_interval(np.zeros(2000)).p_within(0.02) < 0.05


@pytest.mark.parametrize("counts", [(0, 20, 0), (9, 0, 11), (2, 1, 37), (0, 0, 5)])
def test_few_exceptions_give_students_interval_with_one_more_win_and_loss(counts):
    values = np.repeat([1, -1, 0], counts)
    ours, theirs = paired_interval(values), stats.ttest_1samp([*values, 1, -1], 0)
    assert tuple(np.clip(theirs.confidence_interval(), -1, 1)) == bounds(ours)
    assert (ours.value, ours.n, ours.p_outside()) == pytest.approx((values.mean(), len(values), theirs.pvalue))


@pytest.mark.parametrize("sizes", [[20], [10, 10], [17, 3], [18, 1, 1], [5, 5, 5, 5]])
def test_the_questions_of_a_few_subjects_count_singly(sizes):
    values, subjects = np.repeat([1, 0], [9, 11]), np.repeat(np.arange(len(sizes)), sizes)
    found = paired_interval(values, subjects)
    assert 0.05 < found.low < 0.45 < found.high < 0.8
    if 3 not in sizes:
        assert (found, mean_interval(values, subjects)) == (paired_interval(values), mean_interval(values))


@pytest.mark.parametrize("values", [[-1] * 20, [1, 0] * 10, [1 / 3] * 20, [0] * 19 + [0.01], [40] * 20])
def test_a_sample_without_spread_does_not_give_a_point(values):
    found = paired_interval(values, np.arange(20) // 2, limit=np.inf)
    assert found.low < found.value - 0.1 and found.value + 0.1 < found.high


def test_one_question_shows_nothing():
    found = paired_interval([1])
    assert (found.low, found.high, found.p_outside()) == (-1, 1, 1)


def test_p_values_agree_with_the_interval(rng):
    for n in rng.integers(2, 40, 100):
        first, second = (paired_interval(rng.random(n) < rng.random(), rng.integers(n, size=n), np.inf) for _ in "ab")
        for found in (first, -first, first.with_variance(0.01, 2), first.minus_independent(second)):
            assert found.low < found.value < found.high
            assert (found.p_above(found.low), found.p_below(found.high)) == pytest.approx((0.05, 0.05))


def test_twenty_questions_are_covered_whatever_their_chances():
    assert BENCHMARK["exact_coverage"](20).min() > 0.93


@pytest.mark.parametrize("name", BENCHMARK["SMALL"])
def test_small_samples_and_few_subjects_are_covered(name):
    assert BENCHMARK["coverage"](BENCHMARK["SMALL"][name], 300) > 0.92


def test_holm_is_statsmodels(rng):
    p_values = (rng.random(12) ** 3).tolist()
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert holm([]) == []


def test_clustered_intervals_cover_the_truth_where_plain_ones_do_not(rng):
    covered = np.zeros(2)
    for _ in range(1000):
        clusters = np.repeat(np.arange(100), rng.geometric(0.25, 100))
        own = rng.uniform(-0.35, 0.35, 100)[clusters]
        values = 1.0 * (rng.random(len(own)) < 0.5 + own) - (rng.random(len(own)) < 0.4 - own)
        covered += [found.low <= 0.1 <= found.high for found in (paired_interval(values, c) for c in (clusters, None))]
    assert 930 <= covered[0] <= 970
    assert covered[1] < 850


def test_the_questions_needed_show_the_gap_four_times_in_five(rng):
    def draw(shape):
        return rng.choice([1, -1, 0], size=shape, p=[0.125, 0.075, 0.8])

    n = questions_needed(0.05, paired_interval(draw(50_000)))
    shown = stats.ttest_1samp(draw((2000, n)), 0, axis=1).pvalue < 0.05
    assert shown.mean() == pytest.approx(0.8, abs=0.03)
