"""Plain decoding on each back end: transformers, vLLM, and an OpenAI-compatible server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Protocol

import openai
import torch
from transformers import PreTrainedModel

from factgap_core.engines.generation import Sampling, generate, generate_plainly, sample
from factgap_core.engines.server import Server
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.prompts import Limits, Message, Prompt, without_reasoning


class Sampler(Protocol):
    def __call__(self, prompts: Sequence[Prompt], limits: Limits, sampling: Sampling | None) -> list[list[str]]:
        """Each prompt's samples, or its one greedy reply if `sampling` is None."""


@dataclass(frozen=True)
class LocalSampler:
    model: PreTrainedModel
    tokens: Tokens
    plain: bool = False
    """Do without the prefix cache."""

    def __call__(self, prompts: Sequence[Prompt], limits: Limits, sampling: Sampling | None) -> list[list[str]]:
        ids = self.tokens.prompts(prompts)
        if self.plain:
            drawn = generate_plainly(self.model, self.tokens, ids, limits, sampling)
        elif sampling:
            drawn = sample(self.model, self.tokens, ids, limits, sampling)
        else:
            drawn = [[reply] for reply in generate(self.model, self.tokens, ids, limits)]
        return [[reply.text for reply in replies] for replies in drawn]


def has_vllm() -> bool:
    return find_spec("vllm") is not None


class VllmSampler:
    def __init__(self, name: str, tokens: Tokens, precision: str) -> None:
        if not has_vllm():
            raise FactgapError(
                "vLLM is not installed.", "Install factgap with its `vllm` extra, or use `method: tree`."
            )
        import vllm

        self.tokens = tokens
        self.engine = vllm.LLM(
            name,
            dtype=precision,
            generation_config="vllm",
            tokenizer_mode="hf",
            max_model_len=-1,  # the longest that fits in memory
            enforce_eager=not torch.cuda.is_available(),
            tensor_parallel_size=max(torch.cuda.device_count(), 1),
        )

    def __call__(self, prompts: Sequence[Prompt], limits: Limits, sampling: Sampling | None) -> list[list[str]]:
        import vllm

        settings = [
            vllm.SamplingParams(
                n=sampling.n if sampling else 1,
                temperature=sampling.temperature if sampling else 0,
                top_k=(sampling and sampling.top_k) or 0,
                # vLLM gives a request's samples consecutive seeds, so requests must lie further apart than that.
                # Its CPU engine fails on a request with a seed, and there the engine's own seed has to do.
                seed=sampling.seed + index * sampling.n if sampling and torch.cuda.is_available() else None,
                max_tokens=limits.max_tokens,
                stop=list(limits.stop),
                stop_token_ids=list(self.tokens.ends),
            )
            for index in range(len(prompts))
        ]
        ids = [{"prompt_token_ids": self.tokens.prompt(prompt)} for prompt in prompts]
        return [[reply.text for reply in one.outputs] for one in self.engine.generate(ids, settings, use_tqdm=False)]


class ServerSampler:
    """Uses the server's chat endpoint if prompts go through a chat template, and its completions endpoint if not."""

    def __init__(self, server: Server, chat_template: bool) -> None:
        self.server = server
        self.chat_template = chat_template
        self._honours_top_k = False
        self._takes_template_options = True

    def __call__(self, prompts: Sequence[Prompt], limits: Limits, sampling: Sampling | None) -> list[list[str]]:
        return self.replies([p.messages() if self.chat_template else p.text() for p in prompts], limits, sampling)

    def replies(
        self, prompts: Sequence[str | list[Message]], limits: Limits, sampling: Sampling | None
    ) -> list[list[str]]:
        if prompts and sampling and sampling.top_k and not self._honours_top_k:
            self._check_top_k(prompts[0])

        def ask(index: int) -> list[str]:
            own = sampling and replace(sampling, seed=sampling.seed + index * sampling.n)
            return self._ask(prompts[index], limits, own)

        return list(self.server.map(ask, range(len(prompts))))

    def _check_top_k(self, prompt: str | list[Message]) -> None:
        """Some servers ignore what they do not know. With `top_k` 1, hot samples all begin with the likeliest token."""
        hot = [Sampling(n=1, temperature=2.0, top_k=1, seed=seed) for seed in range(12)]
        if len({replies[0] for replies in self.server.map(lambda one: self._ask(prompt, Limits(1), one), hot)}) > 1:
            raise self._lacks("top_k")
        self._honours_top_k = True

    def _ask(self, prompt: str | list[Message], limits: Limits, sampling: Sampling | None) -> list[str]:
        request: dict[str, Any] = {"model": self.server.endpoint.model, "temperature": 0, "top_p": 1, "extra_body": {}}
        if sampling:
            request |= {"n": sampling.n, "temperature": sampling.temperature, "seed": sampling.seed}
            request["extra_body"] |= {"top_k": sampling.top_k} if sampling.top_k else {}
        with self.server.explaining():
            try:
                texts = (
                    self._chat(prompt, limits, request)
                    if isinstance(prompt, list)
                    else self._complete(prompt, limits, request)
                )
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                for setting in ("top_k", "n"):
                    if sampling and (error.param == setting or re.search(rf"(?<![\\\w]){setting}\b", error.message)):
                        raise self._lacks(setting) from None
                raise
        if not texts or None in texts:
            raise FactgapError(
                f"The server at {self.server.endpoint.url} sent a reply with no text, which is not a wrong answer.",
                "Look at its log. If it serves a reasoning model, turn thinking off there.",
            )
        if len(texts) != (sampling.n if sampling else 1):
            raise self._lacks("n")
        return [limits.cut(text) for text in texts]

    def _complete(self, prompt: str, limits: Limits, request: dict[str, Any]) -> list[Any]:
        stop = list(limits.stop) or None
        response = self.server.client.completions.create(
            prompt=prompt, max_tokens=limits.max_tokens, stop=stop, **request
        )
        return [choice.text for choice in response.choices or ()]

    def _chat(self, messages: Any, limits: Limits, request: dict[str, Any]) -> list[Any]:
        """Stop strings are applied here, not by the server, which would apply them inside the reasoning."""
        if self._takes_template_options:
            request["extra_body"] |= {"chat_template_kwargs": {"enable_thinking": False}}
        try:
            response = self.server.client.chat.completions.create(
                messages=messages, max_completion_tokens=limits.max_tokens, **request
            )
        except openai.BadRequestError as error:
            if "chat_template_kwargs" not in error.message or not request["extra_body"].pop(
                "chat_template_kwargs", None
            ):
                raise
            self._takes_template_options = False
            return self._chat(messages, limits, request)
        texts = [choice.message.content for choice in response.choices or ()]
        return [text and (text if (answer := without_reasoning(text)) == text else answer.lstrip()) for text in texts]

    def _lacks(self, setting: str) -> FactgapError:
        instead = {"n": "`probe.samples: 1`", "top_k": "`decoding.top_k: null`"}[setting]
        return FactgapError(
            f"The server at {self.server.endpoint.url} does not honour `{setting}`, which sampling needs.",
            f"Use one that does, such as `vllm serve`, or depart from the protocol with {instead}.",
        )
