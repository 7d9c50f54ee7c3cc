"""The engine whose weights are on Ray's workers. This process keeps the tokenizer and the store, and loads no weights.

Sent to a worker, as part of a prober for example, it becomes that worker's own local or vLLM engine.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from math import ceil
from typing import Any, TypeVar

from factgap_core.engines.allocator import release_memory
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
from factgap_core.engines.local.vllm_engine import engine_in_this_process
from factgap_core.engines.models.loading import gpus_for_one_copy, settled_precision
from factgap_core.engines.ray.cluster import Cluster
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError

T = TypeVar("T")
U = TypeVar("U")

_in_this_worker: dict[tuple[ModelSpec, str], Engine] = {}
"""At most one."""


class WorkerEngine(StandIn):
    knows_tokens = True

    def __init__(self, spec: ModelSpec, cluster: Cluster, store: Store | None = None) -> None:
        # Settled here, so that no reply depends on which kind of node gave it.
        precision = settled_precision(spec.precision)
        self._spec, self._cluster = spec.model_copy(update={"precision": precision}), cluster
        self._unloaded = engine_in_this_process(self._spec, store)
        self.engine = self._unloaded
        self._unloaded.opens_for_trial = partial(WorkerEngine, cluster=cluster)

    def __reduce__(self) -> tuple[Any, ...]:
        return _workers_own, (self._unloaded.settled_spec, self.identity)

    def in_chunks(
        self, work: Callable[[Sequence[T], Advance], list[U]], items: Sequence[T], most: int, advance: Advance
    ) -> Iterator[U]:
        if not items:
            return
        spec = self._unloaded.settled_spec  # now, since trying the model needs the workers too
        rounds = ceil(len(items) / (most * self.workers))
        size = ceil(len(items) / (rounds * self.workers))
        jobs = (partial(_counting_steps, work, items[start : start + size]) for start in range(0, len(items), size))
        owner = spec if spec.method == "vllm" else None  # vLLM frees its GPU only as its process ends
        for results, steps in self._cluster.results(jobs, self._needs_a_node, owner):
            advance(steps)
            yield from results

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        return self._numbered(lambda engine, some: engine.replies(some), requests)

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        return self._in_order(lambda engine, some: engine.likelihoods(some), continuations)

    def tree_outcomes(self, trials: Sequence[Trial], settings: TreeSettings) -> list[Outcome | None]:
        return self._in_order(lambda engine, some: engine.tree_outcomes(some, settings), trials)

    def _in_order(self, ask: Callable[[Engine, list[T]], list[U]], items: Sequence[T]) -> list[U]:
        found = dict(self._numbered(ask, items))
        return [found[index] for index in range(len(items))]

    def _numbered(self, ask: Callable[[Engine, list[T]], list[U]], items: Sequence[T]) -> Iterator[tuple[int, U]]:
        work = partial(_ask_numbered, ask, self)
        return self.in_chunks(work, list(enumerate(items)), 4096 if self.on_gpu else 256, lambda steps: None)

    @property
    def workers(self) -> int:
        pool = self._cluster.pool(self._needs_a_node)
        if pool.gpus and not self._unloaded.on_gpu and self._spec.precision == "float32":
            self._cluster.warn(
                "This node has no GPU, so the workers use float32. `--set precision=bfloat16` is faster."
            )
        return pool.size

    @cached_property
    def _needs_a_node(self) -> bool:
        return gpus_for_one_copy(self._spec.model, self._spec.precision) > 1

    @cached_property
    def on_gpu(self) -> bool:
        return self._unloaded.on_gpu or bool(self._cluster.address and self._cluster.pool(self._needs_a_node).gpus)

    @property
    def identity(self) -> str:
        return self._unloaded.identity

    def identity_in(self, store: Store) -> str:
        return self._unloaded.identity_in(store)


def _workers_own(spec: ModelSpec, identity: str) -> Engine:
    if (spec, identity) not in _in_this_worker:
        _in_this_worker.clear()
        release_memory()
        engine = engine_in_this_process(spec)
        if engine.identity != identity:
            raise FactgapError(
                f"A worker's {spec.model} is not the same model as this node's.",
                "Put it on a file system that all the nodes share, and do not change it during a run.",
            )
        _in_this_worker[spec, identity] = engine
    return _in_this_worker[spec, identity]


def _counting_steps(work: Callable[[Sequence[T], Advance], list[U]], items: Sequence[T]) -> tuple[list[U], int]:
    steps: list[int] = []
    return work(items, steps.append), sum(steps)


def _ask_numbered(
    ask: Callable[[Engine, list[T]], list[U]], engine: Engine, items: Sequence[tuple[int, T]], advance: Advance
) -> list[tuple[int, U]]:
    answers = ask(engine, [item for _, item in items])
    return [(index, answer) for (index, _), answer in zip(items, answers, strict=True)]
