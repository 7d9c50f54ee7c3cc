"""The engine for any OpenAI-compatible server: vLLM, llama.cpp, Ollama or OpenAI's own.

It finds out what the server takes as it goes (`dialect.py`). A request that fails gives a reply marked as
failed, never an empty answer. Only a server that is down, silent or failing on everything stops the run.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from factgap_core.engines.interface import Continuation, Engine, Reply, Request, Sampling, ScoredToken, Verbatim
from factgap_core.engines.server import dialect as dialects
from factgap_core.engines.server.client import Client, RequestFailed
from factgap_core.engines.server.dialect import CHAT, COMPLETIONS, Dialect
from factgap_core.engines.server.witnesses import Ask, Witnesses
from factgap_core.engines.specs import ServerSpec
from factgap_core.engines.store import Store
from factgap_core.engines.way_of_asking import is_chat_model
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import Endpoint
from factgap_core.storage import digest

T = TypeVar("T")

_FAILURES_IN_A_ROW = 10
"""After so many, a trivial request shows whether the fault is the server's or only those requests'."""
_TRIVIAL = Request(Prompt("Say yes."), Limits(16))
_ANY_WORDS = Prompt("Write a few words, chosen at random:")
_MAY_BE_CUT = 1024
"""Prompts of so many tokens are checked for having been cut. No server's context is shorter."""
_PADDING = " and so on" * 8
_ADAPTER_TRIAL = {"prompt": "Which river is the longest?", "max_tokens": 1, "temperature": 0, "logprobs": 5}


class ServerEngine(Engine):
    def __init__(self, spec: ServerSpec, store: Store | None = None) -> None:
        """The dialect is kept in the `store`, so that a later run neither asks for it again nor forgets a departure.

        So are the witnesses, which show whether the server still has the same model.
        """
        self.spec, self.endpoint = spec, spec.endpoint
        self._client = Client(spec.endpoint)
        self._store = store
        self._lock = threading.Lock()
        self._key = (self.endpoint.url, self.endpoint.model)
        self._witnesses = Witnesses(store, *self._key) if store else None
        self._mark = self._witnesses and self._witnesses.mark
        self.dialect = self._saved = self._stored_dialect()
        self._is_tested = self._has_sought_witnesses = False
        self._has_warned = self._has_tried_the_adapter = False
        self._too_long: dict[str, Reply] = {}
        """By prompt. A server that cuts a prompt reads a whole context each time, so it is not asked again."""

    @property
    def name(self) -> str:
        return self.endpoint.model

    @property
    def identity(self) -> str:
        self._test_the_model()
        return digest(self.endpoint.url, self.endpoint.model, self._mark, self.chat_template)

    @property
    def chat_template(self) -> bool:
        if self.spec.chat_template is not None:
            return self.spec.chat_template
        self._test_the_model()
        if self.dialect.is_chat_model is None:
            self._learn(is_chat_model=is_chat_model(self._on_trial, self.spec.taught))
            self._save()
        return bool(self.dialect.is_chat_model)

    @property
    def departures(self) -> tuple[str, ...]:
        return self.dialect.departures

    def count_tokens(self, text: str) -> int:
        return len(text.encode()) // 2

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        if not requests:
            return
        self._test_the_model()
        chats = [dialects.is_chat(request, self.chat_template) for request in requests]
        if any(request.sampling and request.sampling.top_k for request in requests):
            self._try_top_k(chats[0])
        if all(request.sampling for request in requests):
            self._seek_witnesses(requests)
        failures = 0
        for index, replies in self._client.each(lambda i: self._answer(requests[i], chats[i]), range(len(requests))):
            self._save()
            failures = failures + 1 if all(reply.ending == "failed" for reply in replies) else 0
            if failures == _FAILURES_IN_A_ROW:
                self._once(lambda chat=chats[index]: self._answer(_TRIVIAL, chat))[0].text_or_raise()
                failures = 0
            self._warn_of_first_failure(replies)
            self._offer_as_witness(requests[index], chats[index], replies[0])
            yield index, replies

    def _test_the_model(self) -> None:
        """Before anything that is stored of it is used, its dialect included."""
        if self._witnesses is None or self._is_tested:
            return
        self._witnesses.test(self._greedy_replies)
        self._is_tested = True
        if self._witnesses.mark != self._mark:
            self._mark = self._witnesses.mark
            self.dialect = self._saved = self._stored_dialect()

    def _greedy_replies(self, requests: Sequence[Request]) -> list[Reply]:
        """To prompts that are laid out already."""
        found = dict(self._client.each(lambda one: self._answer(one, dialects.is_chat(one, False))[0], requests))
        return [found[index] for index in range(len(requests))]

    def _offer_as_witness(self, request: Request, chat: bool, reply: Reply) -> None:
        if self._witnesses and not request.sampling:
            body = dialects.body_of(request, chat, Dialect())
            prompt = body["messages" if chat else "prompt"]
            question = request.prompt.query if isinstance(request.prompt, Prompt) else prompt
            self._witnesses.add(digest(question), prompt, request.limits, reply)

    def _seek_witnesses(self, requests: Sequence[Request]) -> None:
        """Samples and likelihoods cannot be compared, so some of their prompts are also given a greedy reply."""
        if self._witnesses and not self._has_sought_witnesses:
            self._has_sought_witnesses = True
            self.replies([replace(request, sampling=None) for request in requests[: self._witnesses.room]])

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
        if dialects.is_vllm(answer):
            with self._lock:
                if not self._has_tried_the_adapter:
                    check_served_adapter(self._client)
                self._has_tried_the_adapter = True
        if self.dialect.has_ollamas_api is False or not dialects.is_ollama(answer):
            return answer
        # A proxy may pass on only what looks like OpenAI's API.
        trivial = {"model": self.endpoint.model} | dialects.body_of(_TRIVIAL, "messages" in body, Dialect())
        try:
            self._learn(has_ollamas_api=bool(self._send_to_ollama(trivial)["choices"]))
        except FactgapError:
            self._learn(has_ollamas_api=False)
        return self._send(body) if self.dialect.has_ollamas_api else answer

    def _send_to_ollama(self, body: dict[str, Any]) -> dict[str, Any]:
        return dialects.as_openai(self._client.post_beside_v1(*dialects.native_request(body)))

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

    def _on_trial(self, requests: Sequence[Request], chat: bool) -> list[Reply]:
        found = dict(self._client.each(lambda request: self._answer(request, chat)[0], requests))
        return [found[index] for index in range(len(requests))]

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
        self._test_the_model()
        if self.dialect.gives_likelihoods is None:
            try:
                self._once(lambda: self._likelihood(Continuation(Prompt("Say yes."), "Yes.")))
                self._learn(gives_likelihoods=True)
            except _NoLikelihoods:
                self._learn(gives_likelihoods=False)
            self._save()
        return bool(self.dialect.gives_likelihoods)

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        self._test_the_model()
        self._seek_witnesses([Request(continuation.prompt, _TRIVIAL.limits) for continuation in continuations])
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

    def _stored_dialect(self) -> Dialect:
        stored = self._store.get(["dialect", self._mark], [self._key]) if self._store else {}
        return Dialect(**stored.get(self._key, {}))

    def _save(self) -> None:
        if self._store and self.dialect != self._saved:
            self._saved = self.dialect
            self._store.put(["dialect", self._mark], self._key, self._saved.model_dump(mode="json"))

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


def asking(endpoint: Endpoint) -> Ask:
    """For a caller that has no engine open."""
    engine = ServerEngine(ServerSpec(endpoint=endpoint, chat_template=True))  # a witness says itself how it is asked
    return lambda requests: [reply for (reply,) in engine.replies(requests)]


def check_served_adapter(client: Client) -> None:
    """If the server lists the model as an adapter, it must give other chances to tokens than its base does.

    vLLM ignores the weights of an adapter whose layers it knows by other names, and serves the base model instead.
    """
    model, url = client.endpoint.model, client.endpoint.url
    try:
        cards = client.get("/models").get("data") or []
        base = next((card.get("parent") for card in cards if card.get("id") == model), None)
        answers = [client.post(COMPLETIONS, _ADAPTER_TRIAL | {"model": name}) for name in (model, base)] if base else []
    except RequestFailed:  # a proxy may pass on only chat
        return
    chances = [choice.get("logprobs") for answer in answers for choice in dialects.choices_of(answer)]
    if len(chances) == 2 and chances[0] and chances[0] == chances[1]:
        raise FactgapError(
            f"The adapter {model} changes no logit at {url}, so {base} would answer in its place.",
            "Merge it with `factgap export`, and serve the result.",
        )
