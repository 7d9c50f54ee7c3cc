"""Retrievers rank the passages of a topic's own page for each fact."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from factgap_core.engines.bare_names import identity_in
from factscore_ext.cache import Cache
from factscore_ext.knowledge.pages import Page
from factscore_ext.settings import BM25
from factscore_ext.words import content, stems

if TYPE_CHECKING:
    from factgap_core.engines.local.encoders import Embedder


class Retriever(Protocol):
    name: str

    def retrieve(self, page: Page, facts: Sequence[str], count: int) -> list[tuple[str, ...]]:
        """For each fact, the page's best `count` passages, best first."""


def open_retriever(choice: str, cache: Cache) -> Retriever:
    return WordRetriever() if choice == BM25 else EmbeddingRetriever(choice, cache)


class WordRetriever:
    """BM25 on stems. The topic's name is left out of the query, since the whole page is about it."""

    name = BM25

    def retrieve(self, page: Page, facts: Sequence[str], count: int) -> list[tuple[str, ...]]:
        import bm25s

        scores = np.zeros((len(facts), len(page.passages)))
        corpus = [stems(passage) for passage in page.passages]
        if len(corpus) > 1 and any(corpus):
            index = bm25s.BM25()
            index.index(corpus, show_progress=False)
            for row, fact in zip(scores, facts, strict=True):
                if query := sorted(content(fact, page.title)):
                    row[:] = index.get_scores(query)
        return _best(page, scores, count)


class EmbeddingRetriever:
    """Cosine similarity under a sentence-transformers model, with the title before both texts as in the original."""

    def __init__(self, name: str, cache: Cache) -> None:
        self.name = name
        self._cache = cache

    def retrieve(self, page: Page, facts: Sequence[str], count: int) -> list[tuple[str, ...]]:
        if len(page.passages) == 1 or not facts:
            return [page.passages for _ in facts]
        texts = [f"{page.title} {text}" for text in (*facts, *page.passages)]
        found = self._cache.through(["embedding", identity_in(self._cache, self.name)], texts, self._embed)
        vectors = np.array([found[text] for text in texts])
        return _best(page, vectors[: len(facts)] @ vectors[len(facts) :].T, count)

    @cached_property
    def _embedder(self) -> "Embedder":
        from factgap_core.engines.local.encoders import Embedder

        return Embedder(self.name)

    def _embed(self, texts: list[str]) -> Iterator[tuple[str, list[float]]]:
        return zip(texts, self._embedder.embed(texts).tolist(), strict=True)


def _best(page: Page, scores: np.ndarray, count: int) -> list[tuple[str, ...]]:
    """Ties go to the earlier passage: a page's lead is the likeliest to hold a fact."""
    return [tuple(page.passages[i] for i in np.argsort(-row, kind="stable")[:count]) for row in scores]
