"""Means and paired differences with 95% intervals (docs/analysis.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, hypot, sqrt

import numpy as np
import scipy  # which loads `special` when it is first used
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
POWER = 0.8
FEW_DISAGREEMENTS = 10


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

    @classmethod
    def of(cls, value: float, error: float, freedom: float, n: int) -> "Difference":
        half = float(scipy.special.stdtrit(freedom, 1 - ALPHA / 2)) * error
        return cls(value, value - half, value + half, n, error, freedom)

    def __neg__(self) -> "Difference":
        return Difference.of(-self.value, self.error, self.freedom, self.n)

    def p_above(self, bound: float = 0.0) -> float:
        """Small when the truth is shown to lie above the bound."""
        if not self.error:
            return float(self.value <= bound)
        return min(1.0, 2 * float(scipy.special.stdtr(self.freedom, (bound - self.value) / self.error)))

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
        return Difference.of(self.value, error, error**4 / spread if spread else self.freedom, self.n)

    def minus_independent(self, other: "Difference") -> "Difference":
        """Welch's difference, for two estimates from different questions."""
        both = self.with_variance(other.error**2, other.freedom)
        return Difference.of(self.value - other.value, both.error, both.freedom, self.n + other.n)


def mean_interval(scores: ArrayLike, clusters: ArrayLike | None = None) -> Estimate:
    """The mean of scores between 0 and 1: Wilson's interval if each is right or wrong, and otherwise Student's."""
    values = np.asarray(scores, dtype=float)
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Estimate(mean, 0.0, 1.0, n)
    variance, freedom = _variance_of_mean(values, clusters)
    if not np.isin(values, (0, 1)).all():
        student = Difference.of(mean, sqrt(variance), freedom, n)
        return Estimate(mean, max(student.low, 0.0), min(student.high, 1.0), n)
    # Korn and Graubard: as many independent questions as would give this variance with these degrees of freedom.
    effective = min(n, mean * (1 - mean) * n / (n - 1) / variance) if variance else n
    effective *= (scipy.special.stdtrit(n - 1, 1 - ALPHA / 2) / scipy.special.stdtrit(freedom, 1 - ALPHA / 2)) ** 2
    pull = float(scipy.special.ndtri(1 - ALPHA / 2) ** 2 / effective)
    centre, half = (mean + pull / 2) / (1 + pull), sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0), n)


def paired_interval(differences: ArrayLike, clusters: ArrayLike | None = None) -> Difference:
    """The mean of two or more per-question differences. Questions with the same cluster label may be dependent."""
    values = np.asarray(differences, dtype=float)
    variance, freedom = _variance_of_mean(values, clusters)
    if np.count_nonzero(values) < FEW_DISAGREEMENTS and np.isin(values, (-2, -1, 0, 1, 2)).all():
        # Two models that agree on twenty questions are not thereby known to be equal: count one more disagreement
        # each way, as Bonett and Price do.
        variance += 2 / len(values) ** 2
    return Difference.of(float(values.mean()), sqrt(variance), freedom, len(values))


def _variance_of_mean(values: NDArray[np.float64], clusters: ArrayLike | None) -> tuple[float, float]:
    """The bias-reduced cluster variance (CR2) and Bell and McCaffrey's degrees of freedom. With one question in
    each cluster these are Student's. One cluster is no sample of clusters, so its questions count singly."""
    n = len(values)
    groups = np.zeros(n, dtype=int) if clusters is None else np.unique(np.asarray(clusters), return_inverse=True)[1]
    sizes = np.bincount(groups).astype(float)
    if len(sizes) in (1, n):
        return float(values.var(ddof=1) / n), n - 1
    inflation = 1 / (1 - sizes / n)
    variance = np.sum(inflation * np.bincount(groups, values - values.mean()) ** 2) / n**2
    weights = inflation * sizes**2 / n
    return float(variance), float(n**2 / (np.sum(sizes**2) + weights.sum() ** 2 - np.sum(weights**2)))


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
