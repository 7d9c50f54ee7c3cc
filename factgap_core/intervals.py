"""Means and paired differences with 95% intervals (docs/reports.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, hypot, inf, sqrt

import numpy as np
import scipy  # which loads `special` when it is first used
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
POWER = 0.8
FEW_EXCEPTIONS = 10
"""Unless this many questions depart from the commonest difference, a sample does not show its own spread."""
FEWEST_CLUSTERS = 5
"""A cluster that leaves no room for this many of its size is no draw from a population of clusters."""

Values = NDArray[np.float64]
Groups = NDArray[np.int64]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Difference(Estimate):
    """An estimate with Student's interval, which can also be tested. Each p-value is under 0.05 exactly when the
    95% interval shows the same thing, so a one-sided one is doubled."""

    error: float
    freedom: float
    shift: float = 0.0
    """From the value to the interval's centre, which in a small sample lies nearer to zero."""
    limit: float = inf
    """The largest size that the difference can have. The interval ends there."""

    @classmethod
    def of(
        cls, value: float, error: float, freedom: float, n: int, shift: float = 0.0, limit: float = inf
    ) -> "Difference":
        centre, half = value + shift, float(scipy.special.stdtrit(freedom, 1 - ALPHA / 2)) * error
        return cls(value, max(centre - half, -limit), min(centre + half, limit), n, error, freedom, shift, limit)

    def __neg__(self) -> "Difference":
        return Difference.of(-self.value, self.error, self.freedom, self.n, -self.shift, self.limit)

    def p_above(self, bound: float = 0.0) -> float:
        """Small when the truth is shown to lie above the bound."""
        distance = self.value + self.shift - bound
        if not self.error:
            return float(distance <= 0)
        return min(1.0, 2 * float(scipy.special.stdtr(self.freedom, -distance / self.error)))

    def p_below(self, bound: float = 0.0) -> float:
        return (-self).p_above(-bound)

    def p_outside(self, margin: float = 0.0) -> float:
        """With no margin, the usual two-sided p-value."""
        return min(self.p_above(margin), self.p_below(-margin))

    def p_within(self, margin: float) -> float:
        """Equivalence, by two one-sided tests."""
        return max(self.p_above(-margin), self.p_below(margin))

    def with_variance(self, variance: float, freedom: float) -> "Difference":
        """Add an independent source of error, with Satterthwaite's degrees of freedom."""
        error = hypot(self.error, sqrt(variance))
        spread = self.error**4 / self.freedom + variance**2 / freedom
        combined = error**4 / spread if spread else self.freedom
        return Difference.of(self.value, error, combined, self.n, self.shift, self.limit)

    def minus_independent(self, other: "Difference") -> "Difference":
        """Welch's difference, for two estimates from different questions."""
        both = self.with_variance(other.error**2, other.freedom)
        value, shift = self.value - other.value, self.shift - other.shift
        return Difference.of(value, both.error, both.freedom, self.n + other.n, shift, self.limit + other.limit)


def mean_interval(scores: ArrayLike, clusters: ArrayLike | None = None) -> Estimate:
    """The mean of scores between 0 and 1: Wilson's interval if each is right or wrong, and otherwise Student's."""
    values = np.asarray(scores, dtype=float)
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Estimate(mean, 0.0, 1.0, n)
    variance, freedom = _variance_of_mean(values, _sampled_clusters(clusters, n))
    if not np.isin(values, (0, 1)).all():
        student = Difference.of(mean, sqrt(variance), freedom, n)
        return Estimate(mean, max(student.low, 0.0), min(student.high, 1.0), n)
    # Korn and Graubard: as many independent questions as would give this variance with these degrees of freedom.
    effective = min(n, mean * (1 - mean) * n / (n - 1) / variance) if variance else n
    effective *= (scipy.special.stdtrit(n - 1, 1 - ALPHA / 2) / scipy.special.stdtrit(freedom, 1 - ALPHA / 2)) ** 2
    pull = float(scipy.special.ndtri(1 - ALPHA / 2) ** 2 / effective)
    centre, half = (mean + pull / 2) / (1 + pull), sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0), n)


def paired_interval(
    differences: ArrayLike, clusters: ArrayLike | None = None, limit: float = 1.0, heaviest: float | None = None
) -> Difference:
    """The mean of per-question differences, which is how any two models are compared.

    Questions with the same cluster label may be dependent. `limit` is the largest size that the mean can have: 1 for
    a difference of two fractions. If the differences have been weighted, `heaviest` is the largest weight.
    """
    values = np.asarray(differences, dtype=float)
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Difference.of(mean, inf, 1, n, limit=limit)
    values, groups = _with_a_win_and_a_loss(values, _sampled_clusters(clusters, n), heaviest)
    variance, freedom = _variance_of_mean(values, groups)
    return Difference.of(mean, sqrt(variance), freedom, n, float(values.mean()) - mean, limit)


def dominant(clusters: ArrayLike) -> NDArray[np.bool_]:
    """For each question, whether its cluster holds more than a fifth of them all."""
    _, groups, sizes = np.unique(np.asarray(clusters), return_inverse=True, return_counts=True)
    return FEWEST_CLUSTERS * sizes[groups] > len(groups)


def _sampled_clusters(clusters: ArrayLike | None, n: int) -> Groups:
    """Numbered from zero. A dominant subject is what the test is about, and so its questions are the sample."""
    if clusters is None:
        return np.arange(n)
    groups = np.unique(np.asarray(clusters), return_inverse=True)[1]
    return np.unique(np.where(dominant(groups), n + np.arange(n), groups), return_inverse=True)[1]


def _with_a_win_and_a_loss(values: Values, groups: Groups, heaviest: float | None) -> tuple[Values, Groups]:
    """That twenty questions all went one way, or all stayed, does not show that every question would.

    So where exceptions are few, one more question counts as won and one as lost, as in Bonett and Price's interval.
    Among clusters each is a cluster of the usual size, but of no more questions than the exceptions that are lacking.
    Weighted differences always get the two, since the few questions that count most may all have stayed.
    """
    alike = int(np.unique(values.round(9), return_counts=True)[1].max())
    lacking = FEW_EXCEPTIONS - (len(values) - alike)
    if not heaviest and (lacking <= 0 or alike == 1):  # scores without ties show their spread, however few they are
        return values, groups
    size = min(round(np.bincount(groups)[groups].mean()), max(lacking, 1))
    win, last = heaviest or max(1.0, np.abs(values).max()), groups.max()
    return np.append(values, np.repeat([win, -win], size)), np.append(groups, np.repeat([last + 1, last + 2], size))


def _variance_of_mean(values: Values, groups: Groups) -> tuple[float, float]:
    """The jackknife over clusters, and Bell and McCaffrey's degrees of freedom. With one question in each cluster
    these are Student's."""
    n, sizes = len(values), np.bincount(groups).astype(float)
    if_independent = float(values.var(ddof=1) / n)
    if len(sizes) == n:
        return if_independent, n - 1
    moves_without_each = np.bincount(groups, values - values.mean()) / (n - sizes)
    jackknife = float(np.sum(moves_without_each**2)) * (1 - 1 / len(sizes))
    weights = sizes**2 / (n - sizes)
    freedom = float(n**2 / (np.sum(sizes**2) + weights.sum() ** 2 - np.sum(weights**2)))
    return max(jackknife, if_independent), freedom  # a few clusters may agree by luck


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding among them is at most 5%."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def questions_needed(gap: float, like: Difference) -> int:
    """How many questions, as noisy as those behind `like`, show a true gap of this size four times in five."""
    z = scipy.special.ndtri(1 - ALPHA / 2) + scipy.special.ndtri(POWER)
    return ceil(like.n * (z * like.error / gap) ** 2)
