"""How often the 95% intervals hold the truth, and how often a claim is "supported" when the arms differ by chance.

python benchmarks/coverage.py [--json]
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from factgap.analysis.balance import Balance
from factgap.analysis.cell import Answers, Cell
from factgap.analysis.claims import judge
from factgap.analysis.scores import Scores
from factgap_core.facts import Fact
from factgap_core.intervals import Estimate, mean_interval, paired_interval
from factgap_core.protocol import CHECKPOINTS, Arm, Probe, Prompting
from factgap_core.workspace import Design, Scoring, Split, Workspace

Trial = Callable[[Generator], tuple[Estimate, float]]
"""Draws a study, and gives its estimate and the truth."""

RELATIONS = np.repeat(np.arange(12), [20, 40, 60, 80, 100, 120, 160, 200, 240, 280, 320, 380])


def answers(rng: Generator, difficulty: NDArray[np.float64], accuracy: ArrayLike) -> NDArray[np.float64]:
    """Right with the given chance. Most answers follow the question's difficulty, which pairs two models."""
    own = rng.random(len(difficulty))
    return (np.where(rng.random(len(difficulty)) < 0.3, own, difficulty) < accuracy).astype(float)


def differences(rng: Generator, n: int, a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
    difficulty = rng.random(n)
    return answers(rng, difficulty, a) - answers(rng, difficulty, b)


def gap(rng: Generator, n: int, a: float, b: float) -> tuple[Estimate, float]:
    return paired_interval(differences(rng, n, a, b)), a - b


def factscore_gap(rng: Generator, n: int) -> tuple[Estimate, float]:
    return paired_interval(rng.beta(3, 2, n) - rng.beta(2, 2, n)), 0.1


def change(rng: Generator, n: int) -> tuple[Estimate, float]:
    a, b, c, d = (answers(rng, *pair) for pair in product([rng.random(n)], (0.22, 0.13, 0.25, 0.22)))
    return paired_interval(a - b - (c - d), limit=2), 0.06


def change_elsewhere(rng: Generator) -> tuple[Estimate, float]:
    near, far = paired_interval(differences(rng, 400, 0.4, 0.3)), paired_interval(differences(rng, 150, 0.6, 0.6))
    return near.minus_independent(far), 0.1


def subjects(rng: Generator) -> NDArray[np.int64]:
    return np.repeat(np.arange(150), rng.geometric(0.25, 150))


def clustered(rng: Generator, by_relation: bool, spread: float, told: bool = True) -> tuple[Estimate, float]:
    """Each cluster has a gap of its own."""
    clusters = RELATIONS if by_relation else subjects(rng)
    own = rng.uniform(-spread, spread, clusters.max() + 1)[clusters]
    return paired_interval(differences(rng, len(clusters), 0.5 + own, 0.4 - own), clusters if told else None), 0.1


def few_subjects(rng: Generator, sizes: list[int], up: float, down: float, alike: float) -> tuple[Estimate, float]:
    """With the chance `alike`, a question goes the way of its subject, which is drawn anew for each study."""
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    follows = rng.random(len(clusters)) < alike
    draws = np.where(follows, rng.random(len(sizes))[clusters], rng.random(len(clusters)))
    return paired_interval(1.0 * (draws < up) - (draws > 1 - down), clusters), up - down


def given_subjects(rng: Generator, sizes: list[int], gains: list[float]) -> tuple[Estimate, float]:
    """The subjects are the same in every study, each with its own chance of a gain. The questions are drawn anew."""
    chances = np.repeat(gains, sizes)
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    return paired_interval(1.0 * (rng.random(len(chances)) < chances), clusters), float(chances.mean())


def accuracy(rng: Generator, in_clusters: bool) -> tuple[Estimate, float]:
    clusters = subjects(rng) if in_clusters else np.arange(400)
    chance = rng.beta(0.6, 2.4, clusters.max() + 1)[clusters]
    return mean_interval(rng.random(len(clusters)) < chance, clusters), 0.2


def over_seeds(rng: Generator, seeds: int, luck: float, n: int = 400) -> tuple[Estimate, float]:
    """Each training run moves its arm's accuracy by its own luck."""
    difficulty = rng.random(n)
    a, b = ([answers(rng, difficulty, rng.normal(level, luck)) for _ in range(seeds)] for level in (0.4, 0.3))
    first, second = (Scores(dict(enumerate(arm)), np.arange(n)) for arm in (a, b))
    return (first - second).difference_over_seeds(), 0.1


def balanced(rng: Generator, n: int, a: float, b: float, spread: float = 1.3) -> tuple[Estimate, float]:
    """Each arm knows a share of the facts, and guesses at the rest: the first a commonest answer, the second any.

    The answers of each of four relations follow Zipf's law, with `spread` as its exponent.
    """
    truth, difficulty = rng.zipf(spread, n).astype(str), rng.random(n)
    facts = [Fact(question=str(i), answers=(answer,), relation=f"P{i % 4}") for i, answer in enumerate(truth)]
    balance, arms = Balance(facts), []
    for knows, guess in ((a, "1"), (b, rng.integers(1, 30, n).astype(str))):
        replies = np.where(answers(rng, difficulty, knows), truth, guess)
        arms.append(balance.scores(1.0 * (replies == truth), replies.tolist()))
    return paired_interval(arms[0] - arms[1], limit=2, heaviest=balance.weights.max()), a - b


BALANCED: dict[str, Trial] = {
    "guessing alone, 400 questions": partial(balanced, n=400, a=0.1, b=0.1),
    "a gap, 400 questions": partial(balanced, n=400, a=0.22, b=0.13),
    "a gap, 400 questions with few answers": partial(balanced, n=400, a=0.22, b=0.13, spread=2.5),
    "a gap near the floor, 100 questions": partial(balanced, n=100, a=0.04, b=0.01),
    "a gap, 20 questions": partial(balanced, n=20, a=0.6, b=0.3),
}
TRIALS: dict[str, Trial] = {
    "gap, 100 questions": partial(gap, n=100, a=0.22, b=0.13),
    "gap, 400 questions": partial(gap, n=400, a=0.22, b=0.13),
    "no gap, 2,000 questions": partial(gap, n=2000, a=0.4, b=0.4),
    "gap in FActScore": partial(factscore_gap, n=500),
    "change under a prompt": partial(change, n=400),
    "change on other questions": change_elsewhere,
    "gap, 150 subjects": partial(clustered, by_relation=False, spread=0.35),
    "gap, 12 unequal relations": partial(clustered, by_relation=True, spread=0.08),
    "accuracy": partial(accuracy, in_clusters=False),
    "accuracy, 150 subjects": partial(accuracy, in_clusters=True),
    "gap over 3 seeds, luck of 2 points": partial(over_seeds, seeds=3, luck=0.02),
    "gap over 5 seeds, luck of 2 points": partial(over_seeds, seeds=5, luck=0.02),
}
SMALL: dict[str, Trial] = {
    "FActScore, 8 subjects": partial(factscore_gap, n=8),
    "change under a prompt, 20 questions": partial(change, n=20),
    "3 seeds, 20 questions": partial(over_seeds, seeds=3, luck=0.02, n=20),
    "5 subjects of 4": partial(few_subjects, sizes=[4] * 5, up=0.3, down=0.2, alike=0.5),
    "6 subjects of 10": partial(few_subjects, sizes=[10] * 6, up=0.3, down=0.2, alike=0.5),
    "6 subjects of 10, nearly all lost": partial(few_subjects, sizes=[10] * 6, up=0, down=0.85, alike=1),
    "a subject of 40 among 160 others": partial(few_subjects, sizes=[40] + [1] * 160, up=0.3, down=0.2, alike=0.5),
    "1 given subject of 20": partial(given_subjects, sizes=[20], gains=[0.45]),
    "2 given subjects of 17 and 3": partial(given_subjects, sizes=[17, 3], gains=[0.5, 0.1]),
    "3 given subjects of 30": partial(given_subjects, sizes=[30] * 3, gains=[0.3, 0.5, 0.6]),
}
LIMITS: dict[str, Trial] = {
    "2 subjects of 10, against all subjects": partial(few_subjects, sizes=[10] * 2, up=0.3, down=0.2, alike=0.5),
    "8 subjects of 50, where 1 in 10 gains": partial(few_subjects, sizes=[50] * 8, up=0.1, down=0, alike=1),
    "gap over 2 seeds, luck of 2 points": partial(over_seeds, seeds=2, luck=0.02),
    "gap over 3 seeds, no luck": partial(over_seeds, seeds=3, luck=0),
    "gap from 1 seed, luck of 2 points": partial(over_seeds, seeds=1, luck=0.02),
    "gap near the floor, 50 questions": partial(gap, n=50, a=0.06, b=0.02),
    "control: 150 subjects, not clustered": partial(clustered, by_relation=False, spread=0.35, told=False),
    "control: 12 relations, not clustered": partial(clustered, by_relation=True, spread=0.08, told=False),
}


def coverage(trial: Trial, repeats: int) -> float:
    rng = np.random.default_rng(0)
    return sum(found.low <= truth <= found.high for found, truth in (trial(rng) for _ in range(repeats))) / repeats


def exact_coverage(n: int) -> NDArray[np.float64]:
    """For n right or wrong answers, at each pair of chances that one goes up and down, in steps of 0.02.

    Nothing is drawn: each possible outcome counts by its probability.
    """

    def ways_to_share(total: int) -> NDArray[np.int64]:
        return np.array([(up, down, total - up - down) for up in range(total + 1) for down in range(total + 1 - up)])

    outcomes, chances = ways_to_share(n), ways_to_share(50) / 50
    found = [paired_interval(np.repeat([1, -1, 0], outcome)) for outcome in outcomes]
    low, high = np.array([(one.low, one.high) for one in found]).T
    truth = chances[:, :1] - chances[:, 1:2]
    return np.sum(stats.multinomial.pmf(outcomes, n, chances[:, None]) * ((low <= truth) & (truth <= high)), axis=1)


def false_support(repeats: int, seeds: int, luck: float) -> dict[str, float]:
    """The share of studies in which each statement is supported, though both arms are right 40% of the time."""
    rng, n = np.random.default_rng(0), 400
    facts, arms = [Fact(question=str(i), answers=("x",)) for i in range(n)], {"k": Arm(), "u": Arm(unknown_share=1)}
    tasks = {"custom_id": None, "custom_id_fewshot": "known", "custom_id_cot": "known", "eq_ood": None}
    scorings = [
        Scoring.model_validate({"arm": arm, "seed": seed, "checkpoint": at, "task": task, "demo_source": tasks[task]})
        for arm, seed, at, task in product(arms, range(seeds), CHECKPOINTS, tasks)
    ]
    design = Design(model="m", data="d", arms=arms, comparisons=(("k", "u"),), scorings=tuple(scorings))
    split = Split(reference_model="m", data="d", family="custom", prompting=Prompting(), probe=Probe(), precision="")
    supported: Counter[str] = Counter()
    for _ in range(repeats):
        cell, difficulty = Cell(Workspace(Path()), design, split, facts), rng.random(n)
        level = {run: rng.normal(0.4, luck) for run in product(arms, range(seeds))}
        for s in scorings:
            right = answers(rng, difficulty, level[s.arm, s.seed or 0])
            cell.answers[s] = Answers(list(range(n)), [], {"exact_match": list(enumerate(right.tolist()))})
        for statement in (statement for claim in judge([cell]) for statement in claim.statements):
            if statement.evidence:
                supported[statement.text] += statement.verdict == "supported"
    return {text: count / repeats for text, count in supported.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    exact = {f"{n} questions": exact_coverage(n) for n in (5, 10, 20, 50, 100)}
    results = {
        "exact coverage, on average": {name: float(shares.mean()) for name, shares in exact.items()},
        "exact coverage, at worst": {name: float(shares.min()) for name, shares in exact.items()},
        "coverage in small samples": {name: coverage(trial, 5000) for name, trial in SMALL.items()},
        "coverage": {name: coverage(trial, 5000) for name, trial in TRIALS.items()},
        "coverage with the answers balanced": {name: coverage(trial, 1000) for name, trial in BALANCED.items()},
        "coverage at the limits": {name: coverage(trial, 5000) for name, trial in LIMITS.items()},
        "supported by chance, 1 seed": false_support(1000, seeds=1, luck=0),
        "supported by chance, 3 seeds, luck of 2 points": false_support(500, seeds=3, luck=0.02),
        "supported by chance, 1 seed, luck of 2 points": false_support(500, seeds=1, luck=0.02),
    }
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for title, shares in results.items():
        print(title, *(f"  {share:6.1%}  {name}" for name, share in shares.items()), sep="\n")


if __name__ == "__main__":
    main()
