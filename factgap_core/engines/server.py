"""The engine for any OpenAI-compatible server: vLLM, llama.cpp, Ollama or OpenAI's own.

It finds out what the server takes as it goes (`server_dialect.py`). A request that fails gives a reply marked as
failed, never an empty answer. Only a server that is down, silent or failing on everything stops the run.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from factgap_core.engines import server_dialect as dialects
from factgap_core.engines import server_ollama
from factgap_core.engines.interface import Continuation, Engine, Reply, Request, Sampling, ScoredToken, Verbatim
from factgap_core.engines.server_client import CHECK_THE_SERVER, Client, RequestFailed
from factgap_core.engines.server_dialect import CHAT, COMPLETIONS, Dialect
from factgap_core.engines.specs import ServerSpec
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.prompts import Limits, Prompt
from factgap_core.storage import digest

T = TypeVar("T")

_FAILURES_IN_A_ROW = 10
"""After so many, a trivial request shows whether the fault is the server's or only those requests'."""
_TRIVIAL = Request(Prompt("Say yes."), Limits(16))
_SAMPLE_QUESTION = Request(
    Prompt("What is the capital of France?", (("What is the capital of Italy?", "Rome"),)), Limits(256)
)
_ANY_WORDS = Prompt("Write a few words, chosen at random:")
_MAY_BE_CUT = 1024
"""Prompts of so many tokens are checked for having been cut. No server's context is shorter."""
_PADDING = " and so on" * 8


class ServerEngine(Engine):
    def __init__(self, spec: ServerSpec, store: Store | None = None) -> None:
        """The dialect is kept in the `store`, so that a later run neither asks for it again nor forgets a departure."""
        self.spec, self.endpoint = spec, spec.endpoint
        self._client = Client(spec.endpoint)
        self._store = store
        self._lock = threading.Lock()
        self._key = (self.endpoint.url, self.endpoint.model)
        self.dialect = Dialect(**store.get(["dialect"], [self._key]).get(self._key, {})) if store else Dialect()
        self._saved = self.dialect
        self._has_warned = False
        self._too_long: dict[str, Reply] = {}
        """By prompt. A server that cuts a prompt reads a whole context each time, so it is not asked again."""

    @property
    def name(self) -> str:
        return self.endpoint.model

    @property
    def identity(self) -> str:
        return digest(self.endpoint.url, self.endpoint.model, self.chat_template)

    @property
    def chat_template(self) -> bool:
        if self.spec.chat_template is not None:
            return self.spec.chat_template
        if self.dialect.is_chat_model is None:
            self._learn(is_chat_model=self._once(self._is_chat_model))
            self._save()
        return bool(self.dialect.is_chat_model)

    @property
    def departures(self) -> tuple[str, ...]:
        return self.dialect.departures

    def count_tokens(self, text: str) -> int:
        return len(text.encode()) // 2

    def seconds_a_request(self, request: Request) -> float:
        start = time.perf_counter()
        self.replies([request] * self.endpoint.concurrency)
        return (time.perf_counter() - start) / self.endpoint.concurrency

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        if not requests:
            return
        chats = [dialects.is_chat(request, self.chat_template) for request in requests]
        if any(request.sampling and request.sampling.top_k for request in requests):
            self._try_top_k(chats[0])
        failures = 0
        for index, replies in self._client.each(lambda i: self._answer(requests[i], chats[i]), range(len(requests))):
            self._save()
            failures = failures + 1 if all(reply.ending == "failed" for reply in replies) else 0
            if failures == _FAILURES_IN_A_ROW:
                self._once(lambda chat=chats[index]: self._answer(_TRIVIAL, chat))[0].text_or_raise()
                failures = 0
            self._warn_of_first_failure(replies)
            yield index, replies

    def _answer(self, request: Request, chat: bool) -> list[Reply]:
        """All `n` replies. What one call does not bring is asked for singly, with the seeds that follow."""
        if digest(request.prompt) in self._too_long:
            return [self._too_long[digest(request.prompt)]] * request.n
        replies: list[Reply] = []
        while len(replies) < request.n:
            sampling = request.sampling
            if sampling and replies:
                sampling = replace(sampling, n=1, seed=sampling.seed + len(replies))
            try:
                replies += self._exchange(replace(request, sampling=sampling), chat)
            except RequestFailed as failure:
                if dialects.is_too_long(failure):
                    self._too_long[digest(request.prompt)] = Reply("", "too_long", failure.cause)
                    return self._answer(request, chat)
                replies.append(Reply("", "failed", failure.cause))
                if len(replies) >= 2 and all(reply.ending == "failed" for reply in replies):  # not just one bad sample
                    return replies[:1] * request.n
        return replies[: request.n]

    def _exchange(self, request: Request, chat: bool) -> list[Reply]:
        """At least one reply, from a model that has been kept from thinking or given room for it."""
        while True:
            used = self.dialect
            may_be_mended = chat and not used.always_thinks
            try:
                body, answer = self._post(request, chat)
                if not (may_be_mended and dialects.shows_thought(answer)):
                    break
            except RequestFailed as failure:
                if not (may_be_mended and dialects.ran_out_while_thinking(failure)):
                    raise
            if used.thinks_by_default:
                self._learn(always_thinks=True)
            else:
                self._learn(thinks_by_default=True)
        choices = dialects.choices_of(answer)
        if not choices:
            raise RequestFailed(self.endpoint, 200, "its reply has no `choices`")
        if self._was_cut(body, answer):
            raise RequestFailed(self.endpoint, 413, "the prompt is longer than its context, and was cut to fit")
        return [dialects.reply_of(choice, request, chat, self.endpoint.url) for choice in choices]

    def _post(self, request: Request, chat: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The body that the server took, and its answer. A setting counts as refused once the request works without."""
        dropped: set[str] = set()
        while True:
            dialect = self.dialect.model_copy(update={"refused": self.dialect.refused | dropped})
            body = {"model": self.endpoint.model} | dialects.body_of(request, chat, dialect)
            try:
                answer = self._send(body)
            except RequestFailed as failure:
                blamed = set() if dialects.is_too_long(failure) else dialects.blamed(failure, body)
                if not blamed:
                    raise
                dropped |= blamed
            else:
                self._learn(refused=dropped)
                return body, answer

    def _send(self, body: dict[str, Any]) -> dict[str, Any]:
        if self.dialect.has_ollamas_api:
            return self._send_to_ollama(body)
        answer = self._client.post(CHAT if "messages" in body else COMPLETIONS, body)
        if self.dialect.has_ollamas_api is False or not server_ollama.is_ollama(answer):
            return answer
        # A proxy may pass on only what looks like OpenAI's API.
        trivial = {"model": self.endpoint.model} | dialects.body_of(_TRIVIAL, "messages" in body, Dialect())
        try:
            self._learn(has_ollamas_api=bool(self._send_to_ollama(trivial)["choices"]))
        except FactgapError:
            self._learn(has_ollamas_api=False)
        return self._send(body) if self.dialect.has_ollamas_api else answer

    def _send_to_ollama(self, body: dict[str, Any]) -> dict[str, Any]:
        return server_ollama.as_openai(self._client.post(*server_ollama.native_request(self.endpoint.url, body)))

    def _was_cut(self, body: dict[str, Any], answer: dict[str, Any]) -> bool:
        """A server may cut a long prompt without a word. It then reads no more tokens of a longer one."""
        read = dialects.prompt_tokens(answer)
        if read < _MAY_BE_CUT // 2 or len(str(body.get("messages") or body["prompt"])) < _MAY_BE_CUT:
            return False
        longer: dict[str, Any] = {
            key: 1 if key.startswith("max_") else value for key, value in body.items() if key != "n"
        }
        if "messages" in body:
            *earlier, last = body["messages"]
            longer["messages"] = [*earlier, last | {"content": last["content"] + _PADDING}]
        else:
            longer["prompt"] += _PADDING
        try:
            return dialects.prompt_tokens(self._send(longer)) <= read
        except RequestFailed:  # a server that refuses a long prompt does not cut it
            return False

    def _is_chat_model(self) -> bool:
        """A server may refuse to chat with a base model, or may lend it a template, after which it never stops."""
        (by_chat,) = self._answer(_SAMPLE_QUESTION, chat=True)
        if by_chat.ending == "stop":
            return True
        (completed,) = self._answer(_TRIVIAL, chat=False)
        if completed.ending != "failed":
            return False
        if by_chat.ending == "failed":
            raise FactgapError(by_chat.error or "", CHECK_THE_SERVER)
        return True

    def _try_top_k(self, chat: bool) -> None:
        """Some servers ignore what they do not know. With `top_k` 1, every sample is the same, whatever its seed."""
        if self.dialect.honours_top_k is not None:
            return
        trials = [Request(_ANY_WORDS, Limits(4), Sampling(1, 1.0, 1, seed)) for seed in range(8)]
        replies = [self._once(lambda trial=trial: self._answer(trial, chat))[0] for trial in trials[:1]]
        if "top_k" not in self.dialect.refused:
            replies += [reply for _, (reply,) in self._client.each(lambda one: self._answer(one, chat), trials[1:])]
        texts = {reply.text for reply in replies if reply.ending != "failed"}
        if texts:
            self._learn(honours_top_k=len(texts) == 1 and "top_k" not in self.dialect.refused)

    @property
    def gives_likelihoods(self) -> bool:
        """They need a completions endpoint that echoes the prompt, and so a prompt that has no chat template."""
        if self.chat_template:
            return False
        if self.dialect.gives_likelihoods is None:
            try:
                self.likelihoods([Continuation(Prompt("Say yes."), "Yes.")])
                self._learn(gives_likelihoods=True)
            except _NoLikelihoods:
                self._learn(gives_likelihoods=False)
            self._save()
        return bool(self.dialect.gives_likelihoods)

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        found = dict(self._client.each(self._likelihood, continuations))
        return [found[index] for index in range(len(continuations))]

    def _likelihood(self, continuation: Continuation) -> list[ScoredToken] | None:
        if isinstance(continuation.prompt, Verbatim) and continuation.prompt.text is None:
            raise _NoLikelihoods(self.endpoint.url)
        context, text = dialects.written_out(continuation)
        # OpenAI's API gives no more than five of the likeliest tokens.
        body = {"model": self.endpoint.model, "prompt": context + text, "max_tokens": 1, "echo": True, "logprobs": 5}
        try:
            answer = self._client.post(COMPLETIONS, body)
        except RequestFailed as failure:
            if dialects.is_too_long(failure):
                return None
            if self.dialect.gives_likelihoods:
                raise
            raise _NoLikelihoods(self.endpoint.url, f" It said: {failure.message}") from None
        tokens = dialects.echoed_tokens(answer, text)
        if tokens is None:
            raise _NoLikelihoods(self.endpoint.url)
        return tokens

    def _once(self, work: Callable[..., T]) -> T:
        """One call, under the same time-out as many."""
        ((_, result),) = self._client.each(lambda _: work(), [None])
        return result

    def _learn(self, refused: set[str] | None = None, **found: bool) -> None:
        with self._lock:
            self.dialect = self.dialect.model_copy(
                update={**found, "refused": self.dialect.refused | (refused or set())}
            )

    def _save(self) -> None:
        if self._store and self.dialect != self._saved:
            self._saved = self.dialect
            self._store.put(["dialect"], self._key, self._saved.model_dump(mode="json"))

    def _warn_of_first_failure(self, replies: list[Reply]) -> None:
        failed = [reply for reply in replies if reply.ending == "failed"]
        if failed and not self._has_warned:
            self._has_warned = True
            log.warning("%s", failed[0].error)


class _NoLikelihoods(FactgapError):
    def __init__(self, url: str, detail: str = "") -> None:
        super().__init__(
            f"The server at {url} gives no log-probabilities for this prompt.{detail}",
            "They need a completions endpoint with `echo`, and no chat template. The `_cot` tasks do without them.",
        )
