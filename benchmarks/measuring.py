"""What the speed benchmarks share: their options, a stopwatch that counts a model's work, and their output."""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import stats
from torch import nn

from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.engines.local.cpu import packed_linears, replaced
from factgap_core.engines.local.fused import KIN

T = TypeVar("T")


def options(description: str | None, model: str = "HuggingFaceTB/SmolLM2-135M") -> argparse.ArgumentParser:
    keep_freed_memory()  # as the commands do
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=model)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--json", action="store_true")
    return parser


@dataclass
class Work:
    seconds: float = 0.0
    tokens: int = 0
    """Read by the model, padding included."""
    passes: int = 0
    operations: int = 0
    """Of its linear layers, in forward passes."""


@contextmanager
def measured(model: nn.Module | None = None, work: Work | None = None) -> Iterator[Work]:
    """Adds to `work`, if that is given."""
    work = work or Work()

    def count_tokens(_: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        work.tokens += inputs[0].numel()
        work.passes += 1

    def count_operations(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        work.operations += 2 * inputs[0].shape[:-1].numel() * weights[layer]

    hooks = [model.get_input_embeddings().register_forward_pre_hook(count_tokens)] if model else []
    weights = _linear_weights(model) if model else {}
    hooks += [layer.register_forward_pre_hook(count_operations) for layer in weights]
    start = _now()
    yield work
    work.seconds += _now() - start
    for hook in hooks:
        hook.remove()


def _linear_weights(part: nn.Module) -> dict[nn.Module, int]:
    """By linear layer. A layer that may be fused stands for those in it, which are then never called."""
    if isinstance(part, nn.Linear):
        return {part: part.in_features * part.out_features}
    inside = {layer: count for child in part.children() for layer, count in _linear_weights(child).items()}
    return {part: sum(inside.values())} if type(part).__name__ in KIN else inside


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def fastest(settings: Iterable[T], trial: Callable[[T], object]) -> tuple[T, dict[str, float]]:
    """The setting under which a trial is quickest, and the seconds that each took."""
    seconds = {}
    for setting in settings:
        with measured() as work:
            trial(setting)
        seconds[setting] = work.seconds
    return min(seconds, key=seconds.__getitem__), {str(key): round(value, 2) for key, value in seconds.items()}


def speed_up(ratios: list[float]) -> dict[str, list[float]]:
    """The geometric mean of the rounds' ratios, with its 95% interval."""
    logs = np.log(ratios)
    low, high = stats.ttest_1samp(logs, 0).confidence_interval()
    return {"speed_up, low, high": np.exp([logs.mean(), low, high]).round(2).tolist()}


def matrix_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second in the best of some large products, with the faster of torch's kernel and oneDNN's."""
    size = 8192 if device.type == "cuda" else 1536
    layer = nn.Linear(size, size, bias=False, dtype=dtype, device=device)
    rows = torch.randn(size, size, dtype=dtype, device=device)
    best = float("inf")
    for forwards in ({}, packed_linears(layer)):
        with torch.no_grad(), replaced(forwards):
            for _ in range(8):
                with measured() as work:
                    layer(rows)
                best = min(best, work.seconds)
    return 2 * size**3 / best


def peak_memory_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def show(
    arguments: argparse.Namespace,
    result: dict[str, Any],
    ours: Work,
    dtype: torch.dtype,
    device: torch.device,
    products: int = 1,
) -> None:
    """`products`: how many matrix products the work had for each one in a forward pass. Training has three."""
    on_gpu = {"peak_gpu_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1)} if device.type == "cuda" else {}
    rate = matrix_rate(dtype, device)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    result |= {
        "matrix_rate_gflops": round(rate / 1e9),
        "share_of_matrix_rate": round(ours.operations * products / ours.seconds / rate, 2),
        "peak_memory_gib": round(peak_memory_gib(), 2),
        **on_gpu,
        "setting": f"{arguments.model}, {dtype}, {hardware}",
    }
    print(json.dumps(result) if arguments.json else "\n".join(f"{key}: {value}" for key, value in result.items()))
