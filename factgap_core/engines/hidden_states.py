"""A language model's own vectors for names, which the graph analysis compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from factgap_core.engines.loading import load_model, load_tokenizer
from factgap_core.progress import progress_bar

BATCH = 64
LEAD = "About"
"""Stands before each name. A model's first position has outsized states that say little about its token."""
MOST_TOKENS = 64


@dataclass(frozen=True)
class NameVectors:
    """The names are in order of their length in tokens."""

    names: list[str]
    tokens: list[int]
    input: np.ndarray
    """The mean of each name's input embeddings, which are the theory's E."""
    middle: np.ndarray
    """The mean of its states in the middle layer, where a name of several tokens has become one thing."""


@torch.inference_mode()
def name_vectors(model_name: str, names: Sequence[str]) -> NameVectors:
    tokenizer, model = load_tokenizer(model_name), load_model(model_name)
    lead = tokenizer.encode(LEAD)
    pieces = [tokenizer.encode(f" {name}", add_special_tokens=False)[:MOST_TOKENS] for name in names]
    order = sorted(range(len(names)), key=lambda i: len(pieces[i]))
    inputs: list[torch.Tensor] = []
    middles: list[torch.Tensor] = []
    with progress_bar("Embedding entities", len(names), "name") as bar:
        for start in range(0, len(order), BATCH):
            batch = [pieces[i] for i in order[start : start + BATCH]]
            # Padding follows each name, where a causal model cannot see it.
            ids = torch.tensor([lead + row + [0] * (len(batch[-1]) - len(row)) for row in batch], device=model.device)
            states = model.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states
            for found, layer in ((inputs, model.get_input_embeddings()(ids)), (middles, states[len(states) // 2])):
                found += [
                    layer[i, len(lead) : len(lead) + len(row)].float().mean(0).cpu() for i, row in enumerate(batch)
                ]
            bar.update(len(batch))
    return NameVectors(
        [names[i] for i in order],
        [len(pieces[i]) for i in order],
        torch.stack(inputs).numpy(),
        torch.stack(middles).numpy(),
    )
