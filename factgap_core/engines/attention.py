"""Attention for tokens that pass through a model packed into one sequence, without padding.

A pass is made of segments. A `Prefix` is a beginning that many prompts share, and is stored once. A `Cohort` is some
prompts behind one prefix, each with a row of slots. A token sees the prefix and, in its row, itself and its ancestors.

Queries are [head, token, its query heads, dim] and already scaled; keys and values are [head, token, dim]. Queries,
keys and scores are float32, whatever the values are.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, PreTrainedModel

from factgap_core.engines.prefix_groups import common_length
from factgap_core.engines.private_apis import attention_named, keeps_recurrent_state


def has_plain_attention(model: PreTrainedModel) -> bool:
    """Whether every layer mixes tokens by an attention function that can be replaced. Only a trial can be sure."""
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if not kinds <= {"full_attention", "sliding_attention"} or keeps_recurrent_state(model):
        return False
    return model.is_backend_compatible()


def attending(model: PreTrainedModel, attention: Callable[..., Any]) -> AbstractContextManager[None]:
    """Have the model use one of our attention functions within the block."""
    name = f"factgap_{attention.__name__}"
    AttentionInterface.register(name, attention)
    return attention_named(model.config.get_text_config(), name)


def refuse_sinks(options: dict[str, Any]) -> None:
    """Fail the trial of a model like gpt-oss, whose softmax has a further term that low precision could hide."""
    if options.get("s_aux") is not None:
        raise ValueError("factgap's attention has no sinks")


class Prefix:
    """Only what it does not have in common with the `earlier` one is run, in the same pass as its first cohort."""

    def __init__(self, ids: list[int], earlier: "Prefix | None") -> None:
        self.ids = ids
        self._kept = common_length(ids[:-1], earlier.ids) if earlier else 0
        self._earlier = earlier.layers if earlier and self._kept else {}
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        self.tokens, self.positions = np.array(ids[self._kept :], int), np.arange(self._kept, len(ids))

    def attend(self, layer: int, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        before = self._earlier.get(layer, (keys, values))
        keys, values = (
            torch.cat([old[:, : self._kept], new], 1) for old, new in zip(before, (keys, values), strict=True)
        )
        self.layers[layer] = keys, values
        later = torch.ones(len(self.tokens), len(self.ids), dtype=torch.bool, device=query.device).triu(self._kept + 1)
        scores = (query.flatten(1, 2) @ keys.mT).unflatten(1, query.shape[1:3]).masked_fill_(later[:, None], -torch.inf)
        return (scores.softmax(-1).to(values.dtype).flatten(1, 2) @ values).view(*query.shape[:3], -1)

    def passed(self) -> None:
        self._earlier = {}


class _Places(NamedTuple):
    """Where the tokens of one pass belong."""

    cells: Tensor
    """In a grid with a line for each row, and as many columns as a row has new tokens at most."""
    rows: Tensor
    slots: Tensor
    hidden: Tensor
    """[row, column, 1, slot]: what a token must not see."""


class Cohort:
    """Its first pass runs the prompts, and each later one the tokens that `extend` was given.

    A *node* is a prompt with the tokens written after it so far. Nodes are in the order of their rows.
    """

    def __init__(self, prefix: Prefix, prompts: list[list[int]], device: torch.device) -> None:
        self.prefix, self._device = prefix, device
        texts = [prompt[len(prefix.ids) :] for prompt in prompts]
        self._used = np.array([len(text) for text in texts])  # the slots filled in each row
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}  # [head, row, slot, dim]
        self._rows = np.arange(len(texts))  # of each node
        self._seen = np.arange(self._used.max()) < self._used[:, None]  # [node, slot]: which hold the node's text
        rows, slots = np.nonzero(self._seen)
        self.wanted = self._used.cumsum() - 1
        """Which of the pass's tokens are the last of a node."""
        self.tokens = np.fromiter(chain.from_iterable(texts), int)
        self.positions = slots + len(prefix.ids)
        self._place(rows, slots, slots, ~np.tri(self._used.max(), dtype=bool)[None], len(texts))

    def __len__(self) -> int:
        return len(self._used)

    def extend(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Lay out the next pass, with a node for each token. A row with none is finished."""
        rows = self._rows[parents]
        counts = np.bincount(rows, minlength=len(self))
        if np.count_nonzero(counts) <= 0.75 * len(self):
            kept = np.flatnonzero(counts)
            self._keep(torch.from_numpy(kept))
            rows, counts, self._used = kept.searchsorted(rows), counts[kept], self._used[kept]
        nodes = np.arange(len(rows))
        columns = nodes - rows.searchsorted(rows)
        slots = self._used[rows] + columns
        self._used = self._used + counts
        seen = np.zeros((len(rows), self._used.max()), dtype=bool)
        seen[:, : self._seen.shape[1]] = self._seen[parents, : seen.shape[1]]
        seen[nodes, slots] = True
        hidden = np.zeros((len(self), counts.max(), seen.shape[1]), dtype=bool)
        hidden[rows, columns] = ~seen
        self.tokens, self.positions = tokens, self.positions[self.wanted[parents]] + 1
        self._rows, self._seen, self.wanted = rows, seen, nodes
        self._place(rows, columns, slots, hidden, len(self))

    def _keep(self, rows: Tensor) -> None:
        on = {device: rows.to(device) for device in {keys.device for keys, _ in self._layers.values()}}
        for layer, (keys, values) in self._layers.items():
            self._layers[layer] = keys.index_select(1, on[keys.device]), values.index_select(1, on[keys.device])

    def _place(self, rows: np.ndarray, columns: np.ndarray, slots: np.ndarray, hidden: np.ndarray, height: int) -> None:
        cells = rows * hidden.shape[1] + columns
        self._shape = height, *hidden.shape[1:]
        self._is_full = np.array_equal(cells, np.arange(height * hidden.shape[1]))
        indexes = torch.from_numpy(np.stack([cells, rows, slots])).to(self._device)
        self._places = _Places._make([*indexes, torch.from_numpy(hidden[:, :, None]).to(self._device)])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._places.cells.device != query.device:  # a model that is spread over several GPUs has layers on each
            self._places = _Places(*(part.to(query.device) for part in self._places))
        places, heads, (rows, columns, width) = self._places, len(key), self._shape
        keys, values = self._layers.get(layer) or (
            new.new_zeros(heads, rows, width + 4, new.shape[-1]) for new in (key, value)
        )
        if keys.shape[2] < width:
            keys, values = (pad(part, (0, 0, 0, width + 16 - part.shape[2])) for part in (keys, values))
        keys[:, places.rows, places.slots], values[:, places.rows, places.slots] = key, value
        self._layers[layer] = keys, values
        shared_keys, shared_values = self.prefix.layers.get(layer) or (key[:, :0], value[:, :0])

        if not self._is_full:
            query = query.new_zeros(heads, rows * columns, *query.shape[2:]).index_copy_(1, places.cells, query)
        grid = query.reshape(heads, rows, -1, query.shape[-1])
        on_prefix = (grid.flatten(1, 2) @ shared_keys.mT).unflatten(1, grid.shape[1:3])
        on_own = grid @ keys[:, :, :width].mT
        on_own.unflatten(2, (columns, -1)).masked_fill_(places.hidden, -torch.inf)
        weights = torch.cat([on_prefix, on_own], -1).softmax(-1).to(values.dtype)
        on_prefix, on_own = weights.split([shared_keys.shape[1], width], -1)
        output = (on_own @ values[:, :, :width]).flatten(1, 2).baddbmm_(on_prefix.flatten(1, 2), shared_values)
        output = output.unflatten(1, (rows * columns, -1))
        return output if self._is_full else output.index_select(1, places.cells)
