"""Rough memory and disk for a run, from a model's shape alone, and how that compares with the devices at hand.

It needs no weights, and torch is imported only to ask for the devices.
"""

import os
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

from factgap.training.settings import Resources, Training
from factgap_core.engines.allocator import RUNTIME_BYTES, USABLE_SHARE
from factgap_core.errors import FactgapError
from factgap_core.model_names import split_revision

PACKED_TOKENS = 4096
"""About the most tokens in one forward pass on a GPU."""
_DATA_PARALLEL_SHARE = 0.85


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

    def weight_bytes(self, precision: str) -> int:
        """Of the loaded model, which is all that asking it is taken to need."""
        return self.parameters * _width(precision)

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
    from factgap_core.engines.models.model_source import ModelSource, read_model_json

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
    width = _width(precision)
    trained = shape.trained_parameters(training)
    frozen = shape.weight_bytes(precision) if training.lora else 0
    weights = 16 * trained + frozen  # in float32: a weight, its gradient and AdamW's two moments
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


def _width(precision: str) -> int:
    return 4 if precision == "float32" else 2


class Disk(NamedTuple):
    kept: int
    """The two checkpoints."""
    peak: int
    """During the run, when a saved state and the best epoch's snapshot are being replaced by newer ones."""


def disk_bytes(shape: Shape, training: Training, precision: str) -> Disk:
    checkpoint = shape.parameters * (4 if precision == "float32" else shape.stored_bytes)
    state = 12 * shape.trained_parameters(training)
    return Disk(kept=2 * checkpoint, peak=2 * checkpoint + 2 * state)


@dataclass(frozen=True)
class Devices:
    gpus: int
    """On each node. With none, the CPU is the device."""
    memory: int
    """Bytes of the smallest GPU, or of main memory and swap."""
    bfloat16: bool = True
    nodes: int = 1

    @classmethod
    def here(cls) -> "Devices":
        import torch

        from factgap_core.engines.private_apis import cpu_has_fast_bfloat16

        nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
        if not torch.cuda.is_available():
            memory = psutil.virtual_memory().total + psutil.swap_memory().total
            return cls(0, memory, cpu_has_fast_bfloat16(), nodes)
        gpus = torch.cuda.device_count()
        memory = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
        return cls(gpus, int(memory), torch.cuda.is_bf16_supported(including_emulation=False), nodes)

    @property
    def count(self) -> int:
        return self.nodes * max(self.gpus, 1)

    @property
    def usable(self) -> float:
        return self.memory * (USABLE_SHARE if self.gpus else 1)

    def precision(self, setting: str) -> str:
        """What `resolve_dtype` would choose on these devices, which need not be this machine's."""
        if setting not in ("auto", "fastest"):
            return setting
        return "bfloat16" if self.bfloat16 and (self.gpus or setting == "fastest") else "float32"

    def inference_bytes(self, shape: Shape, precision: str) -> int:
        """The least on each device, for the probe and the scoring, which can spread a model over one node's GPUs."""
        weights = shape.weight_bytes(self.precision(precision))
        return weights // self.gpus + RUNTIME_BYTES if self.gpus else weights

    def training_bytes(
        self, shape: Shape, training: Training, resources: Resources, precision: str, example_tokens: int
    ) -> int:
        """The peak on each device, with the run laid out as `launch.py` would start it."""

        def peak(processes: int, sharded: bool) -> int:
            how = {"sharded": sharded, "precision": self.precision(precision), "example_tokens": example_tokens}
            return memory_bytes(shape, training, resources, processes, **how)  # type: ignore[arg-type]

        named = resources.accelerate_config
        if not self.gpus:
            return peak(self.count, sharded=False) - RUNTIME_BYTES
        if named is None:
            whole = peak(self.count, sharded=False)
            return whole if self.count == 1 or suits_data_parallel(whole, self.memory) else peak(self.count, True)
        if named in ("data_parallel", "fsdp"):
            return peak(self.count, sharded=named == "fsdp" and self.count > 1)
        config = read_accelerate_config(named)
        processes = self.count if self.nodes > 1 else max(int(config.get("num_processes") or self.count), 1)
        if (config.get("fsdp_config") or {}).get("fsdp_offload_params"):  # the weights then lie in main memory
            return RUNTIME_BYTES
        return peak(processes, sharded=config.get("distributed_type") == "FSDP")


def suits_data_parallel(needed: int, memory: int) -> bool:
    """Whether each GPU can hold the whole model with room to spare. Otherwise it is sharded."""
    return needed < _DATA_PARALLEL_SHARE * memory


def read_accelerate_config(file: str) -> dict:
    try:
        config = yaml.safe_load(Path(file).read_bytes())
    except (OSError, yaml.YAMLError):
        config = None
    if not isinstance(config, dict):
        raise FactgapError(
            f"The accelerate config {file} is not a file of settings.",
            "Name one written by `accelerate config`, or one of ours: data_parallel, fsdp.",
        )
    return config
