"""What makes a model faster on a CPU without changing its answers: the matrix products of oneDNN and FBGEMM."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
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


class Product:
    """Of one or more linear layers with the same input, over a copy of their weights in the order of a CPU's kernel.

    torch's own product rearranges the weights at every call. The copies are for inference, and miss later updates.
    """

    def __init__(self, *layers: nn.Linear, dtype: torch.dtype | None = None) -> None:
        self._layers, self._dtype = layers, dtype or _dtype_of(layers[0])
        biases = [layer.bias.detach().to(self._dtype) for layer in layers if layer.bias is not None]
        self._bias = torch.cat(biases) if biases else None
        self._small_calls = 0

    def __call__(self, rows: Tensor) -> Tensor:
        if rows.numel() <= _FEW_ROWS * rows.shape[-1]:
            self._small_calls += 1
            if self._small_calls > _CALLS_BEFORE_HALVING and self._halved is not None:
                return half_product(rows, self._halved)
        return onednn_product(rows, self._packed, self._bias)

    def _weight(self) -> Tensor:
        return torch.cat([layer.weight.detach().to(self._dtype) for layer in self._layers])

    @cached_property
    def _packed(self) -> Tensor:
        return onednn_weight(self._weight())

    @cached_property
    def _halved(self) -> Any:
        """Most models are published in 16 bits. Their float32 products can then read half as many bytes."""
        if self._dtype != torch.float32 or not half_works():
            return None
        weight = self._weight()
        return half_weight(weight, self._bias) if (weight - weight.half()).abs_().max() <= _UNDERFLOW else None


def packable_linears(model: nn.Module, dtype: torch.dtype | None = None) -> list[nn.Linear]:
    """Those that can have a `Product`. There are none unless the copies fit in memory with ease."""
    layers = _plain_linears(model)
    if not layers:
        return []
    dtype = dtype or _dtype_of(layers[0])
    copies = sum(layer.weight.numel() for layer in layers) * dtype.itemsize
    return layers if onednn_works(dtype) and copies <= psutil.virtual_memory().available / 3 else []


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
    return {layer: partial(_trainable, layer) for layer in layers} if layers and onednn_works(torch.float32) else {}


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


def _is_intel() -> bool:
    about = Path("/proc/cpuinfo")
    return "GenuineIntel" in (about.read_text() if about.exists() else platform.processor())


def _trainable(layer: nn.Linear, rows: Tensor) -> Tensor:
    output = _Product.apply(rows.flatten(0, -2), layer.weight).unflatten(0, rows.shape[:-1])
    return output if layer.bias is None else output + layer.bias


class _Product(torch.autograd.Function):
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
