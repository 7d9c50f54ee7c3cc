"""Which weights are trained: none of a vision or audio tower, and with LoRA only the adapters.

peft puts the adapters inside the model, which every other part can then treat as an ordinary one.
"""

from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from factgap.training.settings import Lora


def unused_by_text(model: PreTrainedModel) -> list[Tensor]:
    """The weights outside the language model, in a model such as Gemma 3 that is loaded with its other senses."""
    if model.config.get_text_config() is model.config:
        return []
    used = {id(weight) for part in (model.get_decoder(), model.get_output_embeddings()) for weight in part.parameters()}
    return [weight for weight in model.parameters() if id(weight) not in used]


def add_adapters(model: PreTrainedModel, lora: Lora) -> Any:
    """Freeze the model and put float32 adapters into it. Returns peft's wrapper."""
    from peft import LoraConfig, get_peft_model  # slow to import, and most runs do without it

    unused = set(map(id, unused_by_text(model)))
    towers = [name for name, layer in model.named_modules() if id(getattr(layer, "weight", None)) in unused]
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear", exclude_modules=towers or None)
    return get_peft_model(model, config)


def merged(model: PreTrainedModel, lora: Lora, adapters: dict[str, Tensor]) -> PreTrainedModel:
    """The base model with trained adapters added into its weights."""
    wrapper = add_adapters(model, lora)
    model.load_state_dict(model.state_dict() | adapters)
    return wrapper.merge_and_unload()
