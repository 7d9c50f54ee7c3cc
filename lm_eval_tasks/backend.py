"""The two back ends for local weights.

`TrainedHFLM` is the harness's `hf`, loading a model as the rest of factgap does. By itself `hf` knows neither
`NAME@REVISION` nor an adapter as `pretrained`, and only warns of weights that fit no layer.

`FactgapLM` is `--model factgap`: the same, with a shared prompt prefix run once and finished replies dropped at once.
It takes the arguments of `hf`, gives the same answers, and hands to `hf` whatever it has no faster way to do.
"""

from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs

from factgap_core.engines.interface import Request, Verbatim
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.local.likelihood import NextTokens
from factgap_core.engines.models.adapters import Adapter
from factgap_core.engines.models.load_errors import explain_load_errors
from factgap_core.engines.models.loading import best_device, find_model, load_config, load_tokenizer
from factgap_core.engines.models.memory import explain_out_of_memory, results_in_batches_that_fit
from factgap_core.engines.models.model_source import model_file, on_base
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.models.weights import language_model_class, whole_model
from factgap_core.facts import LETTERS
from factgap_core.model_names import at_revision, remote_code_is_trusted, trusting_remote_code
from factgap_core.prompts import Limits
from lm_eval_tasks import adapter

# Settings that leave a greedy reply alone, whatever their value, and those that do so at this value.
_IDLE = {"do_sample", "temperature", "top_k", "top_p", "min_p", "max_length", "max_new_tokens", "use_cache"}
_IDLE |= {"bos_token_id", "eos_token_id", "pad_token_id", "cache_implementation", "transformers_version"}
_IDLE |= {"_from_model_config", "output_attentions", "output_hidden_states"}
_NEUTRAL = {"repetition_penalty": 1.0, "num_beams": 1}

Scored = tuple[Any, list[int], list[int]]  # the request's strings, its context's ids, its continuation's ids


class TrainedHFLM(HFLM):
    AUTO_MODEL_CLASS: Any

    def __init__(self, pretrained: Any, **arguments: Any) -> None:
        if not isinstance(pretrained, str):
            super().__init__(pretrained, **arguments)
            return
        name = at_revision(pretrained, arguments.pop("revision", None))
        with trusting_remote_code(arguments.get("trust_remote_code") is True), explain_load_errors(name):
            peft = arguments.pop("peft", None)
            source = find_model(on_base(peft, name) if peft else name)
            self._adapter = Adapter(peft or name, source.adapter) if source.adapter else None
            if remote_code_is_trusted():
                arguments["trust_remote_code"] = True
            if not arguments.keys() & {"gguf_file", "subfolder"}:  # which only the back end knows how to read
                load_config(name)  # for its refusals
            # The back end would take the base's tokenizer, or mistral-common's, which has no chat template.
            if source.adapter or (find_spec("mistral_common") and model_file(name, "tekken.json")):
                arguments["tokenizer"] = arguments.get("tokenizer") or load_tokenizer(name)
            with explain_out_of_memory(f"while {name} was loading"):
                super().__init__(source.weights, revision=source.revision or "main", **arguments)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return self._in_batches_that_fit(partial(super().generate_until, disable_tqdm=disable_tqdm), requests)

    def _loglikelihood_tokens(
        self, requests: list[Any], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        ask = partial(super()._loglikelihood_tokens, disable_tqdm=disable_tqdm, override_bs=override_bs)
        return self._in_batches_that_fit(ask, requests)

    def _in_batches_that_fit(self, ask: Callable[[list[Any]], list[Any]], requests: list[Any]) -> list[Any]:
        if self.batch_size == "auto" or self.world_size > 1:  # the harness finds a size, or its processes keep in step
            with explain_out_of_memory("in the harness"):
                return ask(requests)
        return results_in_batches_that_fit(
            lambda indexes: ask([requests[index] for index in indexes]), len(requests), self.batch_size
        )

    def _create_model(self, *given: Any, **options: Any) -> None:
        usual = self.AUTO_MODEL_CLASS
        if self.backend == "causal":
            kind = language_model_class(self.config, bool(self._adapter and self._adapter.was_tuned_with_towers))
            self.AUTO_MODEL_CLASS = SimpleNamespace(from_pretrained=partial(whole_model, kind))
        try:
            super()._create_model(*given, **options)
        finally:
            self.AUTO_MODEL_CLASS = usual
        if self._adapter:
            self._model: Any = self._adapter.to_answer_on(self._model)
            self._adapter = None  # its weights are in the model now


class FactgapLM(TrainedHFLM):
    def __init__(self, pretrained: Any, device: str | None = None, **arguments: Any) -> None:
        if best_device().type != "cuda" and (device is None or device.startswith("cuda")):  # the harness's default
            device = best_device().type
        super().__init__(pretrained, device=device or "cuda", **arguments)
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
