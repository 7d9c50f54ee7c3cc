"""Models that read a text and write nothing: sentence embedders, and classifiers such as an entailment judge."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from factgap_core.engines.cpu import Forwards, packed_linears, replaced
from factgap_core.engines.loading import best_device, explain_load_errors, load_config, load_tokenizer
from factgap_core.model_names import remote_code_is_trusted, split_revision


def _name_and_options(model: str) -> tuple[str, dict[str, Any]]:
    name, revision = split_revision(model)
    return name, {"revision": revision, "trust_remote_code": remote_code_is_trusted()}


class Embedder:
    """A sentence-transformers model, which loads on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        with explain_load_errors(self.name):
            name, options = _name_and_options(self.name)
            return SentenceTransformer(name, device=str(best_device()), model_kwargs={"dtype": "float32"}, **options)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text."""
        return self._model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)


class Classifier:
    """A sequence classifier in float32. Its tokenizer and labels can be had without loading its weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.device = best_device()

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return load_tokenizer(self.name)

    @cached_property
    def labels(self) -> dict[int, str]:
        return {int(index): label for index, label in load_config(self.name).id2label.items()}

    @cached_property
    def model(self) -> PreTrainedModel:
        with explain_load_errors(self.name):
            name, options = _name_and_options(self.name)
            model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32, **options)
        return model.to(self.device).eval()

    @cached_property
    def _linears(self) -> Forwards:
        return packed_linears(self.model)

    def probabilities(self, inputs: list[Any], label: int) -> list[float]:
        """That of one label, for each of a batch of the tokenizer's outputs."""
        padded = self.tokenizer.pad(inputs, return_tensors="pt").to(self.device)
        with torch.no_grad(), replaced(self._linears):
            return self.model(**padded).logits.softmax(-1)[:, label].tolist()
