"""Attention for tokens that pass through a model packed into one sequence, without padding.

A pass is made of segments. A `Prefix` is a beginning that many prompts share, and is stored once. A `Cohort` is some
prompts behind one prefix, each with a row of slots. A token sees the prefix and, in its row, itself and its ancestors.

Queries are [head, token, its query heads, dim] and already scaled; keys and values are [head, token, dim]. Queries,
keys and scores are float32, whatever the values are. `recurrence.py` keeps its own tensors in the same slots.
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

Name = tuple[int, str]
"""Of something that a layer stores: the layer's index, and what it is."""


def has_plain_attention(model: PreTrainedModel, but_for: int = 0) -> bool:
    """Whether all layers, but for so many, mix tokens by an attention function that can be replaced.

    Only a trial can be sure.
    """
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    others = sum(kind not in ("full_attention", "sliding_attention") for kind in kinds)
    if others != but_for or (keeps_recurrent_state(model) and not others):
        return False
    return bool(others) or model.is_backend_compatible()  # Qwen3.5 does not say so, but its attention can be


def attending(model: PreTrainedModel, attention: Callable[..., Any]) -> AbstractContextManager[None]:
    """Have the model use one of our attention functions within the block."""
    name = f"factgap_{attention.__name__}"
    AttentionInterface.register(name, attention)
    return attention_named(model.config.get_text_config(), name)


def refuse_sinks(options: dict[str, Any]) -> None:
    """Fail training's trial of a model like gpt-oss, whose further term in the softmax low precision could hide."""
    if options.get("s_aux") is not None:
        raise ValueError("factgap's attention has no sinks")


class Scope(NamedTuple):
    """What a layer's attention has besides queries, keys and values."""

    layer: int
    window: int | None
    """A token sees only so many, counting itself."""
    sinks: Tensor | None
    """[head, its query heads]: gpt-oss's further score, which takes a share of the softmax and has no value."""


def _softmax(scores: list[Tensor], sinks: Tensor | None) -> Tensor:
    """Over the parts together. Each is [head, ..., its query heads, key]."""
    if sinks is None:
        return (torch.cat(scores, -1) if len(scores) > 1 else scores[0]).softmax(-1)
    column = sinks.view(len(sinks), *[1] * (scores[0].ndim - 3), -1, 1).expand(*scores[0].shape[:-1], 1)
    return torch.cat([*scores, column], -1).softmax(-1)[..., :-1]


class Prefix:
    """Only what it does not have in common with the `earlier` one is run, in the same pass as its first cohort."""

    def __init__(self, ids: list[int], earlier: "Prefix | None") -> None:
        self.ids = ids
        self._kept = common_length(ids[:-1], earlier.ids) if earlier else 0
        self._earlier = earlier.stored if earlier and self._kept else {}
        self.stored: dict[Name, tuple[Tensor, ...]] = {}
        self.tokens, self.positions = np.array(ids[self._kept :], int), np.arange(self._kept, len(ids))

    def store(self, name: Name, *new: Tensor) -> tuple[Tensor, ...]:
        """Tensors of the tokens that are run, each with those of the earlier tokens before it."""
        before = self._earlier.get(name, new)
        self.stored[name] = tuple(
            torch.cat([old[:, : self._kept], own], 1) for old, own in zip(before, new, strict=True)
        )
        return self.stored[name]

    def attend(self, scope: Scope, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = self.store((scope.layer, "keys"), keys, values)
        every = torch.ones(len(self.tokens), len(self.ids), dtype=torch.bool, device=query.device)
        hidden = every.triu(self._kept + 1)
        if scope.window:
            hidden |= every.tril(self._kept - scope.window)
        scores = (
            (query.flatten(1, 2) @ keys.mT).unflatten(1, query.shape[1:3]).masked_fill_(hidden[:, None], -torch.inf)
        )
        return (_softmax([scores], scope.sinks).to(values.dtype).flatten(1, 2) @ values).view(*query.shape[:3], -1)

    def passed(self) -> None:
        self._earlier = {}


class Places(NamedTuple):
    """Where the tokens of one pass belong."""

    cells: Tensor
    """In a grid with a line for each row, and as many columns as a row has new tokens at most."""
    rows: Tensor
    slots: Tensor
    wanted: Tensor
    parents: Tensor
    """Among the nodes of the pass before, if there was one."""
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
        self._stored: dict[Name, tuple[Tensor, ...]] = {}  # [head, row, slot, dim]
        self.of_nodes: dict[Name, Tensor] = {}
        """[head, node, ...]: what a recurrent layer carries from a node to its children."""
        self.is_new = True
        self._rows, self._slots = np.arange(len(texts)), self._used - 1  # of each node
        self._seen = np.arange(self._used.max()) < self._used[:, None]  # [node, slot]: which hold the node's text
        rows, slots = np.nonzero(self._seen)
        self.wanted = self._used.cumsum() - 1
        """Which of the pass's tokens are the last of a node."""
        self.tokens = np.fromiter(chain.from_iterable(texts), int)
        self.positions = slots + len(prefix.ids)
        self._place(rows, slots, slots, ~np.tri(self._used.max(), dtype=bool)[None], len(texts), rows[:0])

    def __len__(self) -> int:
        return len(self._used)

    def extend(self, parents: np.ndarray, tokens: np.ndarray, depths: np.ndarray) -> None:
        """Lay out the next pass, as `Pass.extend` says, with a node for each token. A row with none is finished."""
        rows = self._rows[parents]
        counts = np.bincount(rows, minlength=len(self))
        self._used = np.zeros(len(self), int)  # slots after the last that is still seen are free again
        np.maximum.at(self._used, rows, self._slots[parents] + 1)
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
        for back in range(depths.max() + 1):
            seen[nodes, slots - np.minimum(depths, back)] = True
        hidden = np.zeros((len(self), counts.max(), seen.shape[1]), dtype=bool)
        hidden[rows, columns] = ~seen
        self.tokens, self.positions = tokens, self.positions[self.wanted[parents]] + 1 + depths
        self._rows, self._slots, self._seen, self.wanted, self.is_new = rows, slots, seen, nodes, False
        self._place(rows, columns, slots, hidden, len(self), parents)

    def _keep(self, rows: Tensor) -> None:
        on = {device: rows.to(device) for device in {parts[0].device for parts in self._stored.values()}}
        for name, parts in self._stored.items():
            self._stored[name] = tuple(part.index_select(1, on[part.device]) for part in parts)

    def _place(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        slots: np.ndarray,
        hidden: np.ndarray,
        height: int,
        parents: np.ndarray,
    ) -> None:
        cells = rows * hidden.shape[1] + columns
        self._shape = height, *hidden.shape[1:]
        self._is_full = np.array_equal(cells, np.arange(height * hidden.shape[1]))
        parts = cells, rows, slots, self.wanted, parents
        indexes = torch.from_numpy(np.concatenate(parts)).to(self._device).split([len(part) for part in parts])
        self._places = Places._make([*indexes, torch.from_numpy(hidden[:, :, None]).to(self._device)])

    def places_on(self, device: torch.device) -> Places:
        if self._places.cells.device != device:  # a model that is spread over several GPUs has layers on each
            self._places = Places(*(part.to(device) for part in self._places))
        return self._places

    def store(self, name: Name, *new: Tensor) -> tuple[Tensor, ...]:
        """Put tensors of the pass's tokens in their slots. Gives views of all the slots: [head, row, slot, dim]."""
        places, (rows, _, width) = self.places_on(new[0].device), self._shape
        stored = self._stored.get(name) or tuple(own.new_zeros(len(own), rows, width + 4, own.shape[-1]) for own in new)
        if stored[0].shape[2] < width:
            stored = tuple(pad(part, (0, 0, 0, width + 16 - part.shape[2])) for part in stored)
        for part, own in zip(stored, new, strict=True):
            part[:, places.rows, places.slots] = own
        self._stored[name] = stored
        return tuple(part[:, :, :width] for part in stored)

    def to_grid(self, packed: Tensor) -> Tensor:
        """From [head, token, ...] to [head, row, column, ...], with zeros where a row has fewer tokens."""
        rows, columns, _ = self._shape
        if not self._is_full:
            empty = packed.new_zeros(len(packed), rows * columns, *packed.shape[2:])
            packed = empty.index_copy_(1, self.places_on(packed.device).cells, packed)
        return packed.unflatten(1, (rows, columns))

    def from_grid(self, grid: Tensor) -> Tensor:
        packed = grid.flatten(1, 2)
        return packed if self._is_full else packed.index_select(1, self.places_on(grid.device).cells)

    def attend(self, scope: Scope, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.store((scope.layer, "keys"), key, value)
        shared_keys, shared_values = self.prefix.stored.get((scope.layer, "keys")) or (key[:, :0], value[:, :0])
        hidden, shared, width = self.places_on(query.device).hidden, len(self.prefix.ids), keys.shape[2]
        grid = self.to_grid(query).contiguous()  # [head, row, column, its query heads, dim]
        on_prefix = (grid.flatten(1, 3) @ shared_keys.mT).unflatten(1, grid.shape[1:4])
        on_own = (grid.flatten(2, 3) @ keys.mT).unflatten(2, grid.shape[2:4]).masked_fill_(hidden, -torch.inf)
        if scope.window and shared + width > scope.window:
            distances = (~hidden).flip(-1).cumsum(-1).flip(-1)  # a token's ancestors fill its row in their order
            on_own.masked_fill_(distances > scope.window, -torch.inf)
            to_row = torch.arange(shared, 0, -1, device=query.device)
            on_prefix.masked_fill_(to_row + distances[..., :1] > scope.window, -torch.inf)
        weights = _softmax([on_prefix, on_own], scope.sinks).to(values.dtype)
        on_prefix, on_own = weights.split([shared, width], -1)
        output = (on_own.flatten(2, 3) @ values).flatten(1, 2).baddbmm_(on_prefix.flatten(1, 3), shared_values)
        return self.from_grid(output.unflatten(1, grid.shape[1:4]))
