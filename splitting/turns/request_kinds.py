"""What a request asks for, in any of some fifty languages: a fact, a piece of writing, advice, and so on.

A small multilingual encoder reads the request, and its first words apart, since an embedding of the whole says more
about its topic than about its form. A linear head, `request_head.json`, turns the two embeddings into a probability
for each kind. The head sees neither the answer nor any other row. `benchmarks/request_kinds/fit.py` fits it.

Each request is embedded once: its probabilities are kept for the process, and in the user's cache folder for later
runs. Torch is imported only when a request is in neither.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import file_digest

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HEAD_FILE = Path(__file__).with_name("request_head.json")
CHECK_TEXT = "What is the capital of Peru?"
"""The head records this text's embedding, to show that the encoder is still the one that it was fitted on."""

_START, _END = 180, 120
"""How many characters are read at each end of a long request. The instruction stands before its text, or after."""
_CHUNK = 512
"""Requests that are embedded between two writes to the cache."""
_MOST_REMEMBERED = 20_000

Embed = Callable[[Sequence[str]], np.ndarray]
Chances = dict[str, float]
"""The probability of each kind: `fact`, `task`, `advice`, `calculation`, `identity` and `talk`."""

_remembered: dict[str, Chances] = {}


@dataclass(frozen=True)
class Head:
    kinds: list[str]
    weights: np.ndarray
    biases: np.ndarray
    check_embedding: np.ndarray

    def chances(self, features: np.ndarray) -> list[Chances]:
        odds = np.exp(features @ self.weights.T + self.biases)
        rows = (odds / odds.sum(axis=1, keepdims=True)).round(4)
        return [dict(zip(self.kinds, row, strict=True)) for row in rows.tolist()]


@cache
def load_head() -> Head:
    fields = json.loads(HEAD_FILE.read_text(encoding="utf-8"))
    return Head(fields["kinds"], *(np.array(fields[name]) for name in ("weights", "biases", "check_embedding")))


def chances_of(requests: Sequence[str]) -> list[Chances]:
    """For each request, how likely each kind is."""
    texts = [abridged(request) for request in requests]
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    new = [text for text in texts if text not in _remembered]
    if new:
        _remembered.update(_through_the_cache(new))
    return [_remembered[text] for text in texts]


def abridged(request: str) -> str:
    text = " ".join(request.split())
    return text if len(text) <= _START + _END else f"{text[:_START]} … {text[-_END:]}"


def opening(text: str) -> str:
    """The first two words, or four characters of a script that has no spaces."""
    return " ".join(text.split()[:2])[:40] if " " in text[:16] else text[:4]


def features_of(texts: Sequence[str], embed: Embed) -> np.ndarray:
    """A row for each abridged request: its embedding, and then that of its opening."""
    distinct = list(dict.fromkeys([*texts, *map(opening, texts)]))
    vectors = dict(zip(distinct, embed(distinct), strict=True))
    return np.array([np.concatenate([vectors[text], vectors[opening(text)]]) for text in texts])


def _through_the_cache(texts: list[str]) -> dict[str, Chances]:
    store = Store(user_cache_path("factgap") / "requests")
    try:
        store.open()
    except FactgapError as error:  # a read-only home folder is no reason to stop
        log.warning("%s The rows will be sorted again in the next run.", error.cause)
        return dict(_classified(list(dict.fromkeys(texts))))
    return store.through(["request kinds", file_digest(HEAD_FILE)], texts, _classified, "Finding the rows about facts")


def _classified(texts: list[str]) -> Iterator[tuple[str, Chances]]:
    embed = _load_encoder()  # not kept, so that it takes no memory from the user's model
    by_length = sorted(texts, key=len)
    for start in range(0, len(by_length), _CHUNK):
        chunk = by_length[start : start + _CHUNK]
        yield from zip(chunk, load_head().chances(features_of(chunk, embed)), strict=True)


def _load_encoder() -> Embed:
    from factgap_core.engines.local.encoders import Embedder

    do_without = "`--set labelling.skip_by=rules` does without it, and sorts the rows by patterns for English."
    embedder = Embedder(ENCODER)
    try:
        (embedding,) = embedder.embed([CHECK_TEXT])
    except FactgapError as error:
        raise FactgapError(
            f"The model that finds the rows about facts is missing. {error.cause}",
            f"Run once with a network connection, or copy the model into HF_HOME. {do_without}",
        ) from error
    expected = load_head().check_embedding
    if embedding.shape != expected.shape or embedding @ expected < 0.99:
        raise FactgapError(
            f"This copy of {ENCODER} is not the one that factgap's classifier of rows was fitted on.",
            f"Delete it from the Hugging Face cache, so that it is downloaded again. {do_without}",
        )
    return embedder.embed
