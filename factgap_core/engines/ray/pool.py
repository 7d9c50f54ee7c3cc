"""How many workers a model gets on some nodes, and with what. Importing this needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Pool:
    size: int
    cpus: int
    gpus: int
    """With `cpus`, what each worker has."""


def pool_on(nodes: Sequence[Node], wanted: int | None, needs_a_node: bool) -> Pool:
    """By default, a worker for each GPU, or without GPUs for each node. No two share a GPU or a core.

    Fewer workers get more GPUs each. A model that is too large for one GPU `needs_a_node`, and has all of its GPUs.
    """
    usable = [node for node in nodes if node.gpus and node.cpus] or [node for node in nodes if node.cpus]
    if not usable:
        return Pool(0, 0, 0)
    cpus, gpus = min(node.cpus for node in usable), min(node.gpus for node in usable)
    most_on_a_node = 1 if needs_a_node else min(gpus or cpus, cpus)
    size = min(wanted or len(usable) * (gpus or 1), len(usable) * most_on_a_node)
    on_a_node = ceil(size / len(usable))
    return Pool(size, cpus // on_a_node, gpus // on_a_node)
