"""Tiny random models with the layers, the towers, the chat template and the stop tokens of a real family."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from tests.tiny import SHAPE, tiny_tokenizer

TEMPLATES = {
    file.stem: file.read_text(encoding="utf-8")
    for file in sorted(Path(find_spec("trl").origin).with_name("chat_templates").glob("*.jinja"))
}
"""The real chat templates that TRL ships, by their files' names."""
TAG = re.compile(r"</?[|｜]?[\w▁]+[|｜]?>|\[/?[A-Z_]+\]")

_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_SLIDING = ["sliding_attention", "full_attention"]


class Family(NamedTuple):
    template: str
    stops: tuple[str, ...]
    text: dict[str, Any]
    towers: dict[str, Any] | None = None


FAMILIES = {
    "gemma3": Family(
        "gemma3",
        ("<end_of_turn>",),
        {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 512, "layer_types": _SLIDING},
        {"vision_config": _TOWER | {"image_size": 8, "patch_size": 4}, "mm_tokens_per_image": 4},
    ),
    "gemma4": Family(
        "gemma4_v10",
        ("<turn|>",),
        {"head_dim": 8, "global_head_dim": 16, "num_hidden_layers": 4, "layer_types": _SLIDING * 2}
        | {"num_kv_shared_layers": 2, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 1024},
        {"vision_config": _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}},
    ),
    "qwen3_5": Family(
        "qwen3_5_think",
        ("<|im_end|>",),
        {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
        | {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
        {
            "vision_config": {
                "depth": 1,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_heads": 2,
                "out_hidden_size": 32,
            }
        },
    ),
    "gpt_oss": Family(
        "gptoss", ("<|return|>", "<|call|>"), {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2}
    ),
    "mistral": Family("mistral", (), {"sliding_window": None}),
}


def family_tokenizer(name):
    family = FAMILIES[name]
    tokenizer = tiny_tokenizer(byte_fallback=name in ("mistral", "gemma3", "gemma4"))
    tokenizer.chat_template = TEMPLATES[family.template]
    tokenizer.add_tokens(sorted(set(TAG.findall(tokenizer.chat_template))), special_tokens=True)
    # A token for each line of gpt-oss's system prompt, which would otherwise take hundreds.
    asked = tokenizer.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False)
    tokenizer.add_tokens([line for line in TAG.sub("\n", asked).splitlines() if len(line) > 15 and "date" not in line])
    return tokenizer


def family_model(name, tokenizer):
    """As it is published: with its towers, if it has any."""
    family = FAMILIES[name]
    stops = [tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(list(family.stops))]
    text = SHAPE | {"num_key_value_heads": 2, "initializer_range": 0.05, "max_position_embeddings": 2048}
    text |= {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2} | family.text
    torch.manual_seed(0)
    if family.towers:
        config = transformers.AutoConfig.for_model(name, text_config=text, **family.towers)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(name, **text))
    model.generation_config.eos_token_id = stops
    return model.eval()


def save_family(name, folder, model=None):
    tokenizer = family_tokenizer(name)
    (model or family_model(name, tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if FAMILIES[name].towers:
        Path(folder, "preprocessor_config.json").write_text(json.dumps({"image_seq_length": 4}))
    return str(folder)
