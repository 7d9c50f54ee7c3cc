"""Per-question scores that can be subtracted, so that every gap, and every change of a gap, is paired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from factgap_core.intervals import Difference, Estimate, mean_interval, paired_interval

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

FRACTION, UNBOUNDED = (0.0, 1.0), (-inf, inf)


@dataclass(frozen=True)
class Scores:
    """For each training seed, one value for each question of a fixed list; NaN where it was not scored.

    What is missing on one side of a subtraction, a seed or a question, is missing from the result.
    """

    by_seed: dict[int | None, Values]
    clusters: NDArray[np.int64]
    bounds: tuple[float, float] = FRACTION
    """Between which the mean must lie."""
    heaviest: float | None = None
    """For weighted scores, the largest weight. Their weights hold only for the whole list of their questions."""

    def __bool__(self) -> bool:
        """Whether there is enough for an interval."""
        return bool(self.by_seed) and int(self.present.sum()) >= 2

    def __sub__(self, other: "Scores") -> "Scores":
        shared = [seed for seed in self.by_seed if seed in other.by_seed]
        bounds = self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]
        if self.heaviest and not np.array_equal(self.present, other.present):
            shared = []
        return replace(self, by_seed={seed: self.by_seed[seed] - other.by_seed[seed] for seed in shared}, bounds=bounds)

    @staticmethod
    def average(parts: Sequence["Scores"]) -> "Scores":
        shared = [seed for seed in parts[0].by_seed if all(seed in part.by_seed for part in parts)]
        means = {seed: np.mean([part.by_seed[seed] for part in parts], axis=0) for seed in shared}
        return replace(parts[0], by_seed=means)

    @cached_property
    def values(self) -> Values:
        """The mean over seeds."""
        return np.mean(list(self.by_seed.values()), axis=0) if self.by_seed else np.full(len(self.clusters), np.nan)

    @cached_property
    def present(self) -> Mask:
        return ~np.isnan(self.values)

    def where(self, mask: Mask) -> "Scores":
        return replace(self, by_seed={seed: np.where(mask, row, np.nan) for seed, row in self.by_seed.items()})

    def seed(self, seed: int | None) -> "Scores":
        return replace(self, by_seed={seed: self.by_seed[seed]})

    def for_each_seed(self, seeds: Sequence[int]) -> "Scores":
        """The untuned model's scores, which have no seed, repeated so that they pair with every training run."""
        if None not in self.by_seed or not seeds:
            return self
        return replace(self, by_seed=dict.fromkeys(seeds, self.by_seed[None]))

    def shared_with(self, other: "Scores") -> "Scores":
        """Only the seeds and the questions that both have."""
        both = self - other
        return replace(self, by_seed={seed: self.by_seed[seed] for seed in both.by_seed}).where(both.present)

    def mean(self) -> float:
        return float(np.nanmean(self.values))

    def seed_means(self) -> list[float]:
        present = self.present
        return [float(row[present].mean()) for row in self.by_seed.values()]

    def level(self) -> Estimate:
        """The mean of scores between 0 and 1."""
        present = self.present
        return mean_interval(self.values[present], self.clusters[present])

    def difference(self) -> Difference:
        """The mean of differences. The interval allows for the choice of questions, given these checkpoints."""
        present = self.present
        return paired_interval(self.values[present], self.clusters[present], self.bounds[1], self.heaviest)

    def difference_over_seeds(self) -> Difference:
        """The same, also allowing for the luck of training, as far as several seeds show it."""
        over_questions, seeds = self.difference(), len(self.by_seed)
        if seeds < 2:
            return over_questions
        # The noise of single answers is in both terms. Taking it out once left too narrow an interval for few seeds.
        return over_questions.with_variance(float(np.var(self.seed_means(), ddof=1)) / seeds, seeds - 1)
