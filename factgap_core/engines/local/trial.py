"""Puts the trials of `way_of_asking.py` to weights that factgap loads, and keeps the outcome."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from transformers import PreTrainedTokenizerBase

from factgap_core.engines.interface import Continuation, Engine, Reply, Request
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.models.loading import load_config
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.engines.way_of_asking import TRUSTS_TEMPLATES, is_chat_model, thoughts_of
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.prompts import Prompt
from factgap_core.protocol import SWITCHED_OFF
from factgap_core.storage import digest

_CLOSES_A_TURN = math.log(0.01)
"""The least log-probability of the template's own closing token after a reply. A base model's is far lower."""


def settled(
    spec: ModelSpec, tokenizer: PreTrainedTokenizerBase, opened: Callable[[ModelSpec], Engine], store: Store | None
) -> ModelSpec:
    """The spec with `chat_template` and `thoughts` decided. `opened` is called only if the model has to be tried."""

    def asked(chat_template: bool, thoughts: str) -> ModelSpec:
        way = {"chat_template": chat_template, "thoughts": thoughts if chat_template else SWITCHED_OFF}
        return spec.model_copy(update=way | {"taught": ()})

    if not (tokenizer.chat_template or spec.chat_template):
        return asked(False, SWITCHED_OFF)
    tokens = Tokens(tokenizer, chat_template=True)
    context, key = (
        ["way of asking", weights_identity(spec.model)],
        digest(spec.chat_template, spec.thoughts, spec.taught),
    )
    if store and (stored := store.get(context, [key])):
        return asked(*stored[key])
    is_trusted = store and store.get(TRUSTS_TEMPLATES, [None])
    if is_trusted and tokens.model_stops_at_closer and not tokens.trainers_render_otherwise:
        return asked(True, SWITCHED_OFF)

    @cache
    def engine(chat_template: bool, thoughts: str) -> Engine:
        return opened(asked(chat_template, thoughts).model_copy(update={"method": "plain"}))

    try:
        way = _tried(spec, tokens, engine)
    except FactgapError as error:
        if spec.method != "vllm" or not hasattr(load_config(spec.model), "quantization_config"):
            raise
        log.warning("%s It cannot be tried without vLLM, so it is taken for a chat model.", error.cause)
        return asked(True, SWITCHED_OFF)
    if store:
        store.put(context, key, way)
    return asked(*way)


def _tried(spec: ModelSpec, tokens: Tokens, engine: Callable[[bool, str], Engine]) -> tuple[bool, str]:
    def logprobs(thoughts: str, prompt: Prompt, texts: list[str]) -> list[float]:
        scored = engine(True, thoughts).likelihoods([Continuation(prompt, text) for text in texts])
        return [sum(token.logprob for token in own) if own else -math.inf for own in scored]

    thoughts = spec.thoughts or thoughts_of(tokens, logprobs)

    def ask(requests: Sequence[Request], chat: bool) -> list[Reply]:
        return [reply for (reply,) in engine(chat, thoughts).replies(requests)]

    def closes_turn(prompt: Prompt, reply: str) -> bool:
        """A base model may well stop after an answer, but with the token that ends a document."""
        if tokens.model_stops_at_closer:
            return True
        text = reply.removeprefix(tokens.space_before_reply).rstrip("\n") + tokens.closer
        (scored,) = engine(True, thoughts).likelihoods([Continuation(prompt, text)])
        return not scored or scored[-1].logprob > _CLOSES_A_TURN

    return bool(spec.chat_template) or is_chat_model(ask, spec.taught, closes_turn), thoughts
