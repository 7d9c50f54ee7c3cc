"""The layers of Llama and its kin in four matrix products and a dozen other calls, where transformers makes seventy.

A CPU that writes a few replies spends as long on those calls as on reading the weights. The model's own forward pass
is the reference, and `PrefixCache.of` tries each model against it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm
from transformers import AttentionInterface

from factgap_core.engines.local.cpu import Forwards, Product, packable_linears
from factgap_core.engines.private_apis import attention_name

KIN = ("LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer")


def fast_forwards(model: nn.Module) -> Forwards:
    """Forward passes for `replaced`, without gradients or transformers' cache. They miss later updates."""
    linears = set(packable_linears(model))
    forwards: Forwards = {}
    layer: Any
    for layer in model.modules():
        if type(layer).__name__ in KIN and attention_name(layer.self_attn.config) == "sdpa":
            own = {part for name, part in layer.named_modules() if name.endswith("_proj")}
            if own <= linears:
                forwards[layer] = _Layer(layer)
                linears -= own
    return forwards | {linear: Product(linear) for linear in linears}


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention, self.activation, self.functions = attention, mlp.act_fn, AttentionInterface()
        self.norms = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv, self.out = Product(attention.q_proj, attention.k_proj, attention.v_proj), Product(attention.o_proj)
        self.gate_and_up, self.down = Product(mlp.gate_proj, mlp.up_proj), Product(mlp.down_proj)
        self.heads = [part.out_features // attention.head_dim for part in (attention.q_proj, attention.k_proj)]
        self.head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self.signs = torch.tensor([-1, 1], dtype=torch.int8).repeat_interleave(attention.head_dim // 2)
        self.options = {"scaling": attention.scaling, "sliding_window": getattr(attention, "sliding_window", None)}

    def __call__(
        self, hidden: Tensor, position_embeddings: tuple[Tensor, Tensor], attention_mask: Tensor | None, **options: Any
    ) -> Tensor:
        heads = self.qkv(_normed(hidden, self.norms[0])).unflatten(2, (-1, len(self.signs)))
        turned, value = heads.split([sum(self.heads), self.heads[1]], 2)
        if self.head_norms:
            turned = torch.cat(list(map(_normed, turned.split(self.heads, 2), self.head_norms)), 2)
        cos, sin = (part[:, :, None] for part in position_embeddings)
        turned = torch.addcmul(turned * cos, turned.roll(len(self.signs) // 2, -1), sin * self.signs)
        query, key = turned.transpose(1, 2).split(self.heads, 1)
        attend = self.functions[attention_name(self.attention.config)]
        mixed, _ = attend(self.attention, query, key, value.transpose(1, 2), attention_mask, **self.options | options)
        hidden = hidden + self.out(mixed.flatten(2))
        gate, up = self.gate_and_up(_normed(hidden, self.norms[1])).chunk(2, -1)
        return hidden + self.down(self.activation(gate).mul_(up))


def _normed(rows: Tensor, norm: Any) -> Tensor:
    return rms_norm(rows.to(norm.weight.dtype), rows.shape[-1:], norm.weight, norm.variance_epsilon)
