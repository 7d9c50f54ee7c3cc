"""A language model's own vectors for names, which the graph analysis compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from factgap_core.engines.models.loading import load_model, load_tokenizer
from factgap_core.engines.models.memory import in_batches_that_fit
from factgap_core.progress import progress_bar
from factgap_core.storage.ownership import Owned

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

    def vectors(places: list[int]) -> Iterator[tuple[int, list[torch.Tensor]]]:
        for start in range(0, len(places), BATCH):
            batch = {place: pieces[order[place]] for place in places[start : start + BATCH]}
            width = max(map(len, batch.values()))
            # Padding follows each name, where a causal model cannot see it.
            ids = torch.tensor([lead + row + [0] * (width - len(row)) for row in batch.values()], device=model.device)
            states = model.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states
            layers = model.get_input_embeddings()(ids), states[len(states) // 2]
            for i, (place, row) in enumerate(batch.items()):
                yield place, [layer[i, len(lead) : len(lead) + len(row)].float().mean(0).cpu() for layer in layers]

    inputs: list[torch.Tensor] = []
    middles: list[torch.Tensor] = []
    with progress_bar("Embedding entities", len(names), "name") as bar:
        for _, (embedded, middle) in in_batches_that_fit(vectors, range(len(names)), BATCH):
            inputs.append(embedded)
            middles.append(middle)
            bar.update()
    return NameVectors(
        [names[i] for i in order],
        [len(pieces[i]) for i in order],
        torch.stack(inputs).numpy(),
        torch.stack(middles).numpy(),
    )


def store_embeddings(model_name: str, names: Sequence[str], file: Path) -> None:
    Owned(file.parent).check(file)
    vectors = name_vectors(model_name, names)
    with Owned(file.parent).replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez(stream, model=model_name, **vars(vectors))
