"""How near each test set lies to the training distribution (section 4.2)."""

from collections.abc import Mapping, Sequence

import numpy as np

from factgap_core.engines.local.encoders import Embedder
from factgap_core.facts import Fact
from factgap_core.workspace import Similarity

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_SAMPLE = 2000  # of the training pool, which is in random order


def similarities(train: Sequence[Fact], tests: Mapping[str, Sequence[Fact]]) -> list[Similarity]:
    """Questions are embedded alone, without a prompt or choices."""
    embedder = Embedder(EMBEDDER)

    def embedded(facts: Sequence[Fact]) -> np.ndarray:
        return embedder.embed([fact.question for fact in facts])

    trained = embedded(train[:_SAMPLE])
    return [compared(task, embedded(facts), trained) for task, facts in tests.items()]


def compared(task: str, test: np.ndarray, train: np.ndarray) -> Similarity:
    """The rows are unit vectors, so the mean of all pairs' cosines is the product of the two means."""
    a, b = test.mean(axis=0), train.mean(axis=0)
    return Similarity(
        task=task,
        embedder=EMBEDDER,
        n=len(test),
        mean_pairwise_cosine=float(a @ b),
        cosine_of_means=float(a @ b / np.linalg.norm(a) / np.linalg.norm(b)),
    )
