"""A made-up world for the transformer: subjects in clusters, and a model pre-trained to a wrong answer for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from factgap.analysis.graph.transformer import Matrix, Tokens, Transformer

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
