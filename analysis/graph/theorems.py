"""Each of the paper's theorems, measured in simulated worlds that meet its assumptions and in some that do not.

A world has subjects in clusters, and a model that is pre-trained to a wrong answer for each.
The model is appendix A.1's transformer: one layer, one head, and fixed embeddings that are also the un-embedding. It
reads (subject, relation), names a token, and is trained by plain gradient descent on the cross-entropy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Literal

import numpy as np
import scipy  # which loads `special` when it is first used
from numpy.typing import NDArray

from factgap_core.intervals import Difference, Estimate
from factgap_core.progress import progress_bar

Matrix = NDArray[np.floating]
Tokens = NDArray[np.int64]

RATE = 4.0
"""Embeddings have length 1, so gradients are small."""
MOST_STEPS = 5000
TAU = 0.7
"""Two tokens are neighbours above this cosine, which is the paper's 1 − ε²/2."""
WITHIN_CLUSTER = 0.85
"""About the cosine of two tokens of one cluster."""
FACTS = 12
"""In each arm, one from each of as many clusters. As many clusters again are in neither arm."""
UNKNOWN_SIZE, UNTOUCHED_SIZE = 2, 4
WIDTH, SPARE = 80, 16
"""Dimensions that the world uses, and further ones that only shifted test subjects do."""
ACTIVE = 6
"""Dimensions that are not zero in a non-negative direction."""

Members = NDArray[np.bool_]
WORLDS = 30
SHOTS = 4

Readings = dict[str, float]


@dataclass(frozen=True)
class Transformer:
    vocabulary: Matrix
    relation: Matrix
    """The embedding of the one relation's token."""
    key_query: Matrix
    value: Matrix

    def _forward(self, subjects: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """The attention paid to each subject, the attended input, and the logits."""
        # A softmax of two.
        attention = scipy.special.expit((subjects - self.relation) @ (self.key_query @ self.relation))[:, None]
        attended = attention * subjects + (1 - attention) * self.relation
        return attention, attended, attended @ self.value.T @ self.vocabulary.T

    def answers(self, subjects: Matrix) -> Tokens:
        """The relation graph: each subject's one edge."""
        return self._forward(subjects)[2].argmax(axis=1)

    def gradients(self, subjects: Matrix, answers: Tokens) -> tuple[Matrix, Matrix, float]:
        """Of the mean loss, by the key-query and the value matrix; and the lowest probability of a right answer."""
        attention, attended, logits = self._forward(subjects)
        by_logits, right = scipy.special.softmax(logits, axis=1), (np.arange(len(answers)), answers)
        lowest = float(by_logits[right].min())
        by_logits[right] -= 1
        by_hidden = by_logits @ self.vocabulary / len(answers)
        away = subjects - self.relation
        by_score = np.sum(by_hidden @ self.value * away, axis=1, keepdims=True) * attention * (1 - attention)
        return np.outer(np.sum(by_score * away, axis=0), self.relation), by_hidden.T @ attended, lowest

    def trained(self, subjects: Matrix, answers: Tokens, until: float = 0.5) -> "Transformer":
        """After gradient descent, once every answer has that probability. At a half, every fact is memorised."""
        model = Transformer(self.vocabulary, self.relation, self.key_query.copy(), self.value.copy())
        for _ in range(MOST_STEPS):
            by_key_query, by_value, lowest = model.gradients(subjects, answers)
            if lowest > until:
                return model
            model.key_query[...] -= RATE * by_key_query
            # The loss is a mean, so a larger rate keeps each fact's step the same size in a larger set.
            model.value[...] -= RATE * min(len(answers), 8) * by_value
        raise RuntimeError(f"{len(answers)} facts were not memorised in {MOST_STEPS} steps")


@dataclass(frozen=True)
class Assumptions:
    known_size: int = 8
    """Subjects in a Known fact's cluster. Appendix A.3 argues that Known facts have the larger neighbourhoods."""
    clustered: bool = True
    """Without it, a cluster's subjects keep their answers but get unrelated embeddings."""
    answers: Literal["shared", "random", "different"] = "shared"
    """Whose answer a test subject has: its own cluster's, any cluster's, or another cluster's."""
    non_negative: bool = False
    """Whether no cosine is below zero, as Markov's inequality needs."""


@dataclass(frozen=True)
class World:
    subjects: Matrix
    cluster: Tokens
    """Of each subject. The first `FACTS` clusters are Known, the next Unknown, and the last untouched."""
    truth: Tokens
    firsts: Tokens
    """The first subject of each cluster, which is never a test question."""
    elsewhere: Matrix
    """For each subject, a direction at right angles to every token."""
    noise: Matrix
    """For each subject, a random direction among those that tokens use."""
    base: Transformer

    @property
    def known(self) -> Tokens:
        return self.firsts[:FACTS]

    @property
    def unknown(self) -> Tokens:
        return self.firsts[FACTS : 2 * FACTS]

    @property
    def untouched(self) -> Tokens:
        return self.firsts[2 * FACTS :]

    @cached_property
    def test(self) -> Members:
        return ~np.isin(np.arange(len(self.subjects)), self.firsts)

    @cached_property
    def arms(self) -> tuple[Transformer, Transformer]:
        """The models fine-tuned on the Known and on the Unknown facts."""
        return self.tuned(self.base, self.known), self.tuned(self.base, self.unknown)

    def tuned(self, model: Transformer, facts: Tokens, until: float = 0.5) -> Transformer:
        return model.trained(self.subjects[facts], self.truth[facts], until)

    def within_reach(self, facts: Tokens, answers: Tokens) -> Members:
        """Which subjects' edges to these answers lie in the V_s × V_a of some fact (Lemma 4.1)."""
        tokens = self.base.vocabulary
        near_subject = self.subjects @ self.subjects[facts].T > TAU
        return np.any(near_subject & (tokens[answers] @ tokens[self.truth[facts]].T > TAU), axis=1)

    def shifted(self, kept: float, noisy: bool) -> Matrix:
        """The subjects, turned until each has about this cosine with its former self."""
        return _unit(kept * self.subjects + (1 - kept**2) ** 0.5 * (self.noise if noisy else self.elsewhere))


def make_world(assumptions: Assumptions, seed: int) -> World:
    rng = np.random.default_rng(seed)

    def directions(count: int, spare: bool = False) -> Matrix:
        raw = rng.standard_normal((count, SPARE if spare else WIDTH))
        if assumptions.non_negative:
            raw = np.abs(raw) * (rng.random(raw.shape).argsort(axis=1) < ACTIVE)
        return _unit(np.pad(raw, [(0, 0), (WIDTH, 0) if spare else (0, SPARE)]))

    def around(centres: Matrix) -> Matrix:
        return _unit(WITHIN_CLUSTER**0.5 * centres + (1 - WITHIN_CLUSTER) ** 0.5 * directions(len(centres)))

    clusters = 3 * FACTS
    cluster = np.repeat(np.arange(clusters), np.repeat([assumptions.known_size, UNKNOWN_SIZE, UNTOUCHED_SIZE], FACTS))
    firsts = np.searchsorted(cluster, np.arange(clusters))
    subjects = around(directions(clusters)[cluster]) if assumptions.clustered else directions(len(cluster))
    # Token c is cluster c's answer. Then come a neighbour of each answer, and the answers of pre-training.
    answers = around(np.tile(directions(clusters), (2, 1)))
    relation = directions(1)
    vocabulary = np.concatenate([answers, directions(clusters), subjects, relation])
    truth = rng.integers(clusters, size=len(cluster)) if assumptions.answers == "random" else cluster.copy()
    if assumptions.answers == "different":
        truth = (cluster + rng.integers(1, clusters, size=len(cluster))) % clusters
    truth[firsts] = cluster[firsts]
    blank = np.zeros((WIDTH + SPARE, WIDTH + SPARE), dtype=np.float32)
    base = Transformer(vocabulary, relation[0], blank, blank).trained(subjects, cluster + 2 * clusters)
    return World(subjects, cluster, truth, firsts, directions(len(cluster), spare=True), directions(len(cluster)), base)


def _unit(vectors: Matrix) -> Matrix:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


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
