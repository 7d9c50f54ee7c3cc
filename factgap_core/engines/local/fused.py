"""The layers of Llama and its kin in four matrix products and a dozen other calls, where transformers makes seventy.

A CPU that writes a few replies spends as long on those calls as on reading the weights, and a GPU that trains waits for
them. The model's own forward pass is the reference: `PrefixCache.of` and training try each model against it.
"""

from collections.abc import Callable
from functools import cache, partial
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
    for layer in _kin_in(model):
        own = {part for name, part in layer.named_modules() if name.endswith("_proj")}
        if own <= linears:
            forwards[layer] = _Layer(layer, is_packed=True)
            linears -= own
    return forwards | {linear: Product(linear) for linear in linears}


def trainable_layers(model: nn.Module) -> Forwards:
    """The same with gradients, on any device. Each linear layer is still called, with any adapter that it has.

    Gradient checkpointing is a part of a layer's own forward pass, so such a layer keeps that.
    """
    return {layer: _Layer(layer, is_packed=False) for layer in _kin_in(model) if not layer.gradient_checkpointing}


def _kin_in(model: nn.Module) -> list[Any]:
    layers: list[Any] = [layer for layer in model.modules() if type(layer).__name__ in KIN]
    return [layer for layer in layers if attention_name(layer.self_attn.config) == "sdpa"]


class _Layer:
    def __init__(self, layer: Any, is_packed: bool) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention, self.functions = attention, AttentionInterface()
        self.norms = layer.input_layernorm, layer.post_attention_layernorm
        joined: Callable[..., Any] = Product if is_packed else _one_by_one
        self.qkv, self.out = joined(attention.q_proj, attention.k_proj, attention.v_proj), joined(attention.o_proj)
        self.mlp = (
            partial(_gated, joined(mlp.gate_proj, mlp.up_proj), mlp.act_fn, joined(mlp.down_proj)) if is_packed else mlp
        )
        self.heads = [part.out_features // attention.head_dim for part in (attention.q_proj, attention.k_proj)]
        self.head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self.options = {"scaling": attention.scaling, "sliding_window": getattr(attention, "sliding_window", None)}

    def __call__(
        self, hidden: Tensor, position_embeddings: tuple[Tensor, Tensor], attention_mask: Tensor | None, **options: Any
    ) -> Tensor:
        heads = self.qkv(_normed(hidden, self.norms[0])).unflatten(2, (-1, self.attention.head_dim))
        turned, value = heads.split([sum(self.heads), self.heads[1]], 2)
        if self.head_norms:
            turned = torch.cat(list(map(_normed, turned.split(self.heads, 2), self.head_norms)), 2)
        cos, sin = (part[:, :, None] for part in position_embeddings)
        signs = _signs(self.attention.head_dim, sin.device)
        turned = torch.addcmul(turned * cos, turned.roll(len(signs) // 2, -1), sin * signs)
        query, key = turned.transpose(1, 2).split(self.heads, 1)
        attend = self.functions[attention_name(self.attention.config)]
        options |= self.options | {"dropout": self.attention.attention_dropout * self.attention.training}
        mixed, _ = attend(self.attention, query, key, value.transpose(1, 2), attention_mask, **options)
        hidden = hidden + self.out(mixed.flatten(2))
        return hidden + self.mlp(_normed(hidden, self.norms[1]))


def _one_by_one(*layers: nn.Module) -> Callable[[Tensor], Tensor]:
    return layers[0] if len(layers) == 1 else lambda rows: torch.cat([layer(rows) for layer in layers], -1)


def _gated(gate_and_up: Product, activation: nn.Module, down: Product, rows: Tensor) -> Tensor:
    gate, up = gate_and_up(rows).chunk(2, -1)
    return down(activation(gate).mul_(up))


@cache
def _signs(width: int, device: torch.device) -> Tensor:
    return torch.tensor([-1, 1], dtype=torch.int8, device=device).repeat_interleave(width // 2)


def _normed(rows: Tensor, norm: Any) -> Tensor:
    """One kernel on a GPU, whose autocast would put conversions around it."""
    with torch.autocast(rows.device.type, enabled=False):
        return rms_norm(rows.to(norm.weight.dtype), rows.shape[-1:], norm.weight, norm.variance_epsilon)
