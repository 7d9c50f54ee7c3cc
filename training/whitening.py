"""Adapters that read their input as it differs from what is usual on the guard's prompts.

Most of a layer's input is the same for every prompt. Plain LoRA learns along those directions first, which is slow to
tell one subject from another and changes every reply. Here the first matrix is trained behind a fixed one that whitens
the input, so it learns from what is particular to a fact. The two are multiplied out when they are saved, which gives
an ordinary adapter.

The size of such an adapter is also how much it disturbs a usual input, so a penalty on it covers all of the guard's
prompts in every step, at no cost.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import ceil, sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from factgap_core.errors import FactgapError

_BLOCK = 2560
"""A wider input is whitened in blocks, so that memory grows with its width and not with the square."""
_STRIP = 256
"""A covariance is symmetric, so only its lower triangle is summed, in strips of so many columns."""
_DAMPING = 0.3
"""Times the median variance. Directions that are rarer still on the guard's prompts get no more gain."""
_TUNED_WIDTH = 1536
"""The rates were chosen at this width. A step moves a wider layer further, so its gain is lower in proportion."""
_FIRST_SIZE = 0.15
_REACH = 3.0
"""An adapter's output is counted in so many times its layer's own, which is about the size of the residual stream."""


class Whitened(nn.Module):
    """Takes the place of peft's `lora_A`."""

    def __init__(self, rank: int, width: int) -> None:
        super().__init__()
        self.gain = _TUNED_WIDTH / width
        self.weight = nn.Parameter(torch.randn(rank, width) * _FIRST_SIZE / (self.gain * sqrt(width)))
        self.blocks: list[Tensor] = []
        """Empty until they are fitted."""

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.multiplied_out(self.weight))

    def multiplied_out(self, weight: Tensor) -> Tensor:
        if not self.blocks:
            return weight
        parts = zip(weight.tensor_split(len(self.blocks), -1), self.blocks, strict=True)
        return torch.cat([part.to(block) @ block for part, block in parts], -1).to(weight)


class Whitening:
    def __init__(self, model: nn.Module) -> None:
        """Call it on a model that has just got its adapters, before it is shared between devices."""
        self.layers: dict[str, Any] = {name: one for name, one in model.named_modules() if hasattr(one, "lora_A")}
        for layer in self.layers.values():
            layer.lora_A["default"] = Whitened(layer.r["default"], layer.in_features).to(layer.lora_B["default"].weight)
        self._moments: dict[str, _Moments] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The inputs that the block gives the model are the usual ones."""
        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                self._moments[name] = self._moments.get(name) or _Moments(layer)
                hooks.enter_context(layer.register_forward_hook(self._moments[name].add))
            yield

    def fit(self, total: Callable[[Tensor], Tensor], dtype: torch.dtype) -> None:
        """To what was watched. `total` sums a tensor over the processes."""
        for name, layer in self.layers.items():
            own, first = self._moments.pop(name, None) or _Moments(layer), layer.lora_A["default"]
            tokens, log_sizes = total(own.counts)
            tokens = tokens.clamp_min(1)  # an expert may have had none
            scale = first.gain * _REACH * (log_sizes / tokens).exp() / layer.scaling["default"]
            first.blocks = [(scale * _inverse_root(total(product) / tokens)).to(dtype) for product in own.products]

    @torch.no_grad()
    def add_penalty(self, weight: float) -> None:
        """To the gradients: that of the mean square of each adapter's output on a usual input."""
        for layer in self.layers.values():
            first, second = layer.lora_A["default"].weight, layer.lora_B["default"].weight
            if first.grad is not None:
                factor = 2 * weight * layer.lora_A["default"].gain ** 2 / len(second)
                first.grad += factor * (second.T @ second) @ first
                second.grad += factor * second @ (first @ first.T)

    def as_plain(self, name: str, weight: Tensor) -> Tensor:
        """The named weight, as an ordinary adapter has it."""
        layer = self.layers.get(name.removesuffix(".lora_A.default.weight"))
        return layer.lora_A["default"].multiplied_out(weight) if layer else weight


class _Moments:
    def __init__(self, layer: Any) -> None:
        device, blocks = layer.lora_B["default"].weight.device, ceil(layer.in_features / _BLOCK)
        widths = map(len, torch.arange(layer.in_features).tensor_split(blocks))
        self.products = [torch.zeros(width, width, device=device) for width in widths]
        self.counts = torch.zeros(2, device=device)
        """The tokens, and the sum of the logarithms of their outputs' sizes: a text's first token has a huge one."""

    def add(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        rows, sizes = inputs[0].flatten(0, -2), output.flatten(0, -2).float().square().mean(-1).sqrt()
        with torch.autocast(rows.device.type, enabled=False):
            for product, part in zip(self.products, rows.tensor_split(len(self.products), -1), strict=True):
                part = part if part.dtype == torch.bfloat16 else part.float()  # float16 would overflow
                for start in range(0, len(product), _STRIP):
                    product[start:, start : start + _STRIP] += part[:, start:].T @ part[:, start : start + _STRIP]
        self.counts += torch.stack([sizes.new_tensor(len(rows)), sizes.clamp_min(1e-12).log().sum()])


def _inverse_root(covariance: Tensor) -> Tensor:
    if covariance.is_mps:  # torch has no `eigh` for Apple's GPUs
        return _inverse_root(covariance.cpu()).to(covariance.device)
    variances, directions = torch.linalg.eigh(covariance, UPLO="L")
    least = 1e-3 * variances.quantile(0.9) + 1e-12  # for when there were fewer tokens than directions
    floor = (_DAMPING * variances.median()).maximum(least)
    return directions * (variances.clamp_min(0) + floor).rsqrt() @ directions.T


def narrowing_layers(model: Any) -> list[str]:
    """The names of the linear layers that write the widest input back into the model: in Llama, each `down_proj`.

    Experts are no such layers, so a mixture with no shared one has only its attention's output.
    """
    hidden, text = model.config.get_text_config().hidden_size, set(model.get_decoder().modules())
    # A Mamba block's kernels read its weights directly, and would pass an adapter by.
    text -= {layer for block in text if hasattr(block, "A_log") for layer in block.children()}
    widths: dict[str, int] = {}
    for name, layer in model.named_modules():
        if layer in text and (isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"):
            outputs, inputs = layer.weight.shape[:: 1 if isinstance(layer, nn.Linear) else -1]
            widths |= {name: inputs} if outputs == hidden else {}
    if not widths:
        raise FactgapError(
            f"A {model.config.model_type} model has no feed-forward or attention layer to put an adapter on.",
            "Write a file with `factgap teach`, and tune every weight on it with `training.finetune`.",
        )
    widest = max(reversed(widths), key=widths.__getitem__).rpartition(".")[2]  # of equals, `o_proj` and not `q_proj`
    return [name for name in widths if name.rpartition(".")[2] == widest]
