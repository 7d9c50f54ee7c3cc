"""Models that read a text and write nothing: sentence embedders, and classifiers such as an entailment judge."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from factgap_core.engines.local.cpu import Forwards, packed_linears, replaced
from factgap_core.engines.models.load_errors import explain_load_errors
from factgap_core.engines.models.loading import best_device, load_config, load_tokenizer
from factgap_core.engines.models.memory import explain_out_of_memory, results_in_batches_that_fit
from factgap_core.engines.private_apis import cpu_has_fast_bfloat16, without_unread_work
from factgap_core.model_names import remote_code_is_trusted, split_revision

_EMBEDDED_AT_ONCE = 32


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

        with explain_load_errors(self.name), explain_out_of_memory(f"while {self.name} was loading"):
            name, options = _name_and_options(self.name)
            return SentenceTransformer(name, device=str(best_device()), model_kwargs={"dtype": "float32"}, **options)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text."""

        def vectors(indexes: list[int]) -> np.ndarray:
            some = [texts[index] for index in indexes]
            return self._model.encode(
                some, batch_size=_EMBEDDED_AT_ONCE, normalize_embeddings=True, show_progress_bar=False
            )

        return np.array(results_in_batches_that_fit(vectors, len(texts), _EMBEDDED_AT_ONCE))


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
        with explain_out_of_memory(f"while {self.name} was loading"):
            return model.to(self.device).eval()

    @cached_property
    def _linears(self) -> Forwards:
        return packed_linears(self.model)

    @cached_property
    def _rough_linears(self) -> Forwards:
        """Only the products are in bfloat16. What is added up from layer to layer stays in float32."""
        products = packed_linears(self.model, torch.bfloat16)
        return {layer: lambda rows, product=product: product(rows).float() for layer, product in products.items()}

    def probabilities(self, inputs: list[Any], label: int, rough: bool = False) -> list[float]:
        """That of one label, for each of a batch of the tokenizer's outputs. `rough` halves the time of some CPUs."""
        linears = (
            self._rough_linears if rough and self.device.type == "cpu" and cpu_has_fast_bfloat16() else self._linears
        )

        def of_some(indexes: list[int]) -> list[float]:
            padded = self.tokenizer.pad([inputs[index] for index in indexes], return_tensors="pt").to(self.device)
            length = padded["input_ids"].shape[1]
            with torch.inference_mode(), replaced(linears), without_unread_work(self.model, length):
                return self.model(**padded).logits.softmax(-1)[:, label].tolist()

        return results_in_batches_that_fit(of_some, len(inputs))
