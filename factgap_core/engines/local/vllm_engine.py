"""vLLM in this process: when it is chosen, and how it is set up, for the probe and for the harness alike."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from factgap_core.engines.interface import LIKELIEST, Engine, Reply, Request
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.local.tokenising import Scores, TokenisingEngine
from factgap_core.engines.models.adapters import Adapter, changes_no_logit
from factgap_core.engines.models.kept import let_go
from factgap_core.engines.models.loading import (
    check_fits,
    find_model,
    gpus_for_one_copy,
    load_config,
    settled_precision,
)
from factgap_core.engines.specs import ModelSpec, has_vllm
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.model_names import remote_code_is_trusted
from factgap_core.prompts import Limits

_LEFT_FREE = 4 * 2**30
"""Bytes on each GPU for FActScore's judge and splitter, which load while vLLM is still running."""
_MOST_MEMORY = 0.9
_REQUESTS_AT_A_TIME = 4096
_TRIAL = "Which river is the longest?"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The only values that vLLM takes as `max_lora_rank`."""
_WITHOUT_VLLM = "Leave out `method: vllm` and `backend: vllm`, or merge the adapter with `factgap export` first."


def vllm_arguments(model: str, precision: str, gpus: int) -> dict[str, Any]:
    """The arguments of `vllm.LLM`, but for the context's length and the name, which is `find_model(model).weights`."""
    arguments: dict[str, Any] = {
        "dtype": settled_precision(precision),
        "generation_config": "vllm",  # or the model's own would change the sampling
        "tokenizer_mode": "hf",  # Mistral's own repositories are otherwise tokenised unlike their fine-tuned copies
    }
    arguments |= _source_arguments(model)
    if not torch.cuda.is_available():
        # vLLM's CPU engine fails on a request with a seed if it may run a prompt in parts.
        return arguments | {"enforce_eager": True, "enable_chunked_prefill": False}
    check_fits(model, precision, gpus)
    tensor_parallel = tensor_parallel_size(load_config(model).get_text_config(), gpus)
    arguments |= {"tensor_parallel_size": tensor_parallel, "gpu_memory_utilization": _share_of_memory(gpus)}
    if gpus // tensor_parallel > 1 and gpus_for_one_copy(model, precision) > 1:
        arguments["pipeline_parallel_size"] = gpus // tensor_parallel
    return arguments


def _source_arguments(model: str) -> dict[str, Any]:
    source = find_model(model)
    arguments: dict[str, Any] = {"trust_remote_code": True} if remote_code_is_trusted() else {}
    if source.revision:
        arguments |= dict.fromkeys(("revision", "tokenizer_revision", "code_revision"), source.revision)
    if source.adapter:
        adapter = Adapter(model, source.adapter)
        if not adapter.is_plain_lora:
            raise FactgapError(f"{model} is more than plain LoRA, so vLLM would run another model.", _WITHOUT_VLLM)
        rank = next((rank for rank in _LORA_RANKS if rank >= adapter.config.r), adapter.config.r)
        arguments |= {"tokenizer": source.tokenizer, "enable_lora": True, "max_lora_rank": rank}
    return arguments


def check_adapter_acts(name: str, llm: Any, lora_request: Any) -> None:
    """vLLM ignores the weights of an adapter whose layers it knows by other names."""
    from vllm import SamplingParams

    prompt = {"prompt_token_ids": llm.get_tokenizer().encode(_TRIAL)}
    parameters = SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=0)
    chances = []
    for request in (None, lora_request):
        (result,) = llm.generate([prompt], parameters, use_tqdm=False, lora_request=request)
        chances.append([entry.logprob for offered in result.prompt_logprobs[1:] for entry in offered.values()])
    if chances[0] == chances[1]:
        raise changes_no_logit(f"{name}, under vLLM,", _WITHOUT_VLLM)


def tensor_parallel_size(config: Any, gpus: int) -> int:
    """The most GPUs that the heads can be divided among. Key and value heads may also be copied to several."""
    heads = getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return max(
        size for size in range(1, gpus + 1) if heads % size == 0 and (key_heads % size == 0 or size % key_heads == 0)
    )


def _share_of_memory(gpus: int) -> float:
    smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(gpus))
    return round(min(_MOST_MEMORY, max(1 - _LEFT_FREE / smallest, 0.5)), 2)


@contextmanager
def _printing_to_standard_error() -> Iterator[None]:
    """For what vLLM's compiled libraries print as they start, and for the workers, which inherit this."""
    sys.stdout.flush()
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(standard_output, 1)
        os.close(standard_output)


class VllmEngine(TokenisingEngine):
    def _opener_for_trial(self) -> Callable[[ModelSpec], Engine]:
        """By transformers, since vLLM frees its GPU only as its process ends."""
        return LocalEngine(self.spec.model_copy(update={"method": "plain"}))._opener_for_trial()

    @cached_property
    def llm(self) -> Any:
        if not has_vllm():
            raise FactgapError(
                "vLLM is not installed.", "Install factgap with its `vllm` extra, or use `method: tree`."
            )
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # standard output is for results
        import vllm

        let_go()
        arguments = vllm_arguments(self.spec.model, self.spec.precision, max(torch.cuda.device_count(), 1))
        weights = find_model(self.spec.model).weights
        with _printing_to_standard_error():
            loaded = vllm.LLM(model=weights, **arguments, max_model_len=-1)  # the longest that fits in memory
        self.check_loaded_weights()
        return loaded

    @cached_property
    def _adapter(self) -> dict[str, Any]:
        """vLLM loads the base model, and each request must name the adapter."""
        folder = find_model(self.spec.model).adapter
        if folder is None:
            return {}
        from vllm.lora.request import LoRARequest

        request = LoRARequest("adapter", 1, str(folder))
        check_adapter_acts(self.name, self.llm, request)
        return {"lora_request": request}

    @cached_property
    def context(self) -> int | None:
        return self.llm.model_config.max_model_len

    def _generate(self, prompts: list[list[int]], requests: list[Request]) -> Iterator[tuple[int, list[Reply]]]:
        for start in range(0, len(prompts), _REQUESTS_AT_A_TIME):
            part = slice(start, start + _REQUESTS_AT_A_TIME)
            results = self._run(prompts[part], [self._parameters(request) for request in requests[part]])
            for index, result in enumerate(results, start):
                yield (
                    index,
                    [
                        Reply(self._without_ends(output.text), "length" if output.finish_reason == "length" else "stop")
                        for output in sorted(result.outputs, key=lambda output: output.index)
                    ],
                )

    def _without_ends(self, text: str) -> str:
        """vLLM leaves a stop token in the text unless the tokenizer calls it special."""
        return Limits(0, self.tokens.stop_strings).cut(text)

    def _score(self, pairs: list[tuple[list[int], list[int]]]) -> list[Scores]:
        from vllm import SamplingParams

        texts = [prompt + continuation for prompt, continuation in pairs]
        results = self._run(texts, SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=LIKELIEST))
        return [
            [
                (offered[token].logprob, {other: entry.logprob for other, entry in offered.items()})
                for token, offered in zip(continuation, result.prompt_logprobs[len(prompt) :], strict=True)
            ]
            for (prompt, continuation), result in zip(pairs, results, strict=True)
        ]

    def _run(self, prompts: list[list[int]], parameters: Any) -> list[Any]:
        inputs = [{"prompt_token_ids": ids} for ids in prompts]
        return self.llm.generate(inputs, parameters, use_tqdm=False, **self._adapter)

    def _parameters(self, request: Request) -> Any:
        from vllm import SamplingParams

        sampling = request.sampling
        return SamplingParams(
            n=request.n,
            temperature=sampling.temperature if sampling else 0,
            top_k=(sampling and sampling.top_k) or 0,
            seed=sampling.seed if sampling else None,
            max_tokens=request.limits.max_tokens,
            stop=list(request.limits.stop),
            stop_token_ids=list(self.tokens.ends),
        )


def engine_in_this_process(spec: ModelSpec, store: Store | None = None) -> TokenisingEngine:
    """The `store` keeps only how the model is to be asked."""
    return VllmEngine(spec, store) if spec.method == "vllm" else LocalEngine(spec, store)
