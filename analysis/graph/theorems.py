"""Each of the paper's theorems, measured in simulated worlds that meet its assumptions and in some that do not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from factgap.analysis.graph.transformer import Tokens
from factgap.analysis.graph.world import TAU, Assumptions, Members, World, make_world
from factgap_core.intervals import Difference, Estimate
from factgap_core.progress import progress_bar

WORLDS = 30
SHOTS = 4

Readings = dict[str, float]


@dataclass(frozen=True)
class Trial:
    """One setting of one theorem. Each quantity is a mean over worlds, with Student's interval."""

    theorem: str
    setting: str
    outcome: str
    quantities: dict[str, Estimate]


def one_fact(world: World, until: float) -> Readings:
    """Lemma 4.1: memorise one Known fact, and see which edges are new."""
    fact = world.known[:1]
    before, after = (m.answers(world.subjects) for m in (world.base, world.tuned(world.base, fact, until)))
    new, inside = after != before, world.within_reach(fact, after)
    into_answer = new & (world.base.vocabulary[after] @ world.base.vocabulary[world.truth[fact[0]]] > TAU)
    mates = world.cluster == world.cluster[fact[0]]
    return {
        "cluster moved (%)": 100 * into_answer[mates & world.test].mean(),
        "others moved (%)": 100 * into_answer[~mates].mean(),
        "edges inside": np.sum(new & inside),
        "edges outside": np.sum(new & ~inside),
    }


def edges_and_gap(world: World) -> Readings:
    """Theorem 4.1, with the edges that Lemma 4.1 adds. The gap is counted in questions, as in appendix A.3."""
    answers = [model.answers(world.subjects) for model in world.arms]
    known, unknown = map(world.within_reach, (world.known, world.unknown), answers)
    right = [np.sum((found == world.truth)[world.test]) for found in answers]
    return {"difference in edges": known.sum() - unknown.sum(), "gap (questions)": right[0] - right[1]}


def under_shift(world: World, kept: float, noisy: bool = False, mirrored: bool = False) -> Readings:
    """Theorem 4.2, between the test questions and the Known arm. Mirrored, each subject's opposite is asked too,
    which makes the mean cosine zero and leaves half the questions where they were."""
    subjects, truth = world.shifted(kept, noisy)[world.test], world.truth[world.test]
    if mirrored:
        subjects, truth = np.concatenate([subjects, -subjects]), np.tile(truth, 2)
    tokens = world.base.vocabulary
    of_subjects = subjects @ world.subjects[world.known].T
    of_answers = tokens[truth] @ tokens[world.truth[world.known]].T
    # The paper has one γ for subjects and answers. Only subjects are shifted here, so each keeps its own.
    bound = max(of_subjects.mean(), 0) * max(of_answers.mean(), 0) / TAU**2
    known, unknown = (np.mean(model.answers(subjects) == truth) for model in world.arms)
    return {
        "γ": of_subjects.mean(),
        "near pairs (%)": 100 * np.mean((of_subjects > TAU) & (of_answers > TAU)),
        "(γ/τ)² (%)": 100 * bound,
        "gap (points)": 100 * (known - unknown),
    }


def with_prompt(world: World, source: str) -> Readings:
    """Theorem 5.1. One layer cannot learn from its context, so a prompt is added in two ways: as a subgraph, as in
    the proof, and by gradient descent on its facts, which can also destroy edges."""
    shown: Tokens = np.flatnonzero(world.test)[::2] if source == "chains" else getattr(world, source)[:SHOTS]
    covered: Members = world.within_reach(shown, world.truth)
    if source == "chains":  # a chain of thought leads to one question's answer, and has no neighbourhood
        covered = np.isin(np.arange(len(covered)), shown)

    def gap(right: list[Members]) -> float:
        return 100 * (right[0][world.test].mean() - right[1][world.test].mean())

    right = [model.answers(world.subjects) == world.truth for model in world.arms]
    learned = [world.tuned(model, shown).answers(world.subjects) == world.truth for model in world.arms]
    overlap = [np.sum((edges & covered)[world.test]) for edges in right]
    return {
        "extra overlap": overlap[0] - overlap[1],
        "gap before": gap(right),
        "change (union)": gap([edges | covered for edges in right]) - gap(right),
        "change (learned)": gap(learned) - gap(right),
    }


def _local(found: dict[str, Estimate]) -> str:
    cluster, others, _, outside = found.values()
    if cluster.low <= others.high:
        return "no neighbours gain"
    return "holds, but edges spread further" if outside.low > 0 else "holds"


def _follows_edges(found: dict[str, Estimate]) -> str:
    edges, gap = found.values()
    if edges.low > 0:
        return "holds" if gap.low > 0 else "fails: more edges, no gap"
    return "fails: a gap without edges" if gap.low > 0 else "neither edges nor gap"


def _bounded(found: dict[str, Estimate]) -> str:
    _, near, bound, _ = found.values()
    if near.low > bound.high:
        return "bound fails"
    return "bound holds" if near.high <= max(bound.low, 0) else "too close to tell"


def _narrows(found: dict[str, Estimate]) -> str:
    change = found["change (union)"]
    return "holds" if change.high < 0 else "fails: the gap widens" if change.low > 0 else "fails: no change"


Setting = tuple[str, Assumptions, Callable[[World], Readings]]


def _settings() -> Iterator[tuple[str, Callable[[dict[str, Estimate]], str], list[Setting]]]:
    usual, positive = Assumptions(), Assumptions(non_negative=True)
    lemma: list[Setting] = [
        ("until memorised", usual, partial(one_fact, until=0.5)),
        ("until p = 0.99", usual, partial(one_fact, until=0.99)),
        ("control: no clusters", Assumptions(clustered=False), partial(one_fact, until=0.5)),
    ]
    yield "Lemma 4.1", _local, lemma
    edges: list[Setting] = [
        *((f"clusters of {n} and 2", Assumptions(known_size=n), edges_and_gap) for n in (4, 8, 16)),
        ("8 and 2, answers at random", Assumptions(answers="random"), edges_and_gap),
        ("control: 2 and 2", Assumptions(known_size=2), edges_and_gap),
        ("control: neighbours never agree", Assumptions(answers="different"), edges_and_gap),
    ]
    yield "Theorem 4.1", _follows_edges, edges
    unshifted = partial(under_shift, kept=1)
    shifts: list[Setting] = [
        *((f"cosines ≥ 0, {k:.0%} kept", positive, partial(under_shift, kept=k)) for k in (1, 0.8, 0.6, 0.2, 0)),
        ("cosines ≥ 0, answers at random", Assumptions(non_negative=True, answers="random"), unshifted),
        ("control: signed cosines", usual, unshifted),
        *(
            (f"signed, {k:.0%} kept in noise", usual, partial(under_shift, kept=k, noisy=True))
            for k in (0.6, 0.4, 0.2, 0)
        ),
        ("control: mirrored test set", usual, partial(under_shift, kept=1, mirrored=True)),
    ]
    yield "Theorem 4.2", _bounded, shifts
    sources = {
        "known": "4 Known facts",
        "chains": "CoT for half the questions",
        "untouched": "control: 4 facts of neither arm",
        "unknown": "control: 4 Unknown facts",
    }
    yield "Theorem 5.1", _narrows, [(name, usual, partial(with_prompt, source=s)) for s, name in sources.items()]


def simulate(worlds: int = WORLDS) -> Iterator[Trial]:
    """The worlds have the seeds 0, 1, and so on."""
    world = cache(make_world)
    planned = [(theorem, judge, setting) for theorem, judge, settings in _settings() for setting in settings]
    with progress_bar("Simulating", len(planned), "setting") as bar:
        for theorem, judge, (name, assumptions, measure) in planned:
            readings = [measure(world(assumptions, seed)) for seed in range(worlds)]
            quantities = {key: _over_worlds([reading[key] for reading in readings]) for key in readings[0]}
            yield Trial(theorem, name, judge(quantities), quantities)
            bar.update()


def _over_worlds(values: list[float]) -> Estimate:
    n = len(values)
    mean = Difference.of(float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(n)), n - 1, n)
    return Estimate(mean.value, mean.low, mean.high, n)
