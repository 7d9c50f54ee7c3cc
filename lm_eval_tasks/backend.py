"""`--model factgap`: the `hf` back end, with a shared prompt prefix run once and finished replies dropped at once.

It takes the arguments of `hf`, gives the same answers, and hands to `hf` whatever it has no faster way to do.
"""

from functools import cached_property
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs

from factgap_core.engines.interface import Request, Verbatim
from factgap_core.engines.loading import best_device, explain_load_errors
from factgap_core.engines.local import LocalEngine
from factgap_core.engines.next_token import NextTokens
from factgap_core.engines.tokens import Tokens
from factgap_core.facts import LETTERS
from factgap_core.prompts import Limits
from lm_eval_tasks import adapter
from lm_eval_tasks.model_arguments import for_hf_back_end

# Settings that leave a greedy reply alone, whatever their value, and those that do so at this value.
_IDLE = {"do_sample", "temperature", "top_k", "top_p", "min_p", "max_length", "max_new_tokens", "use_cache"}
_IDLE |= {"bos_token_id", "eos_token_id", "pad_token_id", "cache_implementation", "transformers_version"}
_IDLE |= {"_from_model_config", "output_attentions", "output_hidden_states"}
_NEUTRAL = {"repetition_penalty": 1.0, "num_beams": 1}

Scored = tuple[Any, list[int], list[int]]  # the request's strings, its context's ids, its continuation's ids


class FactgapLM(HFLM):
    def __init__(self, pretrained: Any, device: str | None = None, **arguments: Any) -> None:
        if best_device().type != "cuda" and (device is None or device.startswith("cuda")):  # the harness's default
            device = best_device().type
        given = for_hf_back_end({"pretrained": pretrained, "device": device or "cuda"} | arguments)
        with explain_load_errors(pretrained if isinstance(pretrained, str) else "the model"):
            super().__init__(**given)
        self._owns_weights = isinstance(pretrained, str)  # a caller's model may be trained between two requests

    @cached_property
    def _next_tokens(self) -> NextTokens:
        letters = (space + letter for letter in LETTERS for space in ("", " "))
        return NextTokens([token for text in letters for token in self.tok_encode(text, add_special_tokens=False)])

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self.tokenizer, chat_template=False)

    @property
    def _is_plain_decoder(self) -> bool:
        return self.backend == "causal" and self.think_end_token is None and self.mixed_precision_dtype is None

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        ours = {index: asked for index, request in enumerate(requests) if (asked := self._as_request(request))}
        others = [index for index in range(len(requests)) if index not in ours]
        replies: dict[int, str] = {}
        if ours:
            instances, quiet = [requests[index] for index in ours], disable_tqdm or self.rank > 0
            texts = adapter.answer(self, self._engine(), instances, list(ours.values()), quiet)
            replies.update(zip(ours, texts, strict=True))
        if others:
            texts = super().generate_until([requests[index] for index in others], disable_tqdm)
            replies.update(zip(others, texts, strict=True))
        return [replies[index] for index in range(len(requests))]

    def _engine(self) -> LocalEngine:
        """A new one for each call, since the weights may have changed."""
        engine = LocalEngine.around(self.model, self._tokens)
        engine.context = self.max_length
        ends = self.model.generation_config.eos_token_id
        engine.more_ends = ends if isinstance(ends, list) else [ends]
        engine.first_logits = self._next_tokens.remember if self._owns_weights else None
        return engine

    def _as_request(self, request: Instance) -> Request | None:
        """None leaves it to `hf`, which also cuts a prompt that is too long, with its usual warning."""
        limits = self._greedy_limits(request.args[1])
        if limits is None:
            return None
        ids = self.tok_encode(request.args[0]) or [self.prefix_token_id]
        return Request(Verbatim(ids=ids), limits) if len(ids) + limits.max_tokens <= self.max_length else None

    def _greedy_limits(self, settings: dict[str, Any]) -> Limits | None:
        """The request's limits if it is plain greedy decoding, on this model's `generation_config` too."""
        asked = dict(normalize_gen_kwargs(settings, self.max_gen_toks))
        stop = handle_stop_sequences(asked.pop("until"), eos=self.tokenizer.eos_token)
        limits = Limits(asked.pop("max_gen_toks"), tuple(filter(None, stop)))
        if asked["do_sample"] or "max_length" in asked or not self._is_plain_decoder:
            return None
        effective = self.model.generation_config.to_diff_dict() | asked
        return limits if all(key in _IDLE or value == _NEUTRAL.get(key) for key, value in effective.items()) else None

    def _loglikelihood_tokens(
        self, requests: list[Scored], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        """Continuations of one token, such as a choice's letter, need only the logits after their context."""
        single = [
            index
            for index, (_, ids, more) in enumerate(requests)
            if len(more) == 1 and len(ids) <= self.max_length and self._is_plain_decoder
        ]
        pairs = [(requests[index][1], requests[index][2][0]) for index in single]
        found = self._next_tokens.likelihoods(self.model, pairs, quiet=disable_tqdm or self.rank > 0)
        results = {single[place]: result for place, result in found.items()}
        for index, result in results.items():
            if (strings := requests[index][0]) is not None:
                self.cache_hook.add_partial("loglikelihood", strings, result)
        if others := [index for index in range(len(requests)) if index not in results]:
            plain = super()._loglikelihood_tokens([requests[index] for index in others], disable_tqdm, override_bs)
            results.update(zip(others, plain, strict=True))
        return [results[index] for index in range(len(requests))]
