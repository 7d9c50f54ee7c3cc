"""`--model factgap`: the `hf` back end, with a shared prompt prefix run once and finished replies dropped at once.

It takes the arguments of `hf`, gives the same answers, and hands to `hf` whatever it has no faster way to do.
"""

from collections import defaultdict
from functools import cached_property, partial
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs
from torch import Tensor

from factgap_core.engines.generation import cache_for, generate
from factgap_core.engines.loading import best_device, explain_load_errors
from factgap_core.engines.tokens import Tokens
from factgap_core.facts import LETTERS
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits
from factgap_core.storage import digest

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
        with explain_load_errors(pretrained if isinstance(pretrained, str) else "the model"):
            super().__init__(pretrained, device=device, **arguments)
        self._owns_weights = isinstance(pretrained, str)  # a caller's model may be trained between two requests
        self._openings: dict[str, tuple[list[float], int]] = {}
        """After each prompt that was generated from: the log-likelihoods of `_letters`, and the likeliest token."""

    @cached_property
    def _letters(self) -> list[int]:
        texts = (space + letter for letter in LETTERS for space in ("", " "))
        return [token for text in texts for token in self.tok_encode(text, add_special_tokens=False)]

    def _keep_openings(self, prompts: list[list[int]], indexes: list[int], logits: Tensor) -> None:
        """A question with choices is asked for a reply and then for each letter's likelihood, and is read once."""
        letters, tops = logits.log_softmax(-1)[:, self._letters].tolist(), logits.argmax(-1).tolist()
        self._openings.update(zip((digest(prompts[i]) for i in indexes), zip(letters, tops, strict=True), strict=True))

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self.tokenizer, chat_template=False)

    @property
    def _is_plain_decoder(self) -> bool:
        return self.backend == "causal" and self.think_end_token is None and self.mixed_precision_dtype is None

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        groups: dict[Limits | None, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            groups[self._greedy_limits(request.args[1])].append(index)
        replies: dict[int, str] = {}
        for limits, indexes in groups.items():
            group = [requests[index] for index in indexes]
            texts = self._greedy(group, limits, disable_tqdm) if limits else super().generate_until(group, disable_tqdm)
            replies.update(zip(indexes, texts, strict=True))
        return [replies[index] for index in range(len(requests))]

    def _greedy_limits(self, settings: dict[str, Any]) -> Limits | None:
        """The request's limits if it is plain greedy decoding, on this model's `generation_config` too."""
        asked = dict(normalize_gen_kwargs(settings, self.max_gen_toks))
        stop = handle_stop_sequences(asked.pop("until"), eos=self.tokenizer.eos_token)
        limits = Limits(asked.pop("max_gen_toks"), tuple(filter(None, stop)))
        if asked["do_sample"] or "max_length" in asked or not self._is_plain_decoder:
            return None
        effective = self.model.generation_config.to_diff_dict() | asked
        return limits if all(key in _IDLE or value == _NEUTRAL.get(key) for key, value in effective.items()) else None

    def _greedy(self, requests: list[Instance], limits: Limits, quiet: bool) -> list[str]:
        contexts = list(dict.fromkeys(request.args[0] for request in requests))  # `_id` and `_known` share questions
        room = self.max_length - limits.max_tokens
        prompts = [self.tok_encode(context) or [self.prefix_token_id] for context in contexts]
        if max(map(len, prompts)) > room:
            return super().generate_until(requests, quiet)  # which cuts them, with its usual warning
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        description = None if quiet or self.rank else "Generating"
        opening = partial(self._keep_openings, prompts) if self._owns_weights else None
        replies = generate(self.model, self._tokens, prompts, limits, description, ends, opening)
        texts = {context: reply.text for context, reply in zip(contexts, replies, strict=True)}
        for request in requests:
            self.cache_hook.add_partial("generate_until", request.args, texts[request.args[0]])
        return [texts[request.args[0]] for request in requests]

    def _loglikelihood_tokens(
        self, requests: list[Scored], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        """Continuations of one token, such as a choice's letter, need only the logits after their context."""
        results: dict[int, tuple[float, bool]] = {}
        asking: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, (_, ids, more) in enumerate(requests):
            if len(more) != 1 or len(ids) > self.max_length:
                continue
            if self._openings and more[0] in self._letters and (kept := self._openings.get(digest(ids))):
                results[index] = kept[0][self._letters.index(more[0])], kept[1] == more[0]
            else:
                asking[tuple(ids)].append(index)
        prompts = [list(ids) for ids in asking]
        cache = cache_for(self.model, prompts, Limits(0)) if prompts and self._is_plain_decoder else None
        if cache:
            with progress_bar("Weighing choices", len(prompts), "prompt", hidden=disable_tqdm or self.rank > 0) as bar:
                for step in cache.passes(prompts, 0):
                    for node, row in zip(step.nodes, step.logits.log_softmax(-1).cpu(), strict=True):
                        for index in asking[tuple(prompts[node.prompt])]:
                            (token,) = requests[index][2]
                            results[index] = float(row[token]), int(row.argmax()) == token
                    bar.update(len(step.nodes))
        self._openings.clear()
        for index, result in results.items():
            if (strings := requests[index][0]) is not None:
                self.cache_hook.add_partial("loglikelihood", strings, result)
        if others := [index for index in range(len(requests)) if index not in results]:
            plain = super()._loglikelihood_tokens([requests[index] for index in others], disable_tqdm, override_bs)
            results.update(zip(others, plain, strict=True))
        return [results[index] for index in range(len(requests))]
