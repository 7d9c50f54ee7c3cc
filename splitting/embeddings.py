"""The untuned model's embeddings of entities, stored for the graph analysis."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from factgap_core.engines.loading import load_model, load_tokenizer
from factgap_core.ownership import Owned
from factgap_core.progress import progress_bar

BATCH = 64
LEAD = "About"
"""Stands before each name. A model's first position has outsized states that say little about its token."""
MOST_TOKENS = 64


@torch.inference_mode()
def store_embeddings(model_name: str, names: Sequence[str], file: Path) -> None:
    """Two means over each name's tokens: of the input embeddings, which are the theory's E, and of the middle
    layer's states, where a name of several tokens has become one thing."""
    Owned(file.parent).check(file)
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
    with Owned(file.parent).replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez(
            stream,
            model=model_name,
            names=[names[i] for i in order],
            tokens=[len(pieces[i]) for i in order],
            input=torch.stack(inputs).numpy(),
            middle=torch.stack(middles).numpy(),
        )
