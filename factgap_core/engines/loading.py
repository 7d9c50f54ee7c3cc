"""Loading Hugging Face models, on the best device at hand, with a remedy for each way that it fails.

A name may have a revision, and may be a LoRA adapter or a quantised checkpoint: `model_source.py` finds its files.
Whoever calls `load_model` gets an ordinary transformers model in every case.
"""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.quantizers import AutoHfQuantizer, AutoQuantizationConfig

from factgap_core.engines.model_source import ModelSource
from factgap_core.engines.private_apis import cpu_has_fast_bfloat16, forget_quantised_layout
from factgap_core.errors import FactgapError
from factgap_core.model_names import TRUST_VARIABLE, remote_code_is_trusted, split_revision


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


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """transformers draws one for each model loaded or saved, which would bury ours. Downloads keep theirs."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)  # early releases of 5 have none
    usual = set_hook(lambda factory, arguments, options: factory(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_hook(usual)


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Around any load of the model or data set `name`: turn the libraries' long errors into a cause and a remedy."""
    try:
        with without_progress_bars():
            yield
    except ImportError as error:
        raise FactgapError(
            f"{name} needs a library that is not installed: {' '.join(str(error).split())}",
            "Install it, and run the command again.",
        ) from error
    except SafetensorError as error:
        raise FactgapError(f"The weights in {name} are damaged: {error}", "Copy or train it again.") from error
    except (OSError, ValueError) as error:
        chain = list(_causes(error))
        repository, revision = split_revision(name)
        if "trust_remote_code=True" in str(error):
            raise FactgapError(
                f"{name} comes with code of its own, which must be run to load it.",
                f"If you have read that code and trust it, add --trust-remote-code, or set {TRUST_VARIABLE}=1.",
            ) from error
        if any(isinstance(link, RevisionNotFoundError) for link in chain):
            raise FactgapError(
                f"{repository} has no revision {revision}.", "Name one of its branches, tags or commits."
            ) from error
        if any(getattr(link, "errno", None) == errno.ENOSPC for link in chain):
            raise FactgapError(
                f"The disk filled up while {name} was downloading.", "Free some space, or set HF_HOME to a larger disk."
            ) from error
        if any(isinstance(link, GatedRepoError) for link in chain):
            raise FactgapError(
                f"{name} is gated, and this account has no access to it.",
                f"Accept its terms at https://huggingface.co/{repository}, then run `hf auth login`.",
            ) from error
        if any(isinstance(link, RepositoryNotFoundError | HFValidationError) for link in chain):
            raise FactgapError(
                f"{name} is neither a folder here nor a repository on the Hugging Face Hub.",
                "Check its spelling. If it is private, run `hf auth login`.",
            ) from error
        reason = str(chain[-1]).strip().partition("\n")[0]
        if Path(name).exists():
            raise FactgapError(
                f"{name} cannot be loaded: {reason}", "Name a folder written by `save_pretrained`, with its tokenizer."
            ) from error
        raise FactgapError(
            f"{name} cannot be loaded from the Hugging Face Hub or its cache: {reason}",
            "Check its spelling and the network connection, or name a local folder that holds it.",
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def find_model(name: str) -> ModelSource:
    with explain_load_errors(name):
        return ModelSource.of(name)


@contextmanager
def _reading(source: ModelSource) -> Iterator[dict[str, Any]]:
    """Yields the options for a `from_pretrained` of the source's whole model."""
    try:
        with explain_load_errors(source.whole_model):
            yield {"revision": source.revision, "trust_remote_code": remote_code_is_trusted()}
    except FactgapError as error:
        if source.adapter is None:
            raise
        raise FactgapError(
            f"{source.adapter} is an adapter, whose base model cannot be loaded. {error.cause}",
            f"{error.remedy} Its name is `base_model_name_or_path` in the adapter's adapter_config.json.",
        ) from error


def load_config(name: str) -> Any:
    """The model's configuration, or its base's: a cheap proof, before slow work, that the model can be had."""
    source = find_model(name)
    with _reading(source) as options:
        return AutoConfig.from_pretrained(source.weights, **options)


def context_length(config: Any) -> int | None:
    """The most tokens that a prompt and its reply may have together, if the model has such a limit."""
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    load_config(name)  # a tokenizer's own errors hide why a model is missing
    source = find_model(name)
    with explain_load_errors(name):
        tokenizer = AutoTokenizer.from_pretrained(
            source.tokenizer,
            revision=source.revision,
            trust_remote_code=remote_code_is_trusted(),
            mistral_format=False,  # or, where mistral-common is installed, Mistral's tokenizer has no chat template
        )
    tokenizer.name_or_path = name  # `Tokens` finds the model's generation_config by it
    return tokenizer


def check_quantization(name: str, for_training: bool = False) -> None:
    """Refuse, before slow work, a quantised model whose library is missing, or that training could not unpack."""
    settings = getattr(load_config(name), "quantization_config", None)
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
    """A causal language model, ready to answer. A quantised one stays so."""
    device = device or best_device()
    if getattr(load_config(name), "quantization_config", None):  # its weights are unpacked where they are first put
        return _load_to_answer(name, resolve_dtype(precision, device), device_map={"": device})
    return _load_to_answer(name, resolve_dtype(precision, device)).to(device)


def _load_to_answer(name: str, dtype: torch.dtype, **placement: Any) -> PreTrainedModel:
    source = find_model(name)
    with _reading(source) as options:
        model = AutoModelForCausalLM.from_pretrained(source.weights, dtype=dtype, **options, **placement)
    if source.adapter:
        adapted = with_adapter(model, name, source.adapter)
        # Merged weights are faster, but any type narrower than float32 would round much of the adapter away.
        merges = dtype == torch.float32 and not getattr(model, "is_quantized", False)
        model = adapted.merge_and_unload() if merges else adapted.get_base_model()
    return model.eval()


def load_plain_weights(name: str, dtype: torch.dtype) -> PreTrainedModel:
    """On the CPU, to be trained or saved: a quantised model is unpacked, and an adapter is merged into its base."""
    source, settings = find_model(name), getattr(load_config(name), "quantization_config", None)
    with _reading(source) as options:
        if settings:
            options |= {"device_map": {"": "cpu"}} | _unpacking(settings)
        model = AutoModelForCausalLM.from_pretrained(source.weights, dtype=dtype, **options)
    if getattr(model, "is_quantized", False):
        try:
            model = model.dequantize(dtype)
        except NotImplementedError:
            raise _cannot_unpack(name, settings) from None
        forget_quantised_layout(model)
    if settings:
        model = model.to(dtype).requires_grad_(True)
    if source.adapter:
        model = with_adapter(model, name, source.adapter).merge_and_unload().requires_grad_(True)
    return model.eval()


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


def with_adapter(model: PreTrainedModel, name: str, folder: Path) -> Any:
    """peft's wrapper. peft only warns of weights that fit no layer, and the base model would then answer alone."""
    from peft import PeftConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict  # slow to import

    with explain_load_errors(name):
        config, weights = PeftConfig.from_pretrained(str(folder)), load_peft_weights(str(folder), device="cpu")
    if config.is_prompt_learning:
        raise FactgapError(f"{name} is a learned prompt, and not an adapter of weights.", "Name a LoRA adapter.")
    if not any(".language_model." in layer for layer, _ in model.named_modules()):
        # Qwen3.5 is loaded without its vision tower, and may have been tuned with it.
        weights = {
            key.replace(".language_model.", "."): weight for key, weight in weights.items() if ".visual." not in key
        }
    for key, weight in weights.items():
        is_embedding = key.endswith(("embed_tokens.weight", "embed_tokens.base_layer.weight", "lm_head.weight"))
        if is_embedding and len(weight) != model.get_input_embeddings().num_embeddings:  # tokens were added for it
            model.resize_token_embeddings(len(weight), mean_resizing=False)
    config.inference_mode, config.base_model_name_or_path, config.revision = True, None, None
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The PEFT config's `base_model_name_or_path` was renamed")
            adapted = get_peft_model(model, config)
        report = set_peft_model_state_dict(adapted, weights)
        faults = [*report.unexpected_keys, *(key for key in report.missing_keys if ".lora_" in key)]
    except (ValueError, RuntimeError, KeyError) as error:  # no layer has the names, or the shapes differ
        faults = [" ".join(str(error).split())[:200]]
    if faults:
        raise FactgapError(
            f"The adapter {name} does not fit its base model: {faults[0]}",
            "Check `base_model_name_or_path` in its adapter_config.json, or merge it with the tool that trained it.",
        )
    return adapted


def model_of_config(config: Any, dtype: torch.dtype | None = None) -> PreTrainedModel:
    """The model's layers, without its weights. Call it on the meta device, or under `init_empty_weights`."""
    return AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=remote_code_is_trusted())


def trial_tokens(model: PreTrainedModel, *offsets: int) -> list[int]:
    """Ordinary tokens, to try a fast path on. The first ids are special ones, whose logits low precision garbles."""
    size = model.config.get_text_config().vocab_size
    return [(min(size // 2, 2000) + offset) % size for offset in offsets]


def gpus_for_one_copy(name: str, precision: str = "auto") -> int:
    """1 if a copy of the model, with room to work, fits on one GPU. Otherwise all of them."""
    if torch.cuda.device_count() < 2:
        return 1
    with torch.device("meta"):
        weights = model_of_config(load_config(name)).num_parameters()
    needed = weights * resolve_dtype(precision, best_device()).itemsize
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
