"""What a model would write if it knew every fact, and also liked to begin with "the".

The answer tree then follows each answer to its end twice. Without this, random weights would end it at its root.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np


def steered(passes: Iterator[Any], answers: list[list[int]], article: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Each pass, with the two tokens that each of its nodes likes, or -1. `answers` has the ids for each prompt."""
    table = np.full((len(answers), max(map(len, answers)) + 1), -1)
    for row, answer in zip(table, answers, strict=True):
        row[: len(answer)] = answer
    for step, prompts, depths, first_tokens in _with_nodes(passes):
        done = np.minimum(depths - (first_tokens == article), table.shape[1] - 1)
        own = table[prompts, done]
        yield step, np.stack([own, np.where((depths == 0) & (own != article), article, -1)], 1)


def _with_nodes(passes: Iterator[Any]) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
    """Each pass, with each node's prompt, its depth, and its first token or -1."""
    going = np.zeros((0, 3), int)
    for step in passes:
        if hasattr(step, "nodes"):  # as in release 0.1
            yield step, *np.array([(n.prompt, len(n.written), (*n.written, -1)[0]) for n in step.nodes]).T
            continue
        nodes = np.concatenate([going, np.stack(np.broadcast_arrays(step.begun, 0, -1), 1)])
        yield step, *nodes.T
        prompts, depths, first_tokens = nodes[step.parents].T
        going = np.stack([prompts, depths + 1, np.where(depths == 0, step.tokens, first_tokens)], 1)
