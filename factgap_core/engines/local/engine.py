"""The engine that runs transformers in this process, with one copy of the model on each GPU that can hold one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from transformers import PreTrainedModel

from factgap_core.engines.interface import Engine, Outcome, Reply, Request, TreeSettings, Trial
from factgap_core.engines.local.answer_tree import AnswerTree, TreeQuestion
from factgap_core.engines.local.cpu import packed_linears
from factgap_core.engines.local.generation import (
    CutOff,
    FirstLogits,
    decode,
    notice,
    prefix_cache_of,
    served_by,
    too_long,
)
from factgap_core.engines.local.likelihood import score
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.local.tokenising import Scores, TokenisingEngine
from factgap_core.engines.models.loading import context_length, load_copies
from factgap_core.engines.models.memory import in_batches_that_fit, results_in_batches_that_fit
from factgap_core.engines.models.tokens import Tokens
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.prompts import Limits

U = TypeVar("U")


class LocalEngine(TokenisingEngine):
    def __init__(self, spec: ModelSpec, store: Store | None = None) -> None:
        super().__init__(spec, store)
        self.more_ends: Collection[int] = ()
        """Tokens that end a reply besides those of `tokens.ends`."""
        self.first_logits: FirstLogits | None = None
        self.caches: dict[PreTrainedModel, PrefixCache | None] = {}
        self.trees: dict[tuple[PreTrainedModel, TreeSettings], AnswerTree] = {}
        self.cut_off: CutOff = {}

    @classmethod
    def around(cls, model: PreTrainedModel, tokens: Tokens) -> "LocalEngine":
        """For weights that are loaded already. It holds for them as they are now, and has no identity for a store."""
        engine = cls(ModelSpec(model=model.name_or_path, chat_template=tokens.chat_template, thoughts=tokens.thoughts))
        engine.tokenizer = tokens.tokenizer
        engine.copies, engine.tokens, engine.context = [model], tokens, context_length(model.config)
        return engine

    @cached_property
    def copies(self) -> list[PreTrainedModel]:
        copies = load_copies(self.spec.model, self.spec.precision)
        self.check_loaded_weights()
        return copies

    def _opener_for_trial(self) -> Callable[[ModelSpec], Engine]:
        def on_these_weights(spec: ModelSpec) -> Engine:
            engine = LocalEngine(spec.model_copy(update={"method": self.spec.method}))
            engine.copies, engine.tokenizer, engine.caches = self.copies, self.tokenizer, self.caches
            return engine

        return on_these_weights

    def _generate(self, prompts: list[list[int]], requests: list[Request]) -> Iterator[tuple[int, list[Reply]]]:
        def run(model: PreTrainedModel, indexes: Sequence[int]) -> Iterator[tuple[int, list[Reply]]]:
            samplings = [sampling for index in indexes if (sampling := requests[index].sampling)]
            own, limits = [prompts[index] for index in indexes], [requests[index].limits for index in indexes]
            settings = self.cache(model), self.more_ends, self.first_logits
            for place, replies in decode(model, self.tokens, own, limits, samplings, *settings, cut_off=self.cut_off):
                yield indexes[place], replies

        alike: dict[object, list[int]] = {}
        for index, request in enumerate(requests):
            alike.setdefault(request.sampling and replace(request.sampling, seed=0), []).append(index)
        for indexes in alike.values():
            yield from self._on_every_copy(run, indexes)

    def _score(self, pairs: list[tuple[list[int], list[int]]]) -> list[Scores]:
        def run(model: PreTrainedModel, indexes: Sequence[int]) -> list[Scores]:
            cache = self.cache(model)  # it has packed the weights already, which takes time and memory
            forwards = cache.forwards if cache else packed_linears(model)
            return results_in_batches_that_fit(
                lambda some: score(model, [pairs[indexes[place]] for place in some], forwards), len(indexes)
            )

        return list(self._on_every_copy(run, range(len(pairs))))

    def tree_outcomes(self, trials: Sequence[Trial], settings: TreeSettings) -> list[Outcome | None]:
        outcomes: list[Outcome | None] = [None] * len(trials)
        if not (trials and self._has_a_tree(settings)):
            return outcomes
        prompts = self.tokens.prompts([trial.prompt for trial in trials])
        limits = Limits(settings.decoding.answer_tokens)

        def run(model: PreTrainedModel, indexes: Sequence[int]) -> Iterable[tuple[int, Outcome]]:
            cache = self.cache(model)
            served = [
                indexes[place]
                for place in served_by(cache, [prompts[index] for index in indexes], [limits] * len(indexes))
            ]
            if cache is None or not served:
                return []
            if (model, settings) not in self.trees:
                self.trees[model, settings] = AnswerTree(cache, self.tokens, settings)

            def walk(some: list[int]) -> Iterable[tuple[int, Outcome]]:
                questions = [TreeQuestion(trials[index].fact, prompts[index], trials[index].seed) for index in some]
                return zip(some, self.trees[model, settings].outcomes(questions), strict=True)

            return in_batches_that_fit(walk, served)

        fitting = [index for index, ids in enumerate(prompts) if not too_long(self.tokens, ids, limits, self.context)]
        for index, outcome in self._on_every_copy(run, fitting):
            outcomes[index] = outcome
        return outcomes

    def cache(self, model: PreTrainedModel) -> PrefixCache | None:
        """The prefix cache of one copy, or None if plain decoding was asked for or has to do."""
        if self.spec.method == "plain":
            return None
        if model not in self.caches:
            self.caches[model] = prefix_cache_of(model)
        return self.caches[model]

    def _has_a_tree(self, settings: TreeSettings) -> bool:
        if self.spec.method != "tree":
            return False
        if self.tokens.pieces is None:
            notice("The answer tree cannot read this tokenizer's bytes")
        elif settings.decoding.top_k is None:
            notice("The answer tree needs `top_k`")
        return self.tokens.pieces is not None and settings.decoding.top_k is not None

    def _on_every_copy(
        self, work: Callable[[PreTrainedModel, Sequence[int]], Iterable[U]], indexes: Sequence[int]
    ) -> Iterator[U]:
        """Give each copy of the model a run of the indexes, at once, and join what they yield in order."""
        if not indexes:
            return
        if len(self.copies) == 1:
            yield from work(self.copies[0], indexes)
            return
        share = -(-len(indexes) // len(self.copies))
        runs = [indexes[start : start + share] for start in range(0, len(indexes), share)]
        with ThreadPoolExecutor(len(self.copies)) as threads:
            for results in threads.map(lambda model, run: list(work(model, run)), self.copies, runs):
                yield from results
