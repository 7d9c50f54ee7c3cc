"""Finding and loading Hugging Face models, on the best device at hand, with a remedy for each way that it fails."""

import errno
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from factgap_core.engines.cpu import keep_freed_memory, return_freed_memory
from factgap_core.errors import FactgapError

transformers.logging.disable_progress_bar()  # one bar for each model loaded or saved would bury ours
keep_freed_memory()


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
        fast = precision == "fastest" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if fast else torch.float32


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Around any load of the model or data set `name`: turn the libraries' long errors into a cause and a remedy."""
    try:
        yield
    except (OSError, ValueError) as error:
        chain = list(_causes(error))
        if any(getattr(link, "errno", None) == errno.ENOSPC for link in chain):
            raise FactgapError(
                f"The disk filled up while {name} was downloading.", "Free some space, or set HF_HOME to a larger disk."
            ) from error
        if any(isinstance(link, GatedRepoError) for link in chain):
            raise FactgapError(
                f"{name} is gated, and this account has no access to it.",
                f"Accept its terms at https://huggingface.co/{name}, then run `hf auth login`.",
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


def load_config(name: str) -> Any:
    """The model's configuration: a cheap proof, before slow work, that the model can be had."""
    with explain_load_errors(name):
        return AutoConfig.from_pretrained(name)


def context_length(config: Any) -> int | None:
    """The most tokens that a prompt and its reply may have together, if the model has such a limit."""
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    load_config(name)  # a tokenizer's own errors hide why a model is missing
    with explain_load_errors(name):
        return AutoTokenizer.from_pretrained(name)


def load_model(name: str, precision: str = "auto", device: torch.device | None = None) -> PreTrainedModel:
    """A causal language model, ready to answer."""
    device = device or best_device()
    with explain_load_errors(name):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=resolve_dtype(precision, device))
    return model.to(device).eval()


def trial_tokens(model: PreTrainedModel, *offsets: int) -> list[int]:
    """Ordinary tokens, to try a fast path on. The first ids are special ones, whose logits low precision garbles."""
    size = model.config.get_text_config().vocab_size
    return [(min(size // 2, 2000) + offset) % size for offset in offsets]


def gpus_for_one_copy(name: str, precision: str = "auto") -> int:
    """1 if a copy of the model, with room to work, fits on one GPU. Otherwise all of them."""
    if torch.cuda.device_count() < 2:
        return 1
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(load_config(name)).num_parameters()
    needed = weights * resolve_dtype(precision, best_device()).itemsize
    return 1 if needed < 0.7 * torch.cuda.get_device_properties(0).total_memory else torch.cuda.device_count()


def load_copies(name: str, precision: str = "auto") -> list[PreTrainedModel]:
    """A copy of the model on each GPU, or one copy spread over them if it is too large for that."""
    if torch.cuda.device_count() < 2:
        return [load_model(name, precision)]
    if gpus_for_one_copy(name, precision) == 1:
        return [load_model(name, precision, torch.device("cuda", i)) for i in range(torch.cuda.device_count())]
    with explain_load_errors(name):
        dtype = resolve_dtype(precision, best_device())
        return [AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map="auto").eval()]


def release_memory() -> None:
    """After the last reference to a model is gone: let the next stage, or process, have its memory."""
    gc.collect()
    torch.cuda.empty_cache()
    return_freed_memory()
