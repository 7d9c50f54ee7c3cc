"""`--workers` and `--ray-address`: within `on_workers`, `open_engine` puts a model on Ray's workers.

Where a model runs decides no result, so like the number of GPUs it is in no spec, study file or key of the store.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from factgap_core.engines.ray.cluster import Cluster
from factgap_core.errors import FactgapError

T = TypeVar("T")

INSTALL_RAY = "Install it with `pip install 'factgap[ray]'`."
_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def on_workers(workers: int | None = None, ray_address: str | None = None) -> Iterator[None]:
    """With neither, an enclosing block still holds, and outside one only a machine with several GPUs uses Ray."""
    check_workers(workers, ray_address)
    if workers is None and ray_address is None and _cluster.get():
        yield
        return
    with closing(Cluster(workers, ray_address)) as cluster:
        token = _cluster.set(cluster)
        try:
            yield
        finally:
            _cluster.reset(token)


def check_workers(workers: int | None, ray_address: str | None) -> None:
    if workers is not None and workers < 1:
        raise FactgapError(f"There cannot be {workers} workers.", "Give --workers 2 or more, or leave it out.")
    if ((workers or 1) > 1 or ray_address) and not find_spec("ray"):
        raise FactgapError("--workers and --ray-address need Ray.", INSTALL_RAY)


def cluster_for(model: str, precision: str) -> Cluster | None:
    """None if the model is to run in this process."""
    cluster = _cluster.get()
    if cluster is None or cluster.address or (cluster.wanted or 1) > 1:
        return cluster
    import torch

    from factgap_core.engines.models.loading import gpus_for_one_copy

    if cluster.wanted == 1 or torch.cuda.device_count() < 2 or gpus_for_one_copy(model, precision) > 1:
        return None
    if not find_spec("ray"):
        cluster.warn(f"One process serves all the GPUs, and may not keep them busy. Ray does better. {INSTALL_RAY}")
        return None
    return cluster


def on_running_workers(jobs: Iterable[Callable[[], T]]) -> Iterator[T] | None:
    """What each job returns, in any order. None if they are to be done in this process."""
    cluster = _cluster.get()
    return cluster.beside_the_model(jobs) if cluster else None


def workers_can_open(model: str) -> bool:
    """A folder may be on this node only."""
    cluster = _cluster.get()
    return cluster is not None and not (cluster.address and Path(model).is_dir())


def warn_if_workers_are_idle(served: str) -> None:
    cluster = _cluster.get()
    if cluster and (cluster.address or (cluster.wanted or 1) > 1):
        cluster.warn(f"{served} is on a server, and uses no workers. Its `concurrency` sets the pace.")


def stop_workers() -> None:
    """Frees their GPUs for other work. They start again if a model is asked."""
    if cluster := _cluster.get():
        cluster.stop_workers()
