"""What the local and the vLLM engine share: both are given token ids, made here from the model's own tokenizer."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from factgap_core.engines.allocator import release_memory
from factgap_core.engines.bare_names import identity_in
from factgap_core.engines.interface import LIKELIEST, Continuation, Engine, Reply, Request, ScoredToken, Verbatim
from factgap_core.engines.local.generation import too_long
from factgap_core.engines.local.trial import settled
from factgap_core.engines.models.commits import has_other_weights, weights_identity, weights_of
from factgap_core.engines.models.loading import best_device, context_length, load_config, load_tokenizer, resolve_dtype
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt
from factgap_core.protocol import SWITCHED_OFF
from factgap_core.storage import digest

Scores = list[tuple[float, dict[int, float]]]
"""For each token of a continuation, its log-probability, and those of the likeliest tokens in its place, by id."""


def tokens_of(spec: ModelSpec) -> Tokens:
    """Without trying the model: where the spec leaves it open, a template is used if there is one."""
    tokenizer = load_tokenizer(spec.model)
    return Tokens(tokenizer, bool(tokenizer.chat_template) if spec.chat_template is None else spec.chat_template)


class TokenisingEngine(Engine):
    """A subclass runs token ids. A prompt that does not fit the context never reaches it."""

    knows_tokens = True

    def __init__(self, spec: ModelSpec, store: Store | None = None) -> None:
        self.spec, self._store = spec, store
        self._weights_in_store: tuple[str, ...] = ()
        self.opens_for_trial: Callable[[ModelSpec], Engine] | None = None
        """Where the model is tried, if not in this process."""

    @abstractmethod
    def _generate(self, prompts: list[list[int]], requests: list[Request]) -> Iterator[tuple[int, list[Reply]]]: ...

    @abstractmethod
    def _score(self, pairs: list[tuple[list[int], list[int]]]) -> list[Scores]:
        """For each prompt and continuation."""

    @property
    def name(self) -> str:
        return self.spec.model

    @cached_property
    def identity(self) -> str:
        return self._identity_with(weights_identity(self.spec.model))

    def identity_in(self, store: Store) -> str:
        self._weights_in_store = weights_of(self.spec.model)
        return self._identity_with(identity_in(store, self.spec.model))

    def check_loaded_weights(self) -> None:
        """Call it after loading: a push or a trainer may have replaced the weights that a store has been told of."""
        if self._weights_in_store and has_other_weights(self.spec.model, self._weights_in_store):
            raise FactgapError(f"{self.spec.model} changed while this command ran.", "Run the command again.")

    def _identity_with(self, weights: str) -> str:
        precision = str(resolve_dtype(self.spec.precision, best_device()))
        thoughts = [] if self.thoughts == SWITCHED_OFF else [self.thoughts]
        return digest(weights, precision, self.chat_template, self.spec.method, *thoughts)

    @cached_property
    def settled_spec(self) -> ModelSpec:
        """The spec, with no question left open of how the model is asked."""
        if self.spec.chat_template is False or (self.spec.chat_template and self.spec.thoughts):
            return self.spec
        spec = settled(self.spec, self.tokenizer, self.opens_for_trial or self._opener_for_trial(), self._store)
        if self.spec.method == "vllm":  # the weights that were tried must make room for it
            release_memory()
        return spec

    @abstractmethod
    def _opener_for_trial(self) -> Callable[[ModelSpec], Engine]: ...

    @property
    def chat_template(self) -> bool:
        return bool(self.settled_spec.chat_template) if self.spec.chat_template is None else self.spec.chat_template

    @property
    def thoughts(self) -> str:
        return (self.chat_template and self.settled_spec.thoughts) or SWITCHED_OFF

    @property
    def unusual_way(self) -> list[object]:
        """For a cache's key. Empty if the model is asked as its files suggest, with any thinking switched off."""
        way = [self.chat_template, self.thoughts]
        return [] if way == [bool(self.tokenizer.chat_template), SWITCHED_OFF] else [*way]

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return load_tokenizer(self.spec.model)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.tokenizer, self.chat_template, self.thoughts)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that a prompt and its reply may have together, if there is a limit."""
        return context_length(load_config(self.spec.model))

    @property
    def on_gpu(self) -> bool:
        return best_device().type == "cuda"

    @property
    def gives_likelihoods(self) -> bool:
        return True

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Reply]]]:
        prompts = self.ids_of([request.prompt for request in requests]) if requests else []
        fitting = []
        for index, (ids, request) in enumerate(zip(prompts, requests, strict=True)):
            error = too_long(self.tokens, ids, request.limits, self.context)
            if error:
                yield index, [Reply("", "too_long", error)] * request.n
            else:
                fitting.append(index)
        if fitting:
            for place, replies in self._generate([prompts[i] for i in fitting], [requests[i] for i in fitting]):
                yield fitting[place], replies

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[list[ScoredToken] | None]:
        prompts = self.ids_of([continuation.prompt for continuation in continuations])
        pairs = {
            index: (prompt, self._continuation_ids(continuation))
            for index, (prompt, continuation) in enumerate(zip(prompts, continuations, strict=True))
        }
        pairs = {i: pair for i, pair in pairs.items() if not self.context or sum(map(len, pair)) < self.context}
        found: list[list[ScoredToken] | None] = [None] * len(continuations)
        for index, scores in zip(pairs, self._score(list(pairs.values())) if pairs else [], strict=True):
            texts = self._spelled(pairs[index][1])
            found[index] = [self._scored(text, *score) for text, score in zip(texts, scores, strict=True)]
        return found

    def _scored(self, text: str, logprob: float, likeliest: dict[int, float]) -> ScoredToken:
        pieces = self.tokens.pieces
        ranked = tuple(
            (self.tokens.decode([token]) if pieces is None else pieces.get(token, b"").decode(errors="replace"), value)
            for token, value in sorted(likeliest.items(), key=lambda pair: -pair[1])[:LIKELIEST]
        )
        return ScoredToken(text, logprob, ranked[0][1], ranked)

    def ids_of(self, prompts: Sequence[Prompt | Verbatim | Continuation]) -> list[list[int]]:
        rendered = iter(self.tokens.prompts([prompt for prompt in prompts if isinstance(prompt, Prompt)]))
        return [next(rendered) if isinstance(prompt, Prompt) else self._verbatim_ids(prompt) for prompt in prompts]

    def _verbatim_ids(self, prompt: Verbatim | Continuation) -> list[int]:
        if isinstance(prompt, Continuation):
            return self.ids_of([prompt.prompt])[0] + self._continuation_ids(prompt)
        if prompt.text is not None:
            return self.tokens.encode(prompt.text)
        assert prompt.ids is not None, "only a server is sent bare messages"
        return list(prompt.ids)

    def _continuation_ids(self, continuation: Continuation) -> list[int]:
        """The ids that training would teach, without those that end the turn."""
        if isinstance(continuation.prompt, Prompt):
            return self.tokens.continuation(continuation.prompt, continuation.text)
        return self.tokens.tokenizer.encode(continuation.text, add_special_tokens=False)

    def _spelled(self, ids: list[int]) -> list[str]:
        """The text that each token adds. A character of several tokens belongs to the last of them."""
        pieces = self.tokens.pieces
        if pieces is None:
            texts = [self.tokens.decode(ids[:end]) for end in range(len(ids) + 1)]
            return [texts[place + 1][len(texts[place]) :] for place in range(len(ids))]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(pieces.get(token, b"")) for token in ids]
