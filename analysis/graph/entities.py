"""A study's entities as the nodes of a similarity graph, and the file that holds their embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import Condition
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Label, shuffled
from factgap_core.progress import log
from factgap_core.workspace import Workspace

MOST_FACTS = 2000
"""Of the test pool and of each arm. More are sampled, by id."""
MEAN_DEGREE = 10
"""The paper leaves ε open. It is set so that a subject has this many neighbours on average."""
MEAN_ANSWER_DEGREE = 2
SPACES = {"input": "input embeddings", "middle": "middle layer"}

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Entities:
    """The facts whose subjects and answers are the graph's nodes."""

    columns: list[int]
    """The test questions' places in their cell."""
    test: list[Fact]
    labels: list[Label | None]
    arms: dict[str, list[Fact]]

    @classmethod
    def of(cls, cell: Cell) -> "Entities":
        pair, plain = cell.trained_pair, Condition(cell.test_pool)
        scored = np.flatnonzero(cell.gap(pair, "convergence", plain).present) if pair else ()
        test = shuffled((cell.facts[column] for column in scored), "graph")[:MOST_FACTS]
        arms = {arm: shuffled(cell.arm_facts(arm), "graph")[:MOST_FACTS] for arm in pair or ()}
        if cell.split.traits.uses_factscore or any(fact.choices for fact in test):
            raise FactgapError(
                f"The answers of {cell.design.data} are not entities, so they make no graph.",
                "Use a study with short answers, such as EntityQuestions, PopQA or the demo.",
            )
        if len(test) <= MEAN_DEGREE or not all(arms.values()):
            raise FactgapError(
                f"{cell.workspace.root} does not have two arms scored at convergence on more than {MEAN_DEGREE} "
                f"questions of {plain.task}.",
                "Run its study to the end with `factgap run`, with that task among the others.",
            )
        columns = [cell.columns[fact.id] for fact in test]
        return cls(columns, test, [cell.labels[column] for column in columns], arms)

    @property
    def facts(self) -> list[Fact]:
        return [*self.test, *(fact for facts in self.arms.values() for fact in facts)]

    @property
    def names(self) -> list[str]:
        return sorted({name for fact in self.facts for name in (subject_of(fact), fact.answer)})


def graphable_cells(folder: Path) -> Iterator[tuple[Cell, Entities]]:
    """A workspace that makes no graph is an error. In a grid it is named and passed over, unless all are."""
    workspaces, faults = Workspace.within(folder) or [Workspace.open(folder)], []
    for workspace in workspaces:
        try:
            cell = Cell.read(workspace)
            entities = Entities.of(cell)
        except FactgapError as fault:
            faults.append(fault)
        else:
            yield cell, entities
    if len(faults) == len(workspaces):
        raise faults[0]
    for passed_over in faults:
        log.warning("Left out: %s", passed_over.cause)


def subject_of(fact: Fact) -> str:
    """The whole question stands in where a data set names no subject."""
    return fact.subject or fact.question


def embeddings_file(workspace: Workspace) -> Path:
    return workspace.root / "embeddings.npz"


@dataclass(frozen=True)
class Embeddings:
    model: str
    rows: dict[str, int]
    tokens: NDArray[np.int64]
    spaces: dict[str, Matrix]

    @classmethod
    def read(cls, file: Path) -> "Embeddings":
        try:
            with np.load(file) as stored:
                rows = {name: row for row, name in enumerate(stored["names"].tolist())}
                return cls(str(stored["model"]), rows, stored["tokens"], {space: stored[space] for space in SPACES})
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise FactgapError(f"{file} cannot be read.", "Delete it, and run `factgap graph` again.") from error

    def cover(self, model: str, entities: Entities) -> bool:
        return self.model == model and all(name in self.rows for name in entities.names)

    def directions(self, space: str, names: Sequence[str]) -> Matrix:
        """Centred, because a model's embeddings share one large direction, and of length 1, as in appendix A.4."""
        vectors = self.spaces[space][[self.rows[name] for name in names]].astype(np.float32)
        vectors -= vectors.mean(axis=0)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class SimilarityGraph:
    """Cosines from some entities to all of their kind. An entity is its own neighbour."""

    index: dict[str, int]
    """The entities. Those that have rows come first."""
    cosines: Matrix
    threshold: float

    @classmethod
    def of(
        cls, embeddings: Embeddings, space: str, asked: Sequence[str], others: Sequence[str], degree: int
    ) -> "SimilarityGraph":
        names, rows = list(dict.fromkeys([*asked, *others])), len(set(asked))
        vectors = embeddings.directions(space, names)
        cosines = vectors[:rows] @ vectors.T
        np.fill_diagonal(cosines, np.inf)
        edges = min(rows * (degree + 1), cosines.size)
        return cls(
            {name: i for i, name in enumerate(names)}, cosines, float(np.partition(cosines, -edges, None)[-edges])
        )

    @property
    def edges(self) -> NDArray[np.bool_]:
        return self.cosines >= self.threshold

    def places(self, names: Sequence[str]) -> list[int]:
        return [self.index[name] for name in names]
