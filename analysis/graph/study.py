"""The graph theory on a real study. Similarity edges come from the untuned model's embeddings, and relation edges
from the answers that lm-eval logged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap.analysis.graph.entities import (
    MEAN_ANSWER_DEGREE,
    MEAN_DEGREE,
    SPACES,
    Embeddings,
    Entities,
    SimilarityGraph,
    subject_of,
)
from factgap_core.facts import Fact
from factgap_core.protocol import UNTUNED
from factgap_core.text.matching import normal_forms

SHUFFLES = 999
LONG_NAME = 6
"""Names of this many tokens or more count as equally long."""


@dataclass(frozen=True)
class Control:
    """A statistic beside what shuffling gives: its mean, its middle 95%, and a two-sided p-value."""

    observed: float
    mean: float
    low: float
    high: float
    p: float

    @classmethod
    def of(cls, observed: float, shuffled: ArrayLike) -> "Control":
        draws = np.asarray(shuffled)
        rarer = min(np.sum(draws >= observed - 1e-9), np.sum(draws <= observed + 1e-9))
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        return cls(float(observed), float(draws.mean()), low, high, min(1.0, 2 * (int(rarer) + 1) / (len(draws) + 1)))


@dataclass(frozen=True)
class Neighbourhoods:
    """Appendix A.3's premise. The controls are for Known's mean number of neighbours minus Unknown's."""

    space: str
    of: str
    known: float
    unknown: float
    within_relation: Control
    within_relation_and_length: Control


@dataclass(frozen=True)
class NewEdges:
    """Lemma 4.1: the share of an arm's new edges that lie in the V_s × V_a of a training fact of their relation."""

    space: str
    arm: str
    prompt: str
    count: int
    near_own_facts: Control
    """Against the arm's answers shuffled among its subjects."""
    near_other_arm: Control
    """The same for facts that this model never saw: what the model's earlier knowledge alone gives."""


@dataclass(frozen=True)
class Overlap:
    """Theorem 5.1. The prompt's subgraph is the right edges of the untuned model under that prompt."""

    prompt: str
    edges: int
    overlaps: tuple[int, int]
    """With each arm's right zero-shot edges."""
    gap_before: int
    gap_predicted: int
    gap_measured: int


@dataclass(frozen=True)
class GraphStudy:
    model: str
    data: str
    questions: int
    neighbourhoods: list[Neighbourhoods]
    new_edges: list[NewEdges]
    overlaps: list[Overlap]


def subject_graph(entities: Entities, embeddings: Embeddings, space: str) -> SimilarityGraph:
    asked, others = ([subject_of(fact) for fact in facts] for facts in (entities.test, entities.facts))
    return SimilarityGraph.of(embeddings, space, asked, others, MEAN_DEGREE)


def study_graph(cell: Cell, entities: Entities, embeddings: Embeddings) -> GraphStudy:
    neighbourhoods: list[Neighbourhoods] = []
    new_edges: list[NewEdges] = []
    for space in SPACES:
        subjects = subject_graph(entities, embeddings, space)
        answers = SimilarityGraph.of(embeddings, space, [f.answer for f in entities.facts], [], MEAN_ANSWER_DEGREE)
        neighbourhoods += _neighbourhoods(entities, embeddings, space, subjects, answers)
        new_edges += _new_edges(cell, entities, space, subjects, answers)
    overlaps = list(_overlaps(cell, entities))
    return GraphStudy(cell.design.model, cell.design.data, len(entities.test), neighbourhoods, new_edges, overlaps)


def shuffles_within(strata: Sequence[object]) -> NDArray[np.int64]:
    """Seeded permutations, one a row, that move each item only among those of its stratum."""
    codes = np.unique([repr(stratum) for stratum in strata], return_inverse=True)[1]
    drawn = np.argsort(codes + np.random.default_rng(0).random((SHUFFLES, len(codes))), axis=1)
    return drawn[:, np.argsort(np.argsort(codes, kind="stable"))]


def _neighbourhoods(
    entities: Entities, embeddings: Embeddings, space: str, subjects: SimilarityGraph, answers: SimilarityGraph
) -> Iterator[Neighbourhoods]:
    labelled = [
        (f, label) for f, label in zip(entities.test, entities.labels, strict=True) if label in ("known", "unknown")
    ]
    known = np.array([label == "known" for _, label in labelled])
    if known.all() or not known.any():
        return
    weights = np.where(known, 1 / known.sum(), -1 / (~known).sum())
    for of, graph, names in (
        ("subject", subjects, [subject_of(fact) for fact, _ in labelled]),
        ("answer", answers, [fact.answer for fact, _ in labelled]),
    ):
        degrees = graph.edges.sum(axis=1)[graph.places(names)] - 1
        relations = [fact.relation for fact, _ in labelled]
        lengths = [min(int(embeddings.tokens[embeddings.rows[name]]), LONG_NAME) for name in names]
        plain, strict = (
            Control.of(degrees @ weights, degrees[shuffles_within(strata)] @ weights)
            for strata in (relations, list(zip(relations, lengths, strict=True)))
        )
        yield Neighbourhoods(space, of, float(degrees[known].mean()), float(degrees[~known].mean()), plain, strict)


def said(cell: Cell, entities: Entities, arm: str, condition: Condition) -> list[str] | None:
    """The relation edges of the first seed and demonstration set: the answer to each test question."""
    scorings = cell.scorings(arm, "convergence", cell.sets(condition, "convergence")[0])
    if not scorings:
        return None
    texts = dict(zip(cell.answers[scorings[0]].columns, cell.answers[scorings[0]].texts, strict=True))
    return [texts.get(column, "") for column in entities.columns]


def _new_edges(
    cell: Cell, entities: Entities, space: str, subjects: SimilarityGraph, answers: SimilarityGraph
) -> Iterator[NewEdges]:
    prompts = [condition for condition in cell.prompts if condition.test_set == cell.test_pool]
    earlier = [texts for condition in prompts if (texts := said(cell, entities, UNTUNED, condition))]
    old = [{normal_forms(texts[i])[1] for texts in earlier} for i in range(len(entities.test))]
    nodes = {normal_forms(name)[1]: place for name, place in answers.index.items()}
    reaches = {arm: _Reach(entities.test, facts, subjects, answers) for arm, facts in entities.arms.items()}
    for arm, other in zip(entities.arms, reversed(entities.arms), strict=True):
        for condition in prompts:
            forms = [normal_forms(text)[1] for text in said(cell, entities, arm, condition) or ()]
            new = np.array([bool(form) and form not in old[i] for i, form in enumerate(forms)])
            if new.any():
                targets = np.where(new, [nodes.get(form, -1) for form in forms], -1)
                shares = (reaches[facts].share(targets, int(new.sum())) for facts in (arm, other))
                yield NewEdges(space, arm, condition.prompt, int(new.sum()), *shares)


class _Reach:
    """The union of V_s × V_a over some facts, within each relation."""

    def __init__(
        self, test: list[Fact], facts: list[Fact], subjects: SimilarityGraph, answers: SimilarityGraph
    ) -> None:
        near = subjects.edges[np.ix_(*(subjects.places([subject_of(f) for f in group]) for group in (test, facts)))]
        asked, trained = (np.array([fact.relation or "" for fact in group]) for group in (test, facts))
        self.questions, neighbours = np.nonzero(near & (asked[:, None] == trained))
        orders = np.vstack([np.arange(len(facts)), shuffles_within(trained.tolist())])
        # For each pair of a question and a fact near it, the fact's answer: as it is, then under each shuffle.
        self.answers = np.array(answers.places([fact.answer for fact in facts]), dtype=np.int32)[orders][:, neighbours]
        self.similar = answers.edges

    def share(self, targets: NDArray[np.int64], total: int) -> Control:
        """`targets` is each question's new answer as a node, or -1."""
        live = targets[self.questions] >= 0
        questions = self.questions[live]
        hits = self.similar[targets[questions], self.answers[:, live]]
        counts = np.logical_or.reduceat(hits, np.unique(questions, return_index=True)[1], axis=1).sum(axis=1)
        return Control.of(counts[0] / total, counts[1:] / total)


def _overlaps(cell: Cell, entities: Entities) -> Iterator[Overlap]:
    def right(arm: str, condition: Condition) -> NDArray[np.bool_] | None:
        scorings = cell.scorings(arm, "convergence", cell.sets(condition, "convergence")[0])
        return cell.row(scorings[0], condition.metric)[entities.columns] == 1 if scorings else None

    for condition in cell.prompts:
        if condition.test_set != cell.test_pool or condition.is_zero_shot:
            continue
        wanted = [
            (UNTUNED, condition),
            *((arm, c) for c in (Condition(cell.test_pool), condition) for arm in entities.arms),
        ]
        found = [edges for key in wanted if (edges := right(*key)) is not None]
        if len(found) == len(wanted):
            prompt, a, b, a_after, b_after = found
            yield Overlap(
                condition.prompt,
                edges=int(prompt.sum()),
                overlaps=(int(np.sum(prompt & a)), int(np.sum(prompt & b))),
                gap_before=int(a.sum()) - int(b.sum()),
                gap_predicted=int(np.sum(a | prompt)) - int(np.sum(b | prompt)),
                gap_measured=int(a_after.sum()) - int(b_after.sum()),
            )
