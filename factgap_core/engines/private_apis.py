"""Every use of another library's private names. Each says what happens if a new release takes it away.

Where no fallback is possible, pyproject.toml caps the library's version. That also covers the harness, whose back end
and task classes are extended by overriding their methods, `_loglikelihood_tokens` among them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor


def cpu_has_fast_bfloat16() -> bool:
    """Fallback: False, so that `fastest` means float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())


def onednn_weight(weight: Tensor) -> Tensor:
    """A linear layer's weight in the order in which oneDNN reads it. Ask `onednn_works` first."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 256)


def onednn_product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, for a plain or a reordered weight. Ask `onednn_works` first."""
    return torch.ops.mkldnn._linear_pointwise(rows.to(weight.dtype), weight, bias, "none", [], "")


@cache
def onednn_works(dtype: torch.dtype) -> bool:
    """Whether those two give the right product in a trial. Fallback: False, and torch's own product is used."""
    rows = torch.arange(8, dtype=dtype, device="cpu").view(2, 4)  # small whole numbers, which no precision rounds
    try:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        with torch.autocast("cpu", enabled=False):
            products = [onednn_product(rows, weight) for weight in (rows, onednn_weight(rows))]
            return all(torch.equal(product, rows @ rows.T) for product in products)
    except (AttributeError, RuntimeError, TypeError):
        return False


def half_weight(weight: Tensor, bias: Tensor | None) -> Any:
    """A linear layer in float16, in the order in which FBGEMM reads it. Ask `half_works` first."""
    return torch.ops.quantized.linear_prepack_fp16(weight, bias)


def half_product(rows: Tensor, layer: Any) -> Tensor:
    """The rows, the arithmetic and the result are float32."""
    return torch.ops.quantized.linear_dynamic_fp16(rows, layer)


@cache
def half_works() -> bool:
    """Whether those two give the right product in a trial. Fallback: False, and oneDNN's product is used."""
    weight = torch.arange(8, dtype=torch.float32, device="cpu").view(2, 4)
    rows = weight + 2**-12  # which float16 would round away
    try:
        return torch.equal(half_product(rows, half_weight(weight, None)), (rows[:, None] * weight).sum(-1))
    except (AttributeError, RuntimeError, TypeError):
        return False


def attention_name(config: Any) -> str:
    """Of the attention function that a model's layers look up. Fallback: none, and its layers are not fused."""
    return getattr(config, "_attn_implementation", None) or ""


@contextmanager
def attention_named(config: Any, name: str) -> Iterator[None]:
    """Have a model's layers look up another attention function. The public setter walks the whole model at each call.

    Fallback: the layers keep their own function, the callers' trials then fail, and they use their plain paths.
    """
    usual = getattr(config, "_attn_implementation", None)
    config._attn_implementation = name
    try:
        yield
    finally:
        config._attn_implementation = usual


def keeps_recurrent_state(model: Any) -> bool:
    """Fallback: False, and the prefix cache's trial finds that such a model's logits differ."""
    return bool(getattr(model, "_is_stateful", False))


def reset_accelerate() -> None:
    """A process's first `Accelerator` fixes the precision of all later ones, and lm-eval makes one for each model.

    No fallback: accelerate is capped.
    """
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@contextmanager
def replacing_names(owner: Any, **values: Any) -> Iterator[None]:
    """Replace attributes of a library's module or object. Fallback: one that it no longer has is skipped."""
    with ExitStack() as stack:
        for name, value in values.items():
            if hasattr(owner, name):
                stack.enter_context(patch.object(owner, name, value))
        yield


@contextmanager
def without_unread_work(model: Any, length: int) -> Iterator[None]:
    """DeBERTa scores each token against 512 relative positions, of which a short text has few, and takes all tokens
    through its last layer, of which a classifier reads the first. No logit changes.

    Fallback: another model, or one without these names, runs as it is.
    """
    encoder = getattr(getattr(model, "deberta", None), "encoder", None)
    layers = [layer for layer in model.modules() if hasattr(layer, "pos_ebd_size")]
    with ExitStack() as stack:
        # Beyond half of the span, several distances share a position.
        if encoder and hasattr(encoder, "get_rel_embedding") and layers and 2 * length <= layers[0].pos_ebd_size:
            middle = layers[0].pos_ebd_size
            near = encoder.get_rel_embedding()[middle - length : middle + length]
            stack.enter_context(replacing_names(encoder, get_rel_embedding=lambda: near))
            for layer in layers:
                stack.enter_context(replacing_names(layer, pos_ebd_size=length))
        last = dict(model.named_modules()).get(f"deberta.encoder.layer.{len(layers) - 1}.attention.output")
        if last and len(layers) > 1:  # a convolution may follow the first layer
            stack.enter_context(last.register_forward_pre_hook(lambda _, parts: tuple(one[:, :1] for one in parts)))
        yield


def forget_loaded_layout(model: torch.nn.Module) -> None:
    """transformers would try to save the weights as they were loaded: still quantised, or under a wrapper's names.

    Fallback: there is nothing to remove.
    """
    vars(model).pop("_weight_conversions", None)
