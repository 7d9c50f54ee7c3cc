"""Replies from a local model: over the prefix cache, and by plain `generate`, which is their reference."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, PreTrainedModel

from factgap_core.engines.attention import Node
from factgap_core.engines.prefix_cache import PrefixCache
from factgap_core.engines.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.progress import log, progress_bar
from factgap_core.prompts import Limits
from factgap_core.storage import digest

Opening = Callable[[list[int], torch.Tensor], None]
"""Is given some prompts' indexes, and the logits of their replies' first tokens. Plain decoding does not call it."""


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    """Whether the token limit ended it."""


@dataclass(frozen=True)
class Sampling:
    n: int
    temperature: float
    top_k: int | None
    seed: int


def generate(
    model: PreTrainedModel,
    tokens: Tokens,
    prompts: Sequence[list[int]],
    limits: Limits,
    description: str | None = None,
    ends: Collection[int] = (),
    opening: Opening | None = None,
) -> list[Reply]:
    """The greedy reply to each prompt, with a progress bar if it has a `description`. `ends` adds to `tokens.ends`."""
    ending = _Ending(tokens, limits, tokens.ends | frozenset(ends))
    return [reply for (reply,) in _replies(model, prompts, ending, None, description, opening)]


def sample(
    model: PreTrainedModel, tokens: Tokens, prompts: Sequence[list[int]], limits: Limits, sampling: Sampling
) -> list[list[Reply]]:
    """Each prompt's samples. They have the distribution of `generate_plainly`'s, from other random numbers."""
    if sampling.top_k is None:
        return generate_plainly(model, tokens, prompts, limits, sampling)
    return _replies(model, prompts, _Ending(tokens, limits, tokens.ends), sampling, None)


def generate_plainly(
    model: PreTrainedModel,
    tokens: Tokens,
    prompts: Sequence[list[int]],
    limits: Limits,
    sampling: Sampling | None = None,
    batch_size: int = 64,
) -> list[list[Reply]]:
    """Each prompt's samples, or its one greedy reply, from transformers' own `generate`."""
    check_context(model, tokens, prompts, limits)
    replies = dict(_plain(model, prompts, _Ending(tokens, limits, tokens.ends), sampling, batch_size))
    return [replies[index] for index in range(len(prompts))]


def candidates(logits: torch.Tensor, temperature: float, top_k: int) -> Iterator[tuple[int, list[int], list[float]]]:
    """For each row of logits: the greedy token, the tokens that sampling can draw, and their probabilities."""
    k = min(top_k, logits.shape[-1])
    top = logits.topk(min(k + 8, logits.shape[-1]))
    least = top.values[:, k - 1 : k]
    if (top.values[:, -1:] == least).any():  # tokens tied with the k-th stay in, as in transformers
        top = logits.topk(int((logits >= least).sum(-1).max()))
    probabilities = (top.values / temperature).masked_fill(top.values < least, -torch.inf).softmax(-1)
    ids, order = top.indices.sort()  # since rounding may swap two probabilities from one batch size to the next
    return zip(logits.argmax(-1).tolist(), ids.tolist(), probabilities.gather(-1, order).tolist(), strict=True)


def cache_for(
    model: PreTrainedModel, prompts: Sequence[list[int]], limits: Limits, made: PrefixCache | None = None
) -> PrefixCache | None:
    """A prefix cache that can serve these prompts, which may be one `made` before. Otherwise None, with a notice."""
    prefix_cache = made or PrefixCache.of(model)
    if prefix_cache is None:
        notice(f"The prefix cache cannot serve the layers of a {model.config.model_type} model")
    elif max(map(len, prompts), default=0) + limits.max_tokens > prefix_cache.reach:
        notice(f"The prefix cache serves this model up to {prefix_cache.reach} tokens, and some prompts need more")
        return None
    return prefix_cache


@cache
def notice(reason: str) -> None:
    log.warning("%s, so plain decoding is used. It is slower, and gives the same results.", reason)


def check_context(model: PreTrainedModel, tokens: Tokens, prompts: Sequence[list[int]], limits: Limits) -> None:
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    longest = max(prompts, key=len, default=[])
    if context and len(longest) + limits.max_tokens > context:
        raise FactgapError(
            f"A prompt of {len(longest)} tokens, with {limits.max_tokens} for the reply, is longer than the model's "
            f"context of {context}. It ends: {tokens.decode(longest[-24:])!r}",
            "Shorten that question, use fewer demonstrations, or use a model with a longer context.",
        )


@dataclass(frozen=True)
class _Ending:
    tokens: Tokens
    limits: Limits
    ends: frozenset[int]
    _may_stop: dict[int, bool] = field(default_factory=dict)

    def reached(self, ids: Sequence[int]) -> bool:
        """Whether the last token ended the reply. A stop string may be a special token, so those are decoded too."""
        if ids[-1] in self.ends:
            return True
        if ids[-1] not in self._may_stop:
            piece = (self.tokens.pieces or {}).get(ids[-1])
            self._may_stop[ids[-1]] = any(not piece or stop.encode()[-1:] in piece for stop in self.limits.stop)
        if not self._may_stop[ids[-1]]:
            return False
        tail = self.tokens.tokenizer.decode(list(ids[-max(len(stop.encode()) for stop in self.limits.stop) - 1 :]))
        return any(stop in tail for stop in self.limits.stop)

    def reply(self, ids: Sequence[int], ended: bool) -> Reply:
        return Reply(self.limits.cut(self.tokens.decode(ids)), cut_off=not ended)


def _replies(
    model: PreTrainedModel,
    prompts: Sequence[list[int]],
    ending: _Ending,
    sampling: Sampling | None,
    description: str | None,
    opening: Opening | None = None,
) -> list[list[Reply]]:
    check_context(model, ending.tokens, prompts, ending.limits)
    prefix_cache = cache_for(model, prompts, ending.limits)
    if prefix_cache:
        finished = _cached(prefix_cache, prompts, ending, sampling, opening)
    else:
        finished = _plain(model, prompts, ending, sampling)
    replies = {}
    with progress_bar(description or "", len(prompts), "prompt", hidden=description is None) as bar:
        for index, own in finished:
            replies[index] = own
            bar.update()
    return [replies[index] for index in range(len(prompts))]


def _cached(
    prefix_cache: PrefixCache,
    prompts: Sequence[list[int]],
    ending: _Ending,
    sampling: Sampling | None,
    opening: Opening | None,
) -> Iterator[tuple[int, list[Reply]]]:
    """Samples of one prompt share a node for as long as they agree."""
    n, most = sampling.n if sampling else 1, ending.limits.max_tokens
    replies: dict[int, dict[int, Reply]] = defaultdict(dict)
    writers: dict[Node, Sequence[int]] = {}  # which of its prompt's samples have written each node
    for step in prefix_cache.passes(prompts, n * most):
        if opening and (rows := [row for row, node in enumerate(step.nodes) if not node.written]):
            opening([step.nodes[row].prompt for row in rows], step.logits[rows])
        going: dict[Node, Sequence[int]] = {}
        for node, offer in zip(step.nodes, _offers(step.logits, sampling), strict=True):
            numbers = writers.get(node, range(n))
            for token, takers in (_drawn(node, numbers, offer, sampling) if sampling else {offer: numbers}).items():
                ids = (*node.written, token)
                if not (ended := ending.reached(ids)) and len(ids) < most:
                    going[step.extend(node, token)] = takers
                    continue
                own = replies[node.prompt]
                own |= dict.fromkeys(takers, ending.reply(ids, ended))
                if len(own) == n:
                    yield node.prompt, [own[number] for number in range(n)]
        writers = going


def _offers(logits: torch.Tensor, sampling: Sampling | None) -> Iterable[Any]:
    if sampling is None:
        return logits.argmax(-1).tolist()
    return candidates(logits, sampling.temperature, sampling.top_k or logits.shape[-1])


def _drawn(
    node: Node, numbers: Sequence[int], offer: tuple[int, list[int], list[float]], sampling: Sampling
) -> dict[int, list[int]]:
    """The samples that take each token. Their random numbers depend on the prompt's index, and not on its batch."""
    _, tokens, probabilities = offer
    bounds = np.cumsum(probabilities)
    draws = np.random.default_rng([sampling.seed, node.prompt, len(node.written)]).random(sampling.n)
    takers = defaultdict(list)
    for number in numbers:
        takers[tokens[bounds.searchsorted(draws[number] * bounds[-1], "right")]].append(number)
    return takers


def _plain(
    model: PreTrainedModel,
    prompts: Sequence[list[int]],
    ending: _Ending,
    sampling: Sampling | None,
    batch_size: int = 64,
) -> Iterator[tuple[int, list[Reply]]]:
    n = sampling.n if sampling else 1
    config = GenerationConfig(max_new_tokens=ending.limits.max_tokens, pad_token_id=ending.tokens.end, do_sample=False)
    if sampling:
        config.update(do_sample=True, temperature=sampling.temperature, top_k=sampling.top_k or 0, top_p=1.0)
    ordered = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    size = max(batch_size // n, 1)
    for start in range(0, len(ordered), size):
        batch = ordered[start : start + size]
        with torch.random.fork_rng(enabled=sampling is not None):
            if sampling:
                torch.manual_seed(int(digest(sampling.seed, start), 16))
            replies = _plain_batch(model, [prompts[index] for index in batch for _ in range(n)], ending, config)
        for place, index in enumerate(batch):
            yield index, replies[place * n : (place + 1) * n]


def _plain_batch(
    model: PreTrainedModel, prompts: list[list[int]], ending: _Ending, config: GenerationConfig
) -> list[Reply]:
    width = max(map(len, prompts))
    ids = torch.tensor([[ending.tokens.end] * (width - len(p)) + p for p in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=model.device)
    ended: dict[int, list[int]] = {}

    def has_ended(sequences: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        for row, written in enumerate(sequences[:, width:].tolist()):
            if row not in ended and ending.reached(written):
                ended[row] = written
        return torch.tensor([row in ended for row in range(len(prompts))], device=sequences.device)

    base = model.get_base_model() if hasattr(model, "get_base_model") else model  # under a LoRA wrapper
    own, base.generation_config = base.generation_config, config  # or it would fill in whatever ours leaves unset
    try:
        output = base.generate(input_ids=ids, attention_mask=mask, stopping_criteria=[has_ended])
    finally:
        base.generation_config = own
    return [ending.reply(ended.get(row, ids), row in ended) for row, ids in enumerate(output[:, width:].tolist())]
