"""A whole model's weights, every one of them in its layer.

transformers only warns of a weight that it cannot place, and fills the layer with random numbers.
"""

import re
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from factgap_core.engines.private_apis import forget_loaded_layout
from factgap_core.errors import FactgapError
from factgap_core.model_names import WRAPPERS

GATHER_THE_SHARDS = (
    "A trainer that shards a model must gather it to save it. Run DeepSpeed's zero_to_fp32.py or "
    "`accelerate merge-weights` on the trainer's checkpoint, or copy the folder again."
)


def language_model_class(config: Any, with_towers: bool = False) -> Any:
    """A model that also sees is loaded without its vision tower, unless that is wanted or transformers cannot."""
    writes = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if sees and (with_towers or not writes):
        return AutoModelForImageTextToText
    if not writes:
        raise FactgapError(
            f"{config.name_or_path} is a {config.model_type} model, which transformers cannot run as a causal one.",
            "Name a decoder-only model. Or serve this one, and give its address as --server.",
        )
    return AutoModelForCausalLM


def whole_model(kind: Any, name: str, **options: Any) -> PreTrainedModel:
    """`kind.from_pretrained`, without the names that wrappers add to keys, and only if every weight is placed."""
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}  # which are refused below
    model, report = kind.from_pretrained(name, **options)
    if any(re.search(WRAPPERS, key) for key in report["unexpected_keys"]):
        del model
        model, report = kind.from_pretrained(name, **options, key_mapping={WRAPPERS: ""})
        forget_loaded_layout(model)

    if mismatched := sorted(report["mismatched_keys"]):
        key, saved, wanted = mismatched[0]
        resized = "If tokens were added, set `vocab_size` in its config.json to the saved number of rows."
        is_resized = len(saved) == 2 and saved[0] > 0 and saved[1:] == wanted[1:]
        raise FactgapError(
            f"{name} has {key} in the shape {list(saved)}, where its config.json makes it {list(wanted)}.",
            resized if is_resized else GATHER_THE_SHARDS,
        )
    unplaced = sorted(report["unexpected_keys"])
    if any("lora_" in key for key in unplaced):
        raise FactgapError(
            f"{name} was saved with LoRA's layers still in it, and without their settings.",
            "Save it with peft's `save_pretrained`, or call `merge_and_unload` first.",
        )
    if missing := sorted(report["missing_keys"]):
        instead = f" It has others that fit no layer, such as {unplaced[0]}." if unplaced else ""
        raise FactgapError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}.{instead}",
            "Save the model itself, outside any wrapper, with `save_pretrained`." if unplaced else GATHER_THE_SHARDS,
        )
    if ignored := [key for key in unplaced if _is_of_the_language_model(key, model)]:
        raise FactgapError(
            f"{name} has {len(ignored)} weights for which its config.json makes no place, such as {ignored[0]}.",
            "Put the config.json of the model that was trained beside them.",
        )
    return model.eval()


def _is_of_the_language_model(key: str, model: PreTrainedModel) -> bool:
    """Such as a bias or a scale of one of its layers. A value head, or a tower that is left out, changes no logit."""
    try:
        layer = model.get_submodule(key.rpartition(".")[0])
    except AttributeError:
        return False
    return hasattr(layer, "weight")


def trial_tokens(model: PreTrainedModel, *offsets: int) -> list[int]:
    """Ordinary tokens, to try a model on. The first ids are special ones, whose logits low precision garbles."""
    size = model.config.get_text_config().vocab_size
    return [(min(size // 2, 2000) + offset) % size for offset in offsets]
