"""Starts Ray on this machine or joins a cluster, and gets jobs done there whichever workers are lost on the way."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import psutil

from factgap_core.engines.ray.pool import Node, Pool, pool_on
from factgap_core.errors import FactgapError
from factgap_core.model_names import TRUST_VARIABLE, remote_code_is_trusted
from factgap_core.progress import log
from factgap_core.urls import hidden_urls

if TYPE_CHECKING:
    from factgap_core.engines.ray.pipeline import Done, Pipeline

U = TypeVar("U")

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # or on a busy machine the workers get a thirtieth of a core
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes Ray listen on the loopback alone
    # Even without its statistics, Ray asks these hosts which cloud it is in. With no valid proxy, nothing is sent.
    "http://169.254.169.254_proxy": "none://",
    "http://metadata.google.internal_proxy": "none://",
}
"""The environment in which Ray is started on this machine."""
_OBJECT_STORE_BYTES = 2**29
"""Only questions and findings pass through it. Ray's default is 30% of the memory."""
_LOSSES_IN_A_ROW = 4
"""One dead node can cost two, since Ray lists it as alive for some seconds."""


class Cluster:
    """Ray is started, or joined, when it is first needed."""

    def __init__(self, wanted: int | None, address: str | None) -> None:
        self.wanted, self.address = wanted, address
        self._stack = ExitStack()
        self._pipeline: Pipeline | None = None
        self._serves: tuple[bool, Hashable] | None = None
        self._tickets = count()
        self._done: dict[int, Done] = {}
        self._warned: set[str] = set()

    def pool(self, needs_a_node: bool) -> Pool:
        """On the nodes that are alive now."""
        resources = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
        nodes = [Node(int(own.get("CPU", 0)), int(own.get("GPU", 0))) for own in resources]
        pool = pool_on(nodes, self.wanted, needs_a_node)
        if not pool.size:
            raise FactgapError("The Ray cluster has no node with a CPU.", "Start its workers, and run this again.")
        if self.wanted and pool.size < self.wanted:
            self.warn(f"There is room for {pool.size} of the {self.wanted} workers, as none share a GPU or a core.")
        return pool

    def results(self, jobs: Iterable[Callable[[], U]], needs_a_node: bool, owner: Hashable = None) -> Iterator[U]:
        """What each job returns, in any order. Jobs of another `owner` get fresh processes."""
        waiting, losses = iter(jobs), 0
        unfinished: dict[int, Callable[[], U]] = {}
        sent_to: dict[int, Pipeline] = {}
        room = 2 * self.pool(needs_a_node).size
        while True:
            unfinished |= {next(self._tickets): job for job in islice(waiting, room - len(unfinished))}
            if not unfinished:
                return
            try:
                pipeline = self._opened(needs_a_node, owner)
                for ticket, job in unfinished.items():
                    if sent_to.get(ticket) is not pipeline:
                        pipeline.put(ticket, job)
                        sent_to[ticket] = pipeline
                while self._done.keys().isdisjoint(unfinished):  # a caller may be in the middle of other jobs
                    self._done.update([pipeline.get()])
            except self._ray.exceptions.RayError as error:
                losses += 1
                self._after_a_loss(error, losses)
                continue
            for ticket in self._done.keys() & unfinished.keys():
                losses = 0
                del unfinished[ticket], sent_to[ticket]
                yield self._value_of(self._done.pop(ticket))

    def beside_the_model(self, jobs: Iterable[Callable[[], U]]) -> Iterator[U] | None:
        """As `results`, on workers that are running already. None if there are none, or if vLLM fills their GPUs."""
        if self._pipeline is None or self._serves is None or self._serves[1] is not None:
            return None
        return self.results(jobs, *self._serves)

    def warn(self, message: str) -> None:
        """Once, however many workers say it."""
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def stop_workers(self) -> None:
        if self._pipeline:
            self._pipeline.close()
        self._pipeline = None

    def close(self) -> None:
        self.stop_workers()
        self._stack.close()

    def _opened(self, needs_a_node: bool, owner: Hashable) -> "Pipeline":
        from factgap_core.engines.ray.pipeline import Pipeline

        if self._pipeline is None or self._serves != (needs_a_node, owner):
            self.stop_workers()
            pool = self.pool(needs_a_node)
            log.info("Starting %d worker%s.", pool.size, "s" * (pool.size > 1))
            self._pipeline = Pipeline(pool, {TRUST_VARIABLE: str(int(remote_code_is_trusted()))} | hidden_urls())
            self._serves = needs_a_node, owner
        return self._pipeline

    def _after_a_loss(self, error: Exception, losses: int) -> None:
        self.stop_workers()
        if losses == _LOSSES_IN_A_ROW:
            raise FactgapError(
                f"Workers were lost {losses} times in a row. Ray says: {' '.join(str(error).split())[-400:]}",
                "Each node needs this version of factgap, and memory for its workers: try fewer --workers. "
                "Finished work is kept.",
            ) from error
        log.warning("A worker was lost. Its questions will be asked again.")

    def _value_of(self, done: "Done") -> Any:
        for warning in done.warnings:
            self.warn(warning)
        if done.error:
            raise done.error
        return done.value

    @cached_property
    def _ray(self) -> Any:
        """The module, connected. A program that has connected it already keeps its own cluster."""
        with _environment({} if self.address else PRIVATE):
            import ray
            import ray.data

            self._stack.enter_context(_silenced("ray", "ray.data"))
            if ray.is_initialized():
                return ray
            if threading.current_thread() is threading.main_thread():  # Ray replaces this handler
                self._stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            self._stack.callback(ray.shutdown)
            start = partial(ray.init, configure_logging=False, log_to_driver=False)
            if self.address:
                _join(self.address, start)
            else:
                cpus = max(_cores(), self.wanted or 1)
                start("local", num_cpus=cpus, include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES)
        return ray


def _join(address: str, start: Callable[[str], object]) -> None:
    from ray.exceptions import AuthenticationError

    try:
        if address != "auto":  # Ray would try for minutes
            place = urlsplit(f"//{address}")
            socket.create_connection((place.hostname, place.port or 0), timeout=10).close()
        start(address)
    except (OSError, ValueError, RuntimeError, AuthenticationError) as error:
        raise FactgapError(
            f"The Ray cluster at {address} cannot be joined: {error}",
            "Run this on one of its nodes, with the HOST:PORT that `ray start --head` printed, or `auto`.",
        ) from error


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Where the user has set none of their own."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _silenced(*loggers: str) -> Iterator[None]:
    """Ray prints a traceback for each loss that is made good here."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
