"""One Ray Data pipeline that stays open, so that each worker loads its model once for many jobs.

    queue ──► a source that waits on it ──► a pool of workers ──► results, in any order

Ray Data starts its workers anew for each data set, and the requests of `check` and `teach` depend on earlier replies.
Hence the one endless data set. Ray Data decides which worker takes which job.
"""

import logging
import os
import pickle
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import ray
import ray.data
from ray import cloudpickle
from ray.util.queue import Queue

from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.engines.ray.pool import Pool
from factgap_core.errors import FactgapError
from factgap_core.progress import log

Batch = dict[str, Any]


@dataclass(frozen=True)
class Done:
    """What became of one job."""

    value: Any = None
    error: Exception | None = None
    warnings: tuple[str, ...] = ()


class Pipeline:
    """A `RayError` from it means that a process or a node was lost. A job's own error is in its `Done`."""

    def __init__(self, pool: Pool, environment: Mapping[str, str]) -> None:
        self._jobs = Queue(actor_options={"num_cpus": 0})
        self._workers = Queue(actor_options={"num_cpus": 0})
        with ray.data.DataContext.current(_context()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # pyproject.toml caps Ray for them
            start = ray.data.from_items([{"start": True}])
            jobs = start.map_batches(_waiting_on(self._jobs), batch_size=None, num_cpus=0, max_retries=0)
            results = jobs.map_batches(
                _Worker,
                fn_constructor_args=(self._workers, dict(environment), Path.cwd()),
                batch_size=None,
                compute=ray.data.ActorPoolStrategy(size=pool.size, max_tasks_in_flight_per_actor=1),
                num_cpus=pool.cpus,
                num_gpus=pool.gpus,
                max_restarts=0,  # a worker whose node is gone would be waited for, with its job, for ever
            )
        self._results: Any = iter(results.iter_batches(batch_size=None, prefetch_batches=0))

    def put(self, ticket: int, job: Callable[[], object]) -> None:
        self._jobs.put((ticket, cloudpickle.dumps(job)))

    def get(self) -> tuple[int, Done]:
        batch = next(self._results)
        return int(batch["ticket"][0]), pickle.loads(batch["done"][0])

    def close(self) -> None:
        """Left to itself, Ray ends a worker, and frees its GPU, only once Python has collected the whole pipeline."""
        self._results.close()
        with suppress(ray.exceptions.RayError):
            for worker in self._workers.get_nowait_batch(self._workers.size()):
                ray.kill(worker)
        self._workers.shutdown(force=True)
        self._jobs.shutdown(force=True)


def _context() -> ray.data.DataContext:
    context = ray.data.DataContext.get_current().copy()
    context.target_max_block_size = 1  # or a job would wait for others to fill its block
    context.execution_no_progress_timeout_s = -1
    context.enable_progress_bars = context.print_on_execution_start = False
    return context


def _waiting_on(jobs: Queue) -> Callable[[Batch], Iterator[Batch]]:
    def source(start: Batch) -> Iterator[Batch]:
        while True:
            ticket, job = jobs.get()
            yield {"ticket": [ticket], "job": [job]}

    return source


class _Worker:
    def __init__(self, workers: Queue, environment: Mapping[str, str], folder: Path) -> None:
        workers.put(ray.get_runtime_context().current_actor)
        keep_freed_memory()
        os.environ.update(environment)
        if folder.is_dir():  # an adapter may name its base by a relative path
            os.chdir(folder)
        self._said = BufferingHandler(capacity=10_000)
        self._said.setLevel(logging.WARNING)
        log.addHandler(self._said)

    def __call__(self, batch: Batch) -> Batch:
        value = None
        error: Exception | None = None
        try:
            value = pickle.loads(batch["job"][0])()
        except FactgapError as fault:
            error = fault
        except Exception:  # not every library's errors can be sent
            error = RuntimeError(f"A worker failed.\n{traceback.format_exc()}")
        said = tuple(record.getMessage() for record in self._said.buffer)
        self._said.flush()
        return {"ticket": batch["ticket"], "done": [pickle.dumps(Done(value, error, said))]}
