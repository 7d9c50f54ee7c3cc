"""The untuned model's embeddings of entities, stored for the graph analysis."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from factgap_core.engines.hidden_states import name_vectors
from factgap_core.ownership import Owned


def store_embeddings(model_name: str, names: Sequence[str], file: Path) -> None:
    Owned(file.parent).check(file)
    vectors = name_vectors(model_name, names)
    with Owned(file.parent).replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez(stream, model=model_name, **vars(vectors))
