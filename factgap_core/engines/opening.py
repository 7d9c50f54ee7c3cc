"""From a spec to its engine, which answers from a store whatever has been asked before.

Each kind of engine is imported when it is first opened, since each brings a large library.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

from factgap_core.engines.interface import (
    Advance,
    Continuation,
    Engine,
    Outcome,
    Reply,
    Request,
    ScoredToken,
    StandIn,
    TreeSettings,
    Trial,
)
from factgap_core.engines.ray.workers import cluster_for, warn_if_workers_are_idle
from factgap_core.engines.specs import ServerSpec, Spec
from factgap_core.engines.store import Store
from factgap_core.storage import digest

T = TypeVar("T")
U = TypeVar("U")


def open_engine(spec: Spec, store: Store | None = None) -> Engine:
    """With a `store`, a request that has been answered before is not asked again."""
    engine: Engine
    if isinstance(spec, ServerSpec):
        from factgap_core.engines.server.engine import ServerEngine

        warn_if_workers_are_idle(spec.endpoint.model)
        engine = ServerEngine(spec, store)
    elif cluster := cluster_for(spec.model, spec.precision):
        from factgap_core.engines.ray.engine import WorkerEngine

        engine = WorkerEngine(spec, cluster, store)
    else:
        from factgap_core.engines.local.vllm_engine import engine_in_this_process

        engine = engine_in_this_process(spec, store)
    return StoredEngine(engine, store) if store else engine


def _scored_token(fields: Sequence[Any]) -> ScoredToken:
    text, logprob, best_logprob, likeliest = fields
    return ScoredToken(text, logprob, best_logprob, tuple((other, value) for other, value in likeliest))


class StoredEngine(StandIn):
    """Another engine behind a store. A request to which the model said nothing is not kept, and so is tried again."""

    def __init__(self, engine: Engine, store: Store) -> None:
        self.engine = engine
        self.store = store
        self.knows_tokens = engine.knows_tokens

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the bare engine: SQLite is not safe on a file system that nodes share."""
        return itemgetter(0), ([self.engine],)

    def keeps(self, request: Request) -> bool:
        return True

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
            if any(reply.text.strip() for reply in replies) and self.keeps(requests[askers[missing[place]][0]]):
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

    @cached_property
    def identity(self) -> str:
        return self.engine.identity_in(self.store)

    @property
    def departures(self) -> tuple[str, ...]:
        return self.engine.departures

    @property
    def workers(self) -> int:
        return self.engine.workers

    @property
    def on_gpu(self) -> bool:
        return self.engine.on_gpu
