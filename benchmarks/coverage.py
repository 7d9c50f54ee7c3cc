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


def factscore_gap(rng: Generator) -> tuple[Estimate, float]:
    return paired_interval(rng.beta(3, 2, 500) - rng.beta(2, 2, 500)), 0.1


def change(rng: Generator) -> tuple[Estimate, float]:
    a, b, c, d = (answers(rng, *pair) for pair in product([rng.random(400)], (0.22, 0.13, 0.25, 0.22)))
    return paired_interval(a - b - (c - d)), 0.06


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


def accuracy(rng: Generator, in_clusters: bool) -> tuple[Estimate, float]:
    clusters = subjects(rng) if in_clusters else np.arange(400)
    chance = rng.beta(0.6, 2.4, clusters.max() + 1)[clusters]
    return mean_interval(rng.random(len(clusters)) < chance, clusters), 0.2


def over_seeds(rng: Generator, seeds: int, luck: float) -> tuple[Estimate, float]:
    """Each training run moves its arm's accuracy by its own luck."""
    difficulty = rng.random(400)
    a, b = ([answers(rng, difficulty, rng.normal(level, luck)) for _ in range(seeds)] for level in (0.4, 0.3))
    return Scores({seed: a[seed] - b[seed] for seed in range(seeds)}, np.arange(400)).difference_over_seeds(), 0.1


TRIALS: dict[str, Trial] = {
    "gap, 100 questions": partial(gap, n=100, a=0.22, b=0.13),
    "gap, 400 questions": partial(gap, n=400, a=0.22, b=0.13),
    "no gap, 2,000 questions": partial(gap, n=2000, a=0.4, b=0.4),
    "gap in FActScore": factscore_gap,
    "change under a prompt": change,
    "change on other questions": change_elsewhere,
    "gap, 150 subjects": partial(clustered, by_relation=False, spread=0.35),
    "gap, 12 unequal relations": partial(clustered, by_relation=True, spread=0.08),
    "accuracy": partial(accuracy, in_clusters=False),
    "accuracy, 150 subjects": partial(accuracy, in_clusters=True),
    "gap over 3 seeds, luck of 2 points": partial(over_seeds, seeds=3, luck=0.02),
    "gap over 5 seeds, luck of 2 points": partial(over_seeds, seeds=5, luck=0.02),
}
LIMITS: dict[str, Trial] = {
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
    results = {
        "coverage": {name: coverage(trial, 5000) for name, trial in TRIALS.items()},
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
