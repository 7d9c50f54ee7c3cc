"""Work that is done once: each result is stored as it arrives, under a hash of everything that decides it.

A workspace keeps its replies and findings in one such store, and FActScore its facts and verdicts in another folder.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import astuple
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from factgap_core.engines.interface import (
    Advance,
    Continuation,
    Engine,
    Outcome,
    Reply,
    Request,
    ScoredToken,
    TreeSettings,
    Trial,
)
from factgap_core.errors import FactgapError
from factgap_core.progress import progress_bar
from factgap_core.storage import digest, to_json

VERSION = 1
"""Part of every key. Raise it when a stored value changes its form or its meaning."""

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
U = TypeVar("U")


class _TextOnly(diskcache.Disk):
    """A workspace may come from someone else, so nothing in its store is ever unpickled."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


class Store:
    """JSON values on disk, safe to share between processes. The folder is made when the first value is put in."""

    remedy = "Check its permissions, or delete it: it holds only work that can be done again."

    def __init__(self, folder: Path | str, others: Sequence[Path] = ()) -> None:
        """A value that this store lacks is also looked for in the stores in the folders `others`."""
        self.folder = Path(folder)
        self.others = [Store(other) for other in others]
        self._values: diskcache.Cache | None = None

    def open(self) -> diskcache.Cache:
        if self._values is None:
            try:
                self._values = diskcache.Cache(str(self.folder), disk=_TextOnly, eviction_policy="none")
            except (OSError, sqlite3.Error) as error:
                raise FactgapError(f"The cache in {self.folder} cannot be opened: {error}.", self.remedy) from error
        return self._values

    def get(self, context: Sequence[Any], items: Iterable[K]) -> dict[K, Any]:
        """The values of those items that are stored. `context` holds whatever else the values depend on."""
        prefix = to_json([VERSION, context])
        found: dict[K, Any] = {}
        wanted = list(dict.fromkeys(items))
        if (self.folder / diskcache.core.DBNAME).exists():
            texts = ((item, self.open().get(_key(prefix, item))) for item in wanted)
            found = {item: json.loads(text) for item, text in texts if text is not None}
        for other in self.others:
            for item, value in other.get(context, (item for item in wanted if item not in found)).items():
                self.put(context, item, value)
                found[item] = value
        return found

    def put(self, context: Sequence[Any], item: Hashable, value: Any) -> None:
        try:
            self.open()[_key(to_json([VERSION, context]), item)] = json.dumps(value)
        except sqlite3.Error as error:
            raise FactgapError(
                f"The cache in {self.folder} cannot be written: {error}.",
                "If the disk is full, free some space. Then run the command again: finished work is kept.",
            ) from error

    def through(
        self,
        context: Sequence[Any],
        items: Iterable[K],
        compute: Callable[[list[K]], Iterable[tuple[K, Any]]],
        description: str | None = None,
    ) -> dict[K, Any]:
        """Each distinct item's value.

        `compute` is called only if some are not stored, and yields those with their values, in any order.
        An item that it leaves out is absent from the result, and is tried again next time.
        """
        distinct = list(dict.fromkeys(items))
        values = self.get(context, distinct)
        wanted = [item for item in distinct if item not in values]
        if wanted:
            with progress_bar(description or "", len(wanted), "text", hidden=not description) as bar:
                for item, value in compute(wanted):
                    self.put(context, item, value)
                    values[item] = value
                    bar.update()
        return values


def _key(prefix: str, item: Hashable) -> str:
    return hashlib.sha256(json.dumps([prefix, item]).encode()).hexdigest()


def _scored_token(fields: Sequence[Any]) -> ScoredToken:
    text, logprob, best_logprob, likeliest = fields
    return ScoredToken(text, logprob, best_logprob, tuple((other, value) for other, value in likeliest))


class StoredEngine(Engine):
    """Another engine behind a store. A request to which the model said nothing is not kept, and so is tried again."""

    def __init__(self, engine: Engine, store: Store) -> None:
        self.engine = engine
        self.store = store
        self.knows_tokens = engine.knows_tokens

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the bare engine: SQLite is not safe on a file system that nodes share."""
        return itemgetter(0), ([self.engine],)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        if not requests:
            return
        context = ["replies", self.identity]
        askers: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            askers.setdefault(digest(request), []).append(index)
        stored = self.store.get(context, askers)
        for key, fields in stored.items():
            yield from ((index, [Reply(*reply) for reply in fields]) for index in askers[key])
        missing = [key for key in askers if key not in stored]
        for place, replies in self.engine.generate([requests[askers[key][0]] for key in missing]):
            if any(reply.text.strip() for reply in replies):
                self.store.put(context, missing[place], [astuple(reply) for reply in replies])
            yield from ((index, replies) for index in askers[missing[place]])

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        keys = [digest(continuation) for continuation in continuations]
        by_key = dict(zip(keys, continuations, strict=True))

        def compute(wanted: list[str]) -> Iterator[tuple[str, Any]]:
            for key, tokens in zip(wanted, self.engine.likelihoods([by_key[key] for key in wanted]), strict=True):
                if tokens is not None:
                    yield key, [astuple(token) for token in tokens]

        found = self.store.through(["scored tokens", self.identity], keys, compute)
        return [list(map(_scored_token, found[key])) if key in found else None for key in keys]

    def tree_outcomes(self, trials: Sequence[Trial], settings: TreeSettings) -> list[Outcome | None]:
        """These are not stored one by one: a fact has ten, and its caller keeps the finding that they add up to."""
        return self.engine.tree_outcomes(trials, settings)

    def in_chunks(
        self, work: Callable[[Sequence[T], Advance], list[U]], items: Sequence[T], most: int, advance: Advance
    ) -> Iterator[U]:
        return self.engine.in_chunks(work, items, most, advance)

    def count_tokens(self, text: str) -> int:
        return self.engine.count_tokens(text)

    def seconds_a_request(self, request: Request) -> float | None:
        return self.engine.seconds_a_request(request)

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def identity(self) -> str:
        return self.engine.identity

    @property
    def chat_template(self) -> bool:
        return self.engine.chat_template

    @property
    def gives_likelihoods(self) -> bool:
        return self.engine.gives_likelihoods

    @property
    def departures(self) -> tuple[str, ...]:
        return self.engine.departures

    @property
    def workers(self) -> int:
        return self.engine.workers

    @property
    def on_gpu(self) -> bool:
        return self.engine.on_gpu
