"""What makes a model faster on a CPU without changing its answers: oneDNN's matrix products."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from factgap_core.engines.private_apis import onednn_product, onednn_weight, onednn_works

Forwards = dict[nn.Module, Callable[..., Tensor]]


def packed_linears(model: nn.Module) -> Forwards:
    """Forward passes for `replaced`, over a copy of each weight in the order in which oneDNN reads it.

    torch's own product rearranges the weights at every call. The copies are for inference, and miss later updates.
    """
    layers = _plain_linears(model)
    if not layers:
        return {}
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else layers[0].weight.dtype
    copies = sum(layer.weight.numel() for layer in layers) * dtype.itemsize
    if not onednn_works(dtype) or copies > psutil.virtual_memory().available / 3:
        return {}
    return {
        layer: partial(
            onednn_product,
            weight=onednn_weight(layer.weight.detach().to(dtype)),
            bias=None if layer.bias is None else layer.bias.detach().to(dtype),
        )
        for layer in layers
    }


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
