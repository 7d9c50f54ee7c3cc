"""LoRA adapters in a model that is trained: putting them on, running them, and merging them in."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from factgap.training.settings import Lora
from factgap.training.whitening import narrowing_layers
from factgap_core.engines.local.cpu import Forwards
from factgap_core.engines.models.adapters import merge_adapters
from factgap_core.engines.models.loading import load_config, model_of_config


def unused_by_text(model: PreTrainedModel) -> list[Tensor]:
    """The weights outside the language model, in a model such as Gemma 3 that is loaded with its other senses."""
    if model.config.get_text_config() is model.config:
        return []
    used = {id(weight) for part in (model.get_decoder(), model.get_output_embeddings()) for weight in part.parameters()}
    return [weight for weight in model.parameters() if id(weight) not in used]


def check_has_narrowing_layers(name: str) -> None:
    """For whitened adapters. No weight is loaded."""
    config = load_config(name)
    vars(config).pop("quantization_config", None)
    with torch.device("meta"):
        narrowing_layers(model_of_config(config, torch.float32))


def add_adapters(model: PreTrainedModel, lora: Lora) -> Any:
    """Freeze the model and put float32 adapters inside it, so it is still an ordinary one. Returns peft's wrapper."""
    from peft import LoraConfig, get_peft_model  # slow to import, and most runs do without it

    unused = set(map(id, unused_by_text(model)))
    towers = [name for name, layer in model.named_modules() if id(getattr(layer, "weight", None)) in unused]
    targets = narrowing_layers(model) if lora.whitened else "all-linear"
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets, exclude_modules=towers or None)
    return get_peft_model(model, config)


def merged(model: PreTrainedModel, lora: Lora, adapters: dict[str, Tensor]) -> PreTrainedModel:
    """The base model with trained adapters added into its weights."""
    wrapper = add_adapters(model, lora)
    model.load_state_dict(model.state_dict() | adapters)
    return merge_adapters(wrapper)


def quick_adapters(model: PreTrainedModel) -> Forwards:
    """Forward passes for `replaced`. peft's own, which is the reference, converts each input to float32 and back."""
    from peft.tuners.lora import Linear

    return {layer: partial(_adapted, layer) for layer in model.modules() if type(layer) is Linear}


def _adapted(layer: Any, rows: Tensor) -> Tensor:
    """The adapter's product is scaled and added in one call."""
    output, narrow = layer.base_layer(rows), layer.lora_A["default"](rows)
    second, scale = layer.lora_B["default"].weight, layer.scaling["default"]
    return torch.addmm(output.flatten(0, -2), narrow.flatten(0, -2), second.T, alpha=scale).view_as(output)
