"""`--model factgap-server --model_args url=...,model=...`: any OpenAI-compatible server, through the `openai` client.

Unlike the harness's own API back ends, it never scores a failed or null reply as a wrong answer.
"""

import json
from collections import Counter
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import simple_parse_args_string
from pydantic import ValidationError

from factgap_core.engines.interface import Continuation, Request, Sampling, Verbatim, seed_of
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ServerSpec
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.prompts import Limits, Message
from factgap_core.protocol import Endpoint
from factgap_core.urls import hide_secrets
from lm_eval_tasks import adapter

_FOR_LOCAL_MODELS = {"batch_size", "max_batch_size", "device", "tokenizer"}  # `tokenizer` is for the tasks


class _Conversation(str):
    """Messages as JSON, since the harness wants a prompt to be a string. The server applies the chat template."""


class ServerLM(LM):
    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        try:
            endpoint = Endpoint(**{key: value for key, value in arguments.items() if key not in _FOR_LOCAL_MODELS})
        except ValidationError as error:
            first = error.errors()[0]
            raise FactgapError(
                f"--model_args {first['loc'][0]}: {first['msg']}.",
                "Give url=http://HOST:PORT/v1,model=NAME. A key goes in OPENAI_API_KEY or FACTGAP_API_KEY instead.",
            ) from None
        self.engine = open_engine(ServerSpec(endpoint=endpoint, chat_template=False))

    @property
    def tokenizer_name(self) -> str:
        return self.engine.name

    def apply_chat_template(self, chat_history: list[Message], add_generation_prompt: bool = True) -> str:
        return _Conversation(json.dumps(chat_history, ensure_ascii=False))

    def generate_until(self, requests: list[Instance]) -> list[str]:
        repeats: Counter[str] = Counter()  # a task may ask for several samples by repeating a prompt
        asked = []
        for request in requests:
            text, settings = request.args[0], normalize_gen_kwargs(request.args[1])
            repeats[text] += 1
            seed = seed_of(text, repeats[text])
            sampling = Sampling(1, settings.get("temperature", 1.0), settings.get("top_k"), seed)
            limits = Limits(settings["max_gen_toks"], tuple(settings["until"]))
            asked.append(Request(_verbatim(text), limits, sampling if settings["do_sample"] else None))
        replies = adapter.answer(self, self.engine, requests, asked, quiet=False)
        for departure in self.engine.departures:
            log.warning("%s", departure)
        return replies

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        continuations = [Continuation(_verbatim(request.args[0]), request.args[1]) for request in requests]
        results = []
        for request, tokens in zip(requests, self.engine.likelihoods(continuations), strict=True):
            if tokens is None:
                raise FactgapError(
                    f"A prompt is longer than the server's context. It ends: {request.args[0][-80:]!r}",
                    "Lower --num_fewshot, or start the server with a longer context.",
                )
            is_greedy = all(token.logprob >= token.best_logprob for token in tokens)
            results.append((sum(token.logprob for token in tokens), is_greedy))
        return results

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise FactgapError("factgap-server does not measure perplexity.", "Use lm-eval's `local-completions`.")


def without_secrets(arguments: str | dict[str, Any]) -> dict[str, Any]:
    """`--model_args` as the harness may show them. A dict is changed in place, since the harness logs its original."""
    given = simple_parse_args_string(arguments) if isinstance(arguments, str) else arguments
    for key, value in given.items():
        if key not in (*Endpoint.model_fields, *_FOR_LOCAL_MODELS):
            given[key] = "[hidden]"  # it will be refused, and may be a key
        elif key == "url":
            try:
                given[key] = hide_secrets(str(value))
            except ValueError as error:
                raise FactgapError(f"--model_args url: {error}.", "Correct it.") from None
    return given


def _verbatim(prompt: str) -> Verbatim:
    return Verbatim(messages=json.loads(prompt)) if isinstance(prompt, _Conversation) else Verbatim(text=prompt)
