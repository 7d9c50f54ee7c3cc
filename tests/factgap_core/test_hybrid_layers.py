"""Recurrent layers, sliding windows and attention sinks over the prefix cache, against the model's own forward pass."""

import random

import peft
import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module

from factgap_core.engines.local import recurrence
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.models.loading import best_device
from tests.real_families import FAMILIES, family_model, family_tokenizer
from tests.tiny import SHAPE

EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
LINEAR = FAMILIES["qwen3_5"].text
NARROW = {"sliding_window": 7}
SETTINGS = {
    "qwen3_5_text": LINEAR,
    "qwen3_5_moe_text": LINEAR | EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_next": LINEAR | EXPERTS | {"shared_expert_intermediate_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"], "conv_bias": True},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1} | EXPERTS,
    "gpt_oss": FAMILIES["gpt_oss"].text | NARROW,
    "gemma3_text": FAMILIES["gemma3"].text | NARROW,
    "gemma4_text": FAMILIES["gemma4"].text | NARROW,
}


def model_of(architecture, **settings):
    """With sinks that matter, and heads that remember the whole text beside heads that forget at once."""
    if architecture not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {architecture}")
    shared = SHAPE | {"num_key_value_heads": 2, "initializer_range": 0.2, "vocab_size": 300, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, **shared | SETTINGS.get(architecture, {}) | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.copy_(torch.linspace(-5, 3, len(weight)))
        elif name.endswith(("sinks", "conv.bias")):
            weight.normal_(std=2)
    return model.to(best_device())


def random_trees(cache):
    """The text and the logits of each node. The prompts have no prefix, or one that goes on from an earlier one."""
    draw = random.Random(0)
    common = draw.choices(range(4, 300), k=11)
    prefixes = [common + draw.choices(range(4, 300), k=12) for _ in range(2)]
    prompts = [prefix + draw.choices(range(4, 300), k=k) for prefix in prefixes for k in (1, 2, 3, 5, 12)]
    prompts += [[1], [2, 9], [3, *common]]
    going = []
    for step in cache.passes(prompts, 4):
        nodes = going + [(prompts[index], 0) for index in step.begun]
        yield from zip((text for text, _ in nodes), step.logits, strict=True)
        counts = [draw.choice([0, 1, 1, 2]) if depth < 4 else 0 for _, depth in nodes]
        parents = [place for place, count in enumerate(counts) for _ in range(count)]
        going = [([*nodes[place][0], draw.randrange(4, 300)], nodes[place][1] + 1) for place in parents]
        step.extend(parents, [text[-1] for text, _ in going])


def ours_and_plain(cache, model):
    texts, ours = zip(*random_trees(cache), strict=True)
    width = max(map(len, texts))
    ids = torch.tensor([text + [1] * (width - len(text)) for text in texts], device=model.device)
    plain = model(ids, use_cache=False).logits[range(len(texts)), [len(text) - 1 for text in texts]]
    assert len(texts) > 40
    return torch.stack(ours), plain.float()


@pytest.mark.parametrize("architecture", SETTINGS)
def test_every_node_has_the_logits_of_its_text(architecture, monkeypatch):
    monkeypatch.setattr(recurrence, "_CHUNK", 5)
    model = model_of(architecture)
    cache = PrefixCache.of(model)
    assert cache.reach == 4096
    cache._room = cache._room._replace(rows=5, cohorts=2, overhead=4)
    torch.testing.assert_close(*ours_and_plain(cache, model), atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_published_hybrid_is_served_in_low_precision(autocast):
    model = family_model("qwen3_5", family_tokenizer("qwen3_5")).requires_grad_(False)
    with torch.autocast("cpu", enabled=autocast):
        ours, plain = ours_and_plain(PrefixCache.of(model if autocast else model.bfloat16()), model)
    assert (ours - plain).norm() < 0.03 * plain.norm()


def test_a_lora_adapter_in_a_recurrent_layer_counts():
    lora = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(model_of("qwen3_5_text"), lora).eval().requires_grad_(False)
    torch.testing.assert_close(*ours_and_plain(PrefixCache.of(model), model), atol=2e-4, rtol=2e-4)


def test_a_layer_keeps_the_hook_that_spreads_a_model_over_devices():
    model = model_of("qwen3_5_text")
    layer = add_hook_to_module(model.model.layers[0].linear_attn, AlignDevicesHook(model.device))
    hooked = layer.forward
    assert PrefixCache.of(model)
    assert layer.forward is hooked


def test_a_window_that_a_layer_keeps_to_itself_limits_the_reach():
    model = model_of("gpt_oss")
    model.model.layers[0].self_attn.sliding_window = None  # so it is only in the mask
    assert PrefixCache.of(model).reach == 7


def test_a_recurrent_layer_of_another_kind_is_not_served(monkeypatch):
    monkeypatch.delitem(recurrence._FORWARDS, "Qwen3_5GatedDeltaNet")
    assert PrefixCache.of(model_of("qwen3_5_text")) is None
