"""What makes a model faster on a CPU without changing its answers: the matrix products of oneDNN and FBGEMM."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from factgap_core.engines.private_apis import (
    half_product,
    half_weight,
    half_works,
    onednn_product,
    onednn_weight,
    onednn_works,
)

Forwards = dict[nn.Module, Callable[..., Tensor]]

_FEW_ROWS = 32
"""Up to so many, a product waits for its weights to be read."""
_CALLS_BEFORE_HALVING = 16
"""A further copy takes as long to make as some dozens of such calls save."""
_UNDERFLOW = 2.0**-25
"""What float16 takes from a bfloat16 weight that is nearly zero."""
_MOST_OUTPUTS = 3072
"""FBGEMM goes through the weights of all its outputs for every six rows, so they have to stay in the cache."""


class Product:
    """Of one or more linear layers with the same input, over a copy of their weights in the order of a CPU's kernel.

    torch's own product rearranges the weights at every call. The copies miss later updates.
    """

    def __init__(self, *layers: nn.Linear, dtype: torch.dtype | None = None) -> None:
        self._layers, self._dtype = layers, dtype or _dtype_of(layers[0])
        biases = [layer.bias.detach().to(self._dtype) for layer in layers if layer.bias is not None]
        self._bias = torch.cat(biases) if biases else None
        self._small_calls = 0

    def __call__(self, rows: Tensor) -> Tensor:
        if self._gains_by_halving(rows) and self._halved:
            parts = [half_product(rows, part) for part in self._halved]
            return torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return onednn_product(rows, self._packed, self._bias)

    def _gains_by_halving(self, rows: Tensor) -> bool:
        is_small = rows.numel() <= _FEW_ROWS * rows.shape[-1]
        self._small_calls += is_small
        return _fbgemm_is_faster() or (is_small and self._small_calls > _CALLS_BEFORE_HALVING)

    def _weight(self) -> Tensor:
        weights = [layer.weight.detach().to(self._dtype) for layer in self._layers]
        return torch.cat(weights) if len(weights) > 1 else weights[0].contiguous()

    @cached_property
    def _packed(self) -> Tensor:
        return onednn_weight(self._weight())

    @cached_property
    def _halved(self) -> list[Any]:
        """Most models are published in 16 bits. Their float32 products can then read half as many bytes."""
        if self._dtype != torch.float32 or not half_works():
            return []
        weights = self._weight().split(_MOST_OUTPUTS)
        if not all((weight - weight.half()).abs_().max() <= _UNDERFLOW for weight in weights):
            return []  # FBGEMM would round them, and clip the model's own tensor
        biases = [None] * len(weights) if self._bias is None else self._bias.split(_MOST_OUTPUTS)
        return list(map(half_weight, weights, biases))


class _InTraining(Product):
    """It keeps to one kernel, so that a run that is stopped and gone on with rounds as one that is not."""

    def __init__(self, layer: nn.Linear, is_backward: bool) -> None:
        super().__init__(layer)
        self._is_backward, self._bias = is_backward, None

    def _gains_by_halving(self, rows: Tensor) -> bool:
        return _fbgemm_is_faster()

    def _weight(self) -> Tensor:
        return super()._weight().T.contiguous() if self._is_backward else super()._weight()


def packable_linears(model: nn.Module, dtype: torch.dtype | None = None, copies: int = 1) -> list[nn.Linear]:
    """Those that can have a `Product`. There are none unless the copies fit in memory with ease."""
    layers = _plain_linears(model)
    if not layers:
        return []
    dtype = dtype or _dtype_of(layers[0])
    needed = copies * sum(layer.weight.numel() for layer in layers) * dtype.itemsize
    return layers if onednn_works(dtype) and needed <= psutil.virtual_memory().available / 3 else []


def packed_linears(model: nn.Module, dtype: torch.dtype | None = None) -> Forwards:
    """Forward passes for `replaced`."""
    return {layer: Product(layer, dtype=dtype) for layer in packable_linears(model, dtype)}


def _dtype_of(layer: nn.Linear) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else layer.weight.dtype


def trainable_linears(model: nn.Module) -> Forwards:
    """Forward passes for `replaced`, with gradients. Only float32 needs them: torch gives oneDNN the other types.

    torch's own product is Intel's MKL, which is the faster on Intel's processors and holds back on others.
    """
    layers = [] if _is_intel() else _plain_linears(model)
    if not (layers and onednn_works(torch.float32)):
        return {}
    frozen = {layer for layer in packable_linears(model, copies=2) if not layer.weight.requires_grad}
    packed = {layer: (_InTraining(layer, False), _InTraining(layer, True)) for layer in frozen}
    return {layer: partial(_trainable, layer, packed.get(layer)) for layer in layers}


@contextmanager
def replaced(forwards: Forwards) -> Iterator[None]:
    """Give layers other forward passes for a while."""
    hooked = {layer: vars(layer)["forward"] for layer in forwards if "forward" in vars(layer)}  # as by accelerate
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer in forwards:
            del vars(layer)["forward"]
        for layer, forward in hooked.items():
            vars(layer)["forward"] = forward


def _plain_linears(model: nn.Module) -> list[nn.Linear]:
    """Those that lie whole on an x86 processor: not quantised, sharded or offloaded."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return []
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]
    whole = all(type(weight) is nn.Parameter and weight.is_cpu for weight in model.parameters())
    return layers if whole else []


@cache
def _is_intel() -> bool:
    about = Path("/proc/cpuinfo")
    return "GenuineIntel" in (about.read_text() if about.exists() else platform.processor())


@cache
def _fbgemm_is_faster() -> bool:
    """For any number of rows. On a Zen 3 it is by a third for 64, and by a tenth for 500."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and not _is_intel()


def _trainable(layer: nn.Linear, packed: tuple[Product, Product] | None, rows: Tensor) -> Tensor:
    """A frozen layer has its weights `packed`, for the forward pass and for the backward one."""
    flat = rows.flatten(0, -2)
    output = _Frozen.apply(flat, *packed) if packed else _Trained.apply(flat, layer.weight)
    output = output.unflatten(0, rows.shape[:-1])
    return output if layer.bias is None else output + layer.bias


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, forwards: Product, backwards: Product) -> Tensor:
        context.backwards = backwards
        return forwards(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.backwards(gradient), None, None


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn_product(rows, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, weight), (of_rows, of_weight) = context.saved_tensors, context.needs_input_grad
        return (
            onednn_product(gradient, weight.T) if of_rows else None,
            onednn_product(gradient.T, rows.T) if of_weight else None,
        )
