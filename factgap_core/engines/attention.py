"""Attention for tokens that pass through a model packed into one sequence, without padding.

A pass is made of segments. A `Prefix` is a beginning that many prompts share, and is stored once. A `Cohort` is some
prompts behind one prefix, each with a row of slots. A token sees the prefix and, in its row, itself and its ancestors.

Queries are [head, token, its query heads, dim] and already scaled; keys and values are [head, token, dim]. Queries,
keys and scores are float32, whatever the values are.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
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


class Node(NamedTuple):
    """A prompt, and the tokens written after it so far."""

    prompt: int
    """Its index among all the prompts."""
    written: tuple[int, ...]
    slots: int
    """The slots of the prompt's row that hold this text, as the bits of a number."""


class Prefix:
    """Only what it does not have in common with the `earlier` one is run, in the same pass as its first cohort."""

    def __init__(self, ids: list[int], earlier: "Prefix | None") -> None:
        self.ids = ids
        self._kept = common_length(ids[:-1], earlier.ids) if earlier else 0
        self._earlier = earlier.layers if earlier and self._kept else {}
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        self.tokens, self.positions = ids[self._kept :], range(self._kept, len(ids))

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
    """Its first pass runs the prompts, and each later one the tokens that `extend` has added since the last."""

    def __init__(self, prefix: Prefix, prompts: dict[int, list[int]], device: torch.device) -> None:
        self.prefix, self._device = prefix, device
        texts = [prompt[len(prefix.ids) :] for prompt in prompts.values()]
        lengths = np.array([len(text) for text in texts])
        self._used = dict(zip(prompts, lengths.tolist(), strict=True))  # slots filled, in the order of the rows
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}  # [head, row, slot, dim]
        self._added: list[Node] = []
        rows, slots = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        self.nodes = [Node(prompt, (), (1 << used) - 1) for prompt, used in self._used.items()]
        self.wanted: Sequence[int] = (lengths.cumsum() - 1).tolist()
        """Which of the pass's tokens are the last of its `nodes`."""
        self.tokens = [token for text in texts for token in text]
        self.positions: Sequence[int] = (slots + len(prefix.ids)).tolist()
        self._place(rows, slots, slots, ~np.tri(lengths.max(), dtype=bool)[None], len(texts))

    def __len__(self) -> int:
        return len(self._used)

    def extend(self, parent: Node, token: int) -> Node:
        slot = self._used[parent.prompt]
        self._used[parent.prompt] = slot + 1
        self._added.append(Node(parent.prompt, (*parent.written, token), parent.slots | 1 << slot))
        return self._added[-1]

    def prepare(self) -> bool:
        """Lay out the next pass, if there is one. A prompt that was not extended is finished."""
        nodes, self._added = self._added, []
        if not nodes:
            return False
        alive = {node.prompt for node in nodes}
        if len(alive) <= 0.75 * len(self._used):
            kept = torch.tensor([row for row, prompt in enumerate(self._used) if prompt in alive])
            on = {device: kept.to(device) for device in {keys.device for keys, _ in self._layers.values()}}
            for layer, (keys, values) in self._layers.items():
                self._layers[layer] = keys.index_select(1, on[keys.device]), values.index_select(1, on[keys.device])
            self._used = {prompt: used for prompt, used in self._used.items() if prompt in alive}
        row_of = {prompt: row for row, prompt in enumerate(self._used)}
        rows, counts, columns = [row_of[node.prompt] for node in nodes], [0] * len(row_of), []
        for row in rows:
            columns.append(counts[row])
            counts[row] += 1
        width = max(self._used.values())
        bits = np.frombuffer(b"".join(node.slots.to_bytes(width // 8 + 1, "little") for node in nodes), np.uint8)
        hidden = np.zeros((len(row_of), max(counts), width), dtype=bool)
        hidden[rows, columns] = np.unpackbits(bits.reshape(len(nodes), -1), axis=1, count=width, bitorder="little") == 0
        self.nodes, self.wanted = nodes, range(len(nodes))
        self.tokens = [node.written[-1] for node in nodes]
        self.positions = [len(self.prefix.ids) + node.slots.bit_count() - 1 for node in nodes]
        slots = np.array([node.slots.bit_length() - 1 for node in nodes])
        self._place(np.array(rows), np.array(columns), slots, hidden, len(row_of))
        return True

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
