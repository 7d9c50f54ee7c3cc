"""The recurrent layers of hybrid models, such as Qwen3.5's and LFM2's, for the packed passes of `attention.py`.

They mix tokens in two ways. A *short convolution* sees the last few inputs. The *gated delta rule* (arXiv 2412.06464)
keeps a matrix for each head, which fades at each token and then gains that token's key times its *update*:

    state *= exp(gate);   update = strength * (value - key @ state);   state += outer(key, update)

A matrix for each node would take megabytes a layer. So only a prefix has one, and later tokens keep their keys and
updates in slots, as attention keeps keys and values. A token's *fading* is the sum of the gates up to it. Its state is
the sum of the prefix's and of what its ancestors added, each weighed by the exponential of the fading since.

Tensors are float32, and [head, token, dim], or [head, row, column, dim] in a cohort's grid. The layers are read by the
names of their weights, which their checkpoints fix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus
from transformers.activations import ACT2FN

from factgap_core.engines.local.attention import Cohort, Name, Prefix
from factgap_core.engines.local.cpu import Forwards

_CHUNK = 64  # tokens whose updates are solved for together
_FAINTEST = -40.0  # a fainter weight counts for nothing, and its products would be denormal numbers, which are slow


def recurrent_layers(model: nn.Module) -> list[nn.Module]:
    """Those of a kind that is known here."""
    return [module for module in model.modules() if type(module).__name__ in _FORWARDS]


class _Tokens(NamedTuple):
    """What the delta rule takes. The last two have one number for each head and token."""

    query: Tensor
    key: Tensor
    value: Tensor
    gate: Tensor
    strength: Tensor


@dataclass(frozen=True)
class RecurrentPass:
    segments: Sequence[Prefix | Cohort]
    token_bytes: dict[Name, int]
    """Is told how much each layer keeps of a token, under each name."""

    def forwards(self, layers: list[nn.Module]) -> Forwards:
        """Forward passes for `replaced`."""
        return {layer: partial(_FORWARDS[type(layer).__name__], self, layer) for layer in layers}

    def convolve(self, layer: int, convolution: nn.Conv1d, inputs: Tensor) -> Tensor:
        """`inputs` is [1, token, channel], as if there were one head."""
        taps, outputs = convolution.weight[:, 0].T.float().contiguous(), []
        self.token_bytes[layer, "inputs"] = inputs.shape[-1] * taps.itemsize
        for segment, own in zip(self.segments, self._split(inputs), strict=True):
            if isinstance(segment, Prefix):
                outputs.append(_convolve_prefix(segment, layer, taps, own))
            else:
                outputs.append(_convolve_cohort(segment, layer, taps, own))
        output = torch.cat(outputs, 1)
        return (output if convolution.bias is None else output + convolution.bias).to(inputs.dtype)

    def delta_rule(self, layer: int, tokens: _Tokens) -> Tensor:
        """What each query reads from its state. Several heads of values may share one of queries and keys."""
        query, key = (_unit(part.float()).repeat_interleave(len(tokens.value) // len(part), 0) for part in tokens[:2])
        parts = map(self._split, tokens._replace(query=query * query.shape[-1] ** -0.5, key=key))
        self.token_bytes[layer, "updates"] = len(key) * (key.shape[-1] + tokens.value.shape[-1]) * key.itemsize
        outputs = []
        with torch.autocast(key.device.type, enabled=False):
            for segment, *own in zip(self.segments, *parts, strict=True):
                if isinstance(segment, Prefix):
                    outputs.append(_delta_prefix(segment, layer, _Tokens(*own)))
                else:
                    outputs.append(_delta_cohort(segment, layer, _Tokens(*own)))
        return torch.cat(outputs, 1).to(tokens.value.dtype)

    def _split(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.float().split([len(segment.tokens) for segment in self.segments], 1)


def _convolve_prefix(prefix: Prefix, layer: int, taps: Tensor, inputs: Tensor) -> Tensor:
    (so_far,) = prefix.store((layer, "inputs"), inputs)
    return _slid(taps, _last(so_far, inputs.shape[1] + len(taps) - 1))


def _convolve_cohort(cohort: Cohort, layer: int, taps: Tensor, inputs: Tensor) -> Tensor:
    """Each node carries its last few inputs."""
    name, places, reach = (layer, "inputs"), cohort.places_on(inputs.device), len(taps) - 1
    if not cohort.is_new:
        window = torch.cat([cohort.of_nodes[name][:, places.parents], inputs[:, :, None]], 2)
        cohort.of_nodes[name] = window[:, :, 1:]
        return _slid(taps, window)[:, :, 0]
    (shared,) = cohort.prefix.stored.get(name) or (inputs[:, :0],)
    grid = cohort.to_grid(inputs)
    grid = torch.cat([_last(shared, reach)[:, None].expand(-1, len(cohort), -1, -1), grid], 2)
    rows, ends = places.rows[places.wanted], places.slots[places.wanted] + 1
    cohort.of_nodes[name] = grid[:, rows[:, None], ends[:, None] + torch.arange(reach, device=ends.device)]
    return cohort.from_grid(_slid(taps, grid))


def _last(inputs: Tensor, count: int) -> Tensor:
    """The last so many. Before a text's beginning they are zeros."""
    return pad(inputs[:, -count:], (0, 0, max(count - inputs.shape[1], 0), 0))


def _slid(taps: Tensor, inputs: Tensor) -> Tensor:
    """The convolution at each token that has enough inputs before it."""
    length = inputs.shape[-2] - len(taps) + 1
    output = inputs[..., :length, :] * taps[0]
    for start in range(1, len(taps)):
        output.addcmul_(inputs[..., start : start + length, :], taps[start])
    return output


def _delta_prefix(prefix: Prefix, layer: int, tokens: _Tokens) -> Tensor:
    keys, updates, gates = prefix.store((layer, "updates"), tokens.key, torch.zeros_like(tokens.value), tokens.gate)
    # Counted back from the prefix's end, so that float32 is exact for the tokens that matter to what follows.
    fadings = gates - gates.flip(1).cumsum(1).flip(1)
    output = _in_order(tokens, keys, updates, fadings)
    prefix.stored[layer, "state"] = ((keys * _weight(-fadings)).mT @ updates,)
    return output


def _delta_cohort(cohort: Cohort, layer: int, tokens: _Tokens) -> Tensor:
    """Here fadings are counted from the prefix's end, and each node carries its own."""
    places = cohort.places_on(tokens.key.device)
    if cohort.is_new:
        fading = cohort.from_grid(cohort.to_grid(tokens.gate).cumsum(2))
    else:
        fading = cohort.of_nodes[layer, "fading"][:, places.parents] + tokens.gate
    cohort.of_nodes[layer, "fading"] = fading[:, places.wanted]

    from_prefix = torch.zeros_like(tokens.value)
    keys, updates, fadings = cohort.store((layer, "updates"), tokens.key, from_prefix, fading)
    if cohort.prefix.ids:
        (state,), left = cohort.prefix.stored[layer, "state"], _weight(fading)
        from_prefix = left * (tokens.query @ state)
        tokens = tokens._replace(value=tokens.value - left * (tokens.key @ state))
    grid = _Tokens(*map(cohort.to_grid, tokens))
    if cohort.is_new:
        return from_prefix + cohort.from_grid(_in_order(grid, keys, updates, fadings))
    # No new token is another's ancestor. Each one's own update is still zero, so its key reads the state before it.
    weights = _weight(cohort.to_grid(fading) - fadings.mT).masked_fill_(places.hidden[:, :, 0], 0)
    new = grid.strength * (grid.value - (grid.key @ keys.mT * weights) @ updates)
    updates[:, places.rows, places.slots] = cohort.from_grid(new)
    return from_prefix + cohort.from_grid((grid.query @ keys.mT * weights) @ updates)


def _in_order(tokens: _Tokens, keys: Tensor, updates: Tensor, fadings: Tensor) -> Tensor:
    """The readings of tokens that follow one another in the last slots. Their `updates` are filled in.

    Each update depends linearly on those before it, so a chunk of them is one triangular system.
    """
    count, outputs = tokens.key.shape[-2], []
    for offset in range(0, count, _CHUNK):
        chunk = _Tokens(*(part[..., offset : offset + _CHUNK, :] for part in tokens))
        start = keys.shape[-2] - count + offset
        end = start + chunk.key.shape[-2]
        weights = _weight(fadings[..., start:end, :] - fadings[..., :end, :].mT).tril_(start)
        overlaps = chunk.strength * (chunk.key @ keys[..., :end, :].mT) * weights
        wanted = chunk.strength * chunk.value
        if start:
            wanted -= overlaps[..., :start] @ updates[..., :start, :]
        own = overlaps[..., start:]
        updates[..., start:end, :] = torch.linalg.solve_triangular(own, wanted, upper=False, unitriangular=True)
        outputs.append((chunk.query @ keys[..., :end, :].mT * weights) @ updates[..., :end, :])
    return torch.cat(outputs, -2)


def _weight(fading: Tensor) -> Tensor:
    """A fading above zero belongs to padding, or to a token that is not an ancestor, and must only stay finite."""
    return fading.clamp(_FAINTEST, 0).exp_().masked_fill_(fading < _FAINTEST, 0)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _qwen3_5(step: RecurrentPass, layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    projections = layer.in_proj_qkv, layer.in_proj_z, layer.in_proj_b, layer.in_proj_a
    return _gated_delta_net(step, layer, *(projection(hidden_states) for projection in projections))


def _qwen3_next(step: RecurrentPass, layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    projected = layer.in_proj_qkvz(hidden_states), layer.in_proj_ba(hidden_states)
    query, key, value, z, b, a = layer.fix_query_key_value_ordering(*projected)
    return _gated_delta_net(step, layer, torch.cat([part.flatten(2) for part in (query, key, value)], -1), z, b, a)


def _gated_delta_net(step: RecurrentPass, layer: Any, qkv: Tensor, z: Tensor, b: Tensor, a: Tensor) -> Tensor:
    """The arguments are [1, token, ...], and have the names of transformers' own code."""
    mixed = ACT2FN[layer.activation](step.convolve(layer.layer_idx, layer.conv1d, qkv))[0]
    query, key, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
    gate = -layer.A_log.float().exp() * softplus(a[0].float() + layer.dt_bias)
    sizes = layer.head_k_dim, layer.head_k_dim, layer.head_v_dim, 1, 1
    parts = zip((query, key, value, gate, b[0].sigmoid()), sizes, strict=True)
    tokens = _Tokens(*(part.unflatten(1, (-1, size)).transpose(0, 1) for part, size in parts))
    read = step.delta_rule(layer.layer_idx, tokens).transpose(0, 1)
    normed = layer.norm(read.reshape(-1, layer.head_v_dim), z.reshape(-1, layer.head_v_dim))
    return layer.out_proj(normed.view(1, len(read), -1))


def _lfm2(step: RecurrentPass, layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    before, after, inputs = layer.in_proj(hidden_states).chunk(3, -1)
    return layer.out_proj(after * step.convolve(layer.layer_idx, layer.conv, before * inputs))


_FORWARDS = {
    "Qwen3_5GatedDeltaNet": _qwen3_5,
    "Qwen3_5MoeGatedDeltaNet": _qwen3_5,
    "Qwen3NextGatedDeltaNet": _qwen3_next,
    "Lfm2ShortConv": _lfm2,
    "Lfm2MoeShortConv": _lfm2,
}
"""By the name of the layer's class."""
