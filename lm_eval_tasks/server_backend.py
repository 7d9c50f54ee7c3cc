"""`--model factgap-server --model_args url=...,model=...`: any OpenAI-compatible server, through the `openai` client.

Unlike the harness's own API back ends, it never scores a failed or null reply as a wrong answer.
"""

import json
from collections import defaultdict
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs
from pydantic import ValidationError

from factgap_core.engines.generation import Sampling
from factgap_core.engines.samplers import ServerSampler
from factgap_core.engines.server import Server
from factgap_core.errors import FactgapError
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits, Message
from factgap_core.protocol import Endpoint

_CHUNK = 256  # requests between updates of the progress bar


class _Conversation(str):
    """Messages as JSON, since the harness wants a prompt to be a string. The server applies the chat template."""


class ServerLM(LM):
    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        local = {"batch_size", "max_batch_size", "device", "tokenizer"}  # `tokenizer` is for the tasks
        try:
            self.server = Server(Endpoint(**{key: value for key, value in arguments.items() if key not in local}))
        except ValidationError as error:
            first = error.errors()[0]
            raise FactgapError(
                f"--model_args {first['loc'][0]}: {first['msg']}.",
                "Give url=http://HOST:PORT/v1,model=NAME. A key goes in OPENAI_API_KEY, never in an argument.",
            ) from None
        self.sampler = ServerSampler(self.server, chat_template=False)

    @property
    def tokenizer_name(self) -> str:
        return self.server.endpoint.model

    def apply_chat_template(self, chat_history: list[Message], add_generation_prompt: bool = True) -> str:
        return _Conversation(json.dumps(chat_history, ensure_ascii=False))

    def generate_until(self, requests: list[Instance]) -> list[str]:
        groups: dict[str, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            groups[json.dumps(normalize_gen_kwargs(request.args[1]), sort_keys=True)].append(index)
        replies: dict[int, str] = {}
        with progress_bar("Generating", len(requests), "prompt") as bar:
            for key, indexes in groups.items():
                asked = json.loads(key)
                limits = Limits(asked["max_gen_toks"], tuple(asked["until"]))
                for start in range(0, len(indexes), _CHUNK):
                    chunk = indexes[start : start + _CHUNK]
                    texts = [requests[index].args[0] for index in chunk]
                    prompts = [json.loads(text) if isinstance(text, _Conversation) else text for text in texts]
                    sampling = Sampling(1, asked.get("temperature", 1.0), asked.get("top_k"), chunk[0])
                    drawn = self.sampler.replies(prompts, limits, sampling if asked["do_sample"] else None)
                    for index, (reply,) in zip(chunk, drawn, strict=True):
                        replies[index] = reply
                        self.cache_hook.add_partial("generate_until", requests[index].args, reply)
                    bar.update(len(chunk))
        return [replies[index] for index in range(len(requests))]

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        return list(self.server.map(lambda request: self._likelihood(*request.args), requests))

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise FactgapError("factgap-server does not measure perplexity.", "Use lm-eval's `local-completions`.")

    def _likelihood(self, context: str, continuation: str) -> tuple[float, bool]:
        """From the log-probabilities that the completions endpoint echoes for the prompt's own tokens."""
        cannot = FactgapError(
            f"The server at {self.server.endpoint.url} gives no log-probabilities for this prompt.",
            "They need a completions endpoint with `echo`, and no chat template. The `_cot` tasks do without them.",
        )
        if isinstance(context, _Conversation):
            raise cannot
        with self.server.explaining():
            response = self.server.client.completions.create(
                model=self.server.endpoint.model, prompt=context + continuation, max_tokens=1, echo=True, logprobs=1
            )
        echoed = response.choices[0].logprobs if response.choices else None
        if not (echoed and echoed.tokens and echoed.token_logprobs and echoed.top_logprobs):
            raise cannot
        prompt_tokens = response.usage.prompt_tokens if response.usage else len(echoed.tokens) - 1
        rows = list(zip(echoed.tokens, echoed.token_logprobs, echoed.top_logprobs, strict=True))[1:prompt_tokens]
        total, greedy, covered = 0.0, True, 0
        while covered < len(continuation):
            if not rows:
                raise cannot
            token, logprob, best = rows.pop()
            total, greedy, covered = total + logprob, greedy and logprob >= max(best.values()), covered + len(token)
        return total, greedy
