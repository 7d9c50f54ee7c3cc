"""Loading Hugging Face models, on the best device at hand.

A name may have a revision, and may be a LoRA adapter or a quantised checkpoint: `model_source.py` finds its files.
`load_model` gives an ordinary transformers model with the logits of the one that was trained, or it refuses.
"""

import shlex
from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.quantizers import AutoHfQuantizer, AutoQuantizationConfig

from factgap_core.engines.models.adapters import Adapter
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.models.kept import is_keeping, let_go, twin_of
from factgap_core.engines.models.load_errors import explain_load_errors
from factgap_core.engines.models.memory import check_weights_fit, explain_out_of_memory
from factgap_core.engines.models.model_source import ModelSource
from factgap_core.engines.models.weights import language_model_class, whole_model
from factgap_core.engines.private_apis import cpu_has_fast_bfloat16, forget_loaded_layout
from factgap_core.errors import FactgapError
from factgap_core.model_names import remote_code_is_trusted


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` stays with float32 on a CPU, since its answers do not depend on the batch."""
    if precision not in ("auto", "fastest"):
        return getattr(torch, precision)
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = precision == "fastest" and device.type == "cpu" and cpu_has_fast_bfloat16()
    return torch.bfloat16 if fast else torch.float32


def settled_precision(precision: str) -> str:
    """The name of what `precision` means on this machine, such as `bfloat16` for `auto`."""
    return str(resolve_dtype(precision, best_device())).removeprefix("torch.")


def find_model(name: str) -> ModelSource:
    with explain_load_errors(name):
        return ModelSource.of(name)


def load_config(name: str) -> Any:
    """The model's configuration, or its base's: a cheap proof, before slow work, that the model can be had."""
    source = find_model(name)
    try:
        with explain_load_errors(source.whole_model):
            config = AutoConfig.from_pretrained(source.weights, **_whence(source))
    except FactgapError as error:
        if source.adapter is None:
            raise
        raise FactgapError(
            f"{name} is an adapter, whose base model cannot be loaded. {error.cause}",
            f"{error.remedy} If it has moved, give `factgap check` its new place as --base, or correct "
            "`base_model_name_or_path` in the adapter's adapter_config.json.",
        ) from error
    settings = getattr(config, "quantization_config", None)
    if settings and "quant_method" not in settings and hasattr(config, "quantization"):
        raise FactgapError(
            f"{source.weights} is quantised by MLX, whose weights only MLX can read.",
            f"Unpack it, and name the result: mlx_lm.convert --model {shlex.quote(source.weights)} "
            "--dequantize --mlx-path unpacked",
        )
    return config


def _whence(source: ModelSource) -> dict[str, Any]:
    return {"revision": source.revision, "trust_remote_code": remote_code_is_trusted()}


def context_length(config: Any) -> int | None:
    """The most tokens that a prompt and its reply may have together, if the model has such a limit."""
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    config, source = load_config(name), find_model(name)
    with explain_load_errors(name):
        tokenizer = AutoTokenizer.from_pretrained(
            source.tokenizer,
            config=config,  # it decides the tokenizer's class, and an adapter's folder has none
            revision=source.revision,
            trust_remote_code=remote_code_is_trusted(),
            mistral_format=False,  # or, where mistral-common is installed, Mistral's tokenizer has no chat template
        )
    tokenizer.name_or_path = name  # `Tokens` finds the model's generation_config by it
    return tokenizer


def check_model(name: str, for_training: bool = False) -> None:
    """Refuse, before slow work, what is no language model, lacks a library, or could not be unpacked for training."""
    config, source = load_config(name), find_model(name)
    language_model_class(config)
    if source.adapter:
        Adapter(name, source.adapter)
    settings = getattr(config, "quantization_config", None)
    if not settings:
        return
    with explain_load_errors(name):
        unpacking = _unpacking(settings) if for_training else {}
        quantizer = AutoHfQuantizer.from_config(unpacking.get("quantization_config", settings), pre_quantized=True)
        if for_training and not unpacking and quantizer.quantization_config.quant_method != "bitsandbytes":
            raise _cannot_unpack(name, settings)
        if quantizer.quantization_config.quant_method == "bitsandbytes":
            quantizer.validate_environment(device_map=None)


def load_model(name: str, precision: str = "auto", device: torch.device | None = None) -> PreTrainedModel:
    """A language model, ready to answer. A quantised one stays so."""
    device = device or best_device()
    if device.type == "cuda":
        check_fits(name, precision, gpus=1)
    return _load_to_answer(name, resolve_dtype(precision, device), device_map={"": device})


def _load_to_answer(name: str, dtype: torch.dtype, device_map: Any) -> PreTrainedModel:
    with explain_out_of_memory(f"while {name} was loading"):
        model, adapter = _base_and_adapter(name, can_be_kept(name), dtype=dtype, device_map=device_map)
        if adapter is None:
            return model
        let_go()  # or merging would need room for a second copy of the layers that it changes
        return adapter.to_answer_on(model)


def can_be_kept(name: str) -> bool:
    """Whether `load_model` gives a twin, as `kept.py` has it. Several GPUs are used by processes of their own."""
    is_quantised = getattr(load_config(name), "quantization_config", None)
    return is_keeping() and torch.cuda.device_count() < 2 and not is_quantised


def load_plain_weights(name: str, dtype: torch.dtype) -> PreTrainedModel:
    """On the CPU, to be trained or saved: a quantised model is unpacked, and an adapter is merged into its base."""
    settings = getattr(load_config(name), "quantization_config", None)
    with explain_load_errors(name):
        unpacking = {"device_map": {"": "cpu"}} | _unpacking(settings) if settings else {}
    model, adapter = _base_and_adapter(name, False, dtype=dtype, **unpacking)
    if getattr(model, "is_quantized", False):
        try:
            model = model.dequantize(dtype)
        except NotImplementedError:
            raise _cannot_unpack(name, settings) from None
        forget_loaded_layout(model)
    if settings:
        model = model.to(dtype).requires_grad_(True)
    return adapter.merged_into(model).requires_grad_(True) if adapter else model


def _base_and_adapter(name: str, keep: bool, **options: Any) -> tuple[PreTrainedModel, Adapter | None]:
    config, source = load_config(name), find_model(name)
    adapter = Adapter(name, source.adapter) if source.adapter else None
    kind = language_model_class(config, with_towers=adapter is not None and adapter.was_tuned_with_towers)
    load = partial(whole_model, kind, source.weights, **_whence(source), **options)
    with explain_load_errors(source.whole_model):
        if keep:
            return twin_of((weights_identity(source.whole_model), kind, repr(options)), load), adapter
        let_go()
        return load(), adapter


def _unpacking(settings: dict[str, Any]) -> dict[str, Any]:
    """The option that unpacks weights as they are loaded, for the methods that have one, such as gpt-oss's MXFP4."""
    quantization = AutoQuantizationConfig.from_dict(settings)
    if not hasattr(quantization, "dequantize"):
        return {}
    quantization.dequantize = True
    return {"quantization_config": quantization}


def _cannot_unpack(name: str, settings: Any) -> FactgapError:
    return FactgapError(
        f"{name} is quantised by {settings.get('quant_method')}, whose weights cannot be unpacked for training.",
        "Train the model that it was made from. `factgap split` and lm_eval can use it as it is.",
    )


def model_of_config(config: Any, dtype: torch.dtype | None = None, with_towers: bool = False) -> PreTrainedModel:
    """The model's layers, without its weights. Call it on the meta device, or under `init_empty_weights`."""
    kind = language_model_class(config, with_towers)
    return kind.from_config(config, dtype=dtype, trust_remote_code=remote_code_is_trusted())


def check_fits(name: str, precision: str, gpus: int) -> None:
    """Refuse, before any weights are downloaded, a model that is larger than so many of this machine's GPUs."""
    if not getattr(load_config(name), "quantization_config", None):  # whose size its shape does not give
        check_weights_fit(name, count_parameters(name), resolve_dtype(precision, best_device()), gpus)


def count_parameters(name: str) -> int:
    with torch.device("meta"):
        return model_of_config(load_config(name)).num_parameters()


def gpus_for_one_copy(name: str, precision: str = "auto") -> int:
    """1 if a copy of the model, with room to work, fits on one GPU. Otherwise all of them."""
    if torch.cuda.device_count() < 2:
        return 1
    needed = count_parameters(name) * resolve_dtype(precision, best_device()).itemsize
    return 1 if needed < 0.7 * torch.cuda.get_device_properties(0).total_memory else torch.cuda.device_count()


def load_copies(name: str, precision: str = "auto") -> list[PreTrainedModel]:
    """A copy of the model on each GPU, or one copy spread over them if it is too large for that."""
    if torch.cuda.device_count() < 2:
        return [load_model(name, precision)]
    if gpus_for_one_copy(name, precision) == 1:
        return [load_model(name, precision, torch.device("cuda", i)) for i in range(torch.cuda.device_count())]
    return [load_spread(name, precision)]


def load_spread(name: str, precision: str = "auto") -> PreTrainedModel:
    """One copy, with its layers shared out between the GPUs."""
    return _load_to_answer(name, resolve_dtype(precision, best_device()), device_map="auto")
