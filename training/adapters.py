"""LoRA through peft. The adapters live inside the model, which every other part can then treat as an ordinary one."""

from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from factgap.training.settings import Lora


def add_adapters(model: PreTrainedModel, lora: Lora) -> Any:
    """Freeze the model and put float32 adapters into it. Returns peft's wrapper."""
    from peft import LoraConfig, get_peft_model  # slow to import, and most runs do without it

    return get_peft_model(model, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"))


def merged(model: PreTrainedModel, lora: Lora, adapters: dict[str, Tensor]) -> PreTrainedModel:
    """The base model with trained adapters added into its weights."""
    wrapper = add_adapters(model, lora)
    model.load_state_dict(model.state_dict() | adapters)
    return wrapper.merge_and_unload()
