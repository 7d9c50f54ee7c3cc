"""Rough memory and disk for a run, from a model's shape alone. It needs neither torch nor the model's weights."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from factgap.training.settings import Resources, Training
from factgap_core.errors import FactgapError
from factgap_core.model_names import split_revision

PACKED_TOKENS = 4096
"""About the most tokens in one forward pass on a GPU."""
RUNTIME_BYTES = 2 << 30
"""CUDA's context, communication buffers and fragmentation."""


@dataclass(frozen=True)
class Shape:
    """A transformer like Llama: grouped-query attention and a gated feed-forward block."""

    layers: int
    hidden: int
    intermediate: int
    vocabulary: int
    query_width: int
    """Query heads times their dimension."""
    key_width: int
    tied: bool = False
    """Whether the output layer shares the embedding."""
    experts: int = 1
    stored_bytes: int = 2
    """For each weight of the published model."""

    @property
    def layer_parameters(self) -> int:
        attention = 2 * self.hidden * (self.query_width + self.key_width)
        return attention + 3 * self.experts * self.hidden * self.intermediate + 2 * self.hidden

    @property
    def parameters(self) -> int:
        embeddings = self.vocabulary * self.hidden * (1 if self.tied else 2)
        return self.layers * self.layer_parameters + embeddings + self.hidden

    def trained_parameters(self, training: Training) -> int:
        if training.lora is None:
            return self.parameters
        widths = 7 * self.hidden + 2 * self.query_width + 2 * self.key_width + 3 * self.intermediate
        return self.layers * training.lora.rank * widths


_LLAMA_8B = Shape(layers=32, hidden=4096, intermediate=14336, vocabulary=128256, query_width=4096, key_width=1024)
_LLAMA_70B = Shape(layers=80, hidden=8192, intermediate=28672, vocabulary=128256, query_width=8192, key_width=1024)
_MISTRAL_7B = Shape(layers=32, hidden=4096, intermediate=14336, vocabulary=32768, query_width=4096, key_width=1024)
_PAPER_MODELS = {
    "meta-llama/llama-3.1-8b": _LLAMA_8B,
    "meta-llama/llama-3.1-8b-instruct": _LLAMA_8B,
    "meta-llama/llama-3.3-70b-instruct": _LLAMA_70B,
    "mistralai/mistral-7b-v0.3": _MISTRAL_7B,
    "mistralai/mistral-7b-instruct-v0.3": _MISTRAL_7B,
}


def shape_of(model: str) -> Shape | None:
    """From a table for the paper's models, which are gated, and from `config.json` for others. None if unknown."""
    from factgap_core.engines.model_source import ModelSource, read_model_json

    try:
        if not Path(model).is_dir() and split_revision(model)[0].lower() in _PAPER_MODELS:
            return _PAPER_MODELS[split_revision(model)[0].lower()]
        return shape_of_config(read_model_json(ModelSource.of(model).whole_model, "config.json"))
    except (OSError, FactgapError):
        return None


def shape_of_config(config: dict[str, Any]) -> Shape | None:
    text = config.get("text_config") or config
    try:
        heads = text["num_attention_heads"]
        head = text.get("head_dim") or text["hidden_size"] // heads
        return Shape(
            layers=int(text["num_hidden_layers"]),
            hidden=int(text["hidden_size"]),
            intermediate=int(text.get("moe_intermediate_size") or text["intermediate_size"]),
            vocabulary=int(text["vocab_size"]),
            query_width=int(heads * head),
            key_width=int((text.get("num_key_value_heads") or heads) * head),
            tied=bool(config.get("tie_word_embeddings", True)),
            experts=int(text.get("num_local_experts") or text.get("num_experts") or 1),
            stored_bytes=2 if (config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16") else 4,
        )
    except (KeyError, TypeError):
        return None


def memory_bytes(
    shape: Shape,
    training: Training,
    resources: Resources,
    devices: int = 1,
    *,
    sharded: bool = False,
    precision: str = "bfloat16",
    example_tokens: int = 32,
) -> int:
    """The peak on each device. `sharded` is FSDP; otherwise each device holds the whole model."""
    width = 4 if precision == "float32" else 2
    trained = shape.trained_parameters(training)
    frozen = shape.parameters if training.lora else 0
    weights = 16 * trained + width * frozen  # in float32: a weight, its gradient and AdamW's two moments
    if sharded:  # two layers and the output layer are whole at a time, with their gradients unless they are frozen
        whole = 2 * shape.layer_parameters + shape.vocabulary * shape.hidden
        weights = weights // devices + whole * (2 * width if training.lora else 3 * width + 4)
    else:  # autocast's copies of the weights, and data parallel's buckets of gradients
        weights += trained * ((2 if width == 2 else 0) + (4 if devices > 1 else 0))

    examples = min(ceil(training.batch_size / devices), resources.micro_batch_size or training.batch_size)
    tokens = max(min(examples * example_tokens, PACKED_TOKENS), example_tokens)
    layer = width * (10 * shape.hidden + 4 * shape.intermediate)
    layers = layer + shape.layers * 4 * shape.hidden if resources.gradient_checkpointing else shape.layers * layer
    logits = 12 * shape.vocabulary // 4  # three float32 copies, for the quarter of the tokens that are answers
    return weights + tokens * (layers + logits) + RUNTIME_BYTES


class Disk(NamedTuple):
    kept: int
    """The two checkpoints."""
    peak: int
    """During the run, when a saved state and the best epoch's snapshot are being replaced by newer ones."""


def disk_bytes(shape: Shape, training: Training) -> Disk:
    checkpoint = shape.parameters * shape.stored_bytes
    state = 12 * shape.trained_parameters(training)
    return Disk(kept=2 * checkpoint, peak=2 * checkpoint + 2 * state)
