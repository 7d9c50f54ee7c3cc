"""From facts to the tensors of a forward pass: token ids, an epoch's order, each device's share, and packing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from math import ceil
from operator import eq
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from factgap_core.engines.local.attention import refuse_sinks
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.prefix_groups import group_by_length
from factgap_core.facts import Fact, shuffled
from factgap_core.prompts import render
from factgap_core.protocol import Prompting


@dataclass(frozen=True, order=True)
class Example:
    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    """The ids to learn, with the one that ends the answer."""
    reference: int = -1
    """For one of the guard's, its number. Its answer is then not learned, but says where the model is held."""
    weight: float = 0.0
    """Of each of its tokens, in a guarded step."""

    @property
    def inputs(self) -> tuple[int, ...]:
        """What the model reads. Nothing is predicted after the last token, so that one is not run."""
        return (*self.prompt, *self.answer[:-1])


@dataclass(frozen=True)
class Examples:
    """A file's facts, and the token ids of those that are within the length limit."""

    facts: Sequence[Fact]
    by_id: dict[str, Example]

    @classmethod
    def encode(cls, facts: Sequence[Fact], tokens: Tokens, prompting: Prompting, max_length: int | None) -> "Examples":
        by_id = {}
        for fact in facts:
            prompt = render(fact, "zero_shot", prompting)
            example = Example(tuple(tokens.prompt(prompt)), tuple(tokens.answer(prompt, fact.answer)))
            if max_length is None or len(example.prompt) + len(example.answer) <= max_length:
                by_id[fact.id] = example
        return cls(facts, by_id)

    @property
    def kept(self) -> list[Example]:
        return self._of(self.facts)

    @property
    def too_long(self) -> int:
        return sum(fact.id not in self.by_id for fact in self.facts)

    def batches(self, size: int, seed: int, epoch: int) -> list[list[Example]]:
        """An epoch's steps. A fact that is too long leaves its place empty, so arms of one size take the same steps."""
        order = shuffled(self.facts, "epoch", seed, epoch)
        return [self._of(order[start : start + size]) for start in range(0, len(order), size)]

    def _of(self, facts: Sequence[Fact]) -> list[Example]:
        return [self.by_id[fact.id] for fact in facts if fact.id in self.by_id]


def divide(examples: Sequence[Example], devices: int, most_examples: int, most_tokens: int) -> list[list[Example]]:
    """Micro-batches of examples alike in beginning and length, equally many for each device. Some may be empty.

    `most_tokens` bounds their mean packed length. Attention, which sees them padded, may have four times as many.
    """
    lengths = [len(example.inputs) for example in examples]
    groups = [sorted(examples[index] for index in group) for group in group_by_length(lengths)]
    counts = [_micro_batches_for(group, most_examples, most_tokens) for group in groups]
    if groups:
        largest = max(range(len(groups)), key=lambda place: len(groups[place]))
        counts[largest] += -sum(counts) % devices
    return [
        group[len(group) * part // count : len(group) * (part + 1) // count]
        for group, count in zip(groups, counts, strict=True)
        for part in range(count)
    ]


def _micro_batches_for(ordered: Sequence[Example], most_examples: int, most_tokens: int) -> int:
    texts = [(), *(example.inputs for example in ordered)]
    packed = sum(len(text) - _shared(last, text) for last, text in pairwise(texts))
    tokens = max(packed, len(ordered) * max(map(len, texts)) / 4)
    return ceil(min(max(len(ordered) / most_examples, tokens / most_tokens), len(ordered)))


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


@dataclass(frozen=True)
class Layout:
    """One forward pass."""

    inputs: dict[str, Any]
    answer_places: Tensor | slice
    """Which of the flattened logits predict the answers' tokens, example after example."""


def sent(numbers: Any, device: torch.device) -> Tensor:
    """A plain copy to a GPU would wait for all the work before it. Only CUDA's other kind is safe from plain memory."""
    return torch.as_tensor(numbers).to(device, non_blocking=device.type == "cuda")


def pack(examples: Sequence[Example], device: torch.device) -> Layout:
    """One row that holds a trie of the examples, so a shared beginning is there once. It needs `trie_attention`."""
    nodes: dict[tuple[int, int], int] = {}  # (parent, token): place in the row
    paths: list[list[int]] = []
    for example in examples:
        path = [-1]
        for token in example.inputs:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    positions = {node: position for path in paths for position, node in enumerate(path)}
    wanted = [node for example, path in zip(examples, paths, strict=True) for node in path[-len(example.answer) :]]
    grids = _grids(paths) if device.type == "cpu" else [(0, _padded(paths))]
    asking = [node for start, grid in grids for line in grid for node in line[start:]]
    cells = {node: cell for cell, node in reversed(list(enumerate(asking)))}  # a later one may be padding
    inputs = {
        "input_ids": [[token for _, token in nodes]],
        "position_ids": [[positions[node] for node in range(len(nodes))]],
        "logits_to_keep": wanted,
        "cells": [cells[node] for node in range(len(nodes))],
    }
    tensors = {name: sent(numbers, device) for name, numbers in inputs.items()}
    return Layout(tensors | {"grids": [(start, sent(grid, device)) for start, grid in grids]}, slice(None))


def _grids(paths: Sequence[list[int]]) -> list[tuple[int, list[list[int]]]]:
    """Paths of like length, each group with the column from which it asks. What all share asks only once.

    On a CPU, padding costs what real tokens do. A GPU is better served by one call.
    """
    shared = min(_shared(paths[0], path) for path in paths)
    groups: list[list[list[int]]] = []
    for path in sorted((path for path in paths if len(path) > shared), key=len):
        if not groups or len(path) - shared > 1.5 * (len(groups[-1][0]) - shared) + 4:
            groups.append([])
        groups[-1].append(path)
    return [*([(0, [paths[0][:shared]])] if shared else []), *((shared, _padded(group)) for group in groups)]


def _padded(paths: Sequence[list[int]]) -> list[list[int]]:
    width = max(map(len, paths))
    return [path + path[-1:] * (width - len(path)) for path in paths]


def trie_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    grids: Sequence[tuple[int, Tensor]],
    cells: Tensor,
    **options: Any,
) -> tuple[Tensor, None]:
    """Causal attention within each example. A shared token's gradient is a long sum, so it is taken in float32."""
    refuse_sinks(options)
    dtype = torch.float32 if query.is_cpu else value.dtype
    queries, keys, values = (part.squeeze(0).transpose(0, 1).float() for part in (query, key, value))

    def laid_out(part: Tensor, grid: Tensor) -> Tensor:
        return part.index_select(0, grid.flatten()).to(dtype).unflatten(0, grid.shape).transpose(1, 2)

    outputs = []
    for start, grid in grids:
        width = grid.shape[1]
        sees = torch.ones(width - start, width, dtype=torch.bool, device=grid.device).tril(start) if start else None
        with torch.autocast(query.device.type, enabled=False):
            output = scaled_dot_product_attention(
                laid_out(queries, grid[:, start:]),
                laid_out(keys, grid),
                laid_out(values, grid),
                sees,
                dropout_p=options.get("dropout", 0.0),
                scale=options.get("scaling"),
                is_causal=not start,
                enable_gqa=True,
            )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, cells)[None].to(value.dtype), None


def pad(examples: Sequence[Example], device: torch.device) -> Layout:
    """A row for each example, which any causal model can take. It is the reference for `pack`."""
    texts = [example.inputs for example in examples]
    width = max(map(len, texts))
    inputs = {
        "input_ids": sent([[*text, *[0] * (width - len(text))] for text in texts], device),
        "attention_mask": sent([[1] * len(text) + [0] * (width - len(text)) for text in texts], device),
    }
    places = [
        row * width + len(example.prompt) - 1 + offset
        for row, example in enumerate(examples)
        for offset in range(len(example.answer))
    ]
    return Layout(inputs, sent(places, device))
