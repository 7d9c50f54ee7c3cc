"""Replies from a loaded model: over the prefix cache, and by transformers' `generate`, which is their reference.

Both take a sample's random numbers from its request's seed, and use them alike, so they draw the same samples.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import GenerationConfig, PreTrainedModel, TemperatureLogitsWarper, TopKLogitsWarper

from factgap_core.engines.interface import Reply, Sampling
from factgap_core.engines.local.drafts import drafts_after
from factgap_core.engines.local.prefix_cache import PrefixCache
from factgap_core.engines.models.loading import context_length
from factgap_core.engines.models.memory import Batching, in_batches_that_fit, in_one_batch
from factgap_core.engines.models.tokens import Tokens
from factgap_core.progress import log
from factgap_core.prompts import Limits
from factgap_core.storage import digest

FirstLogits = Callable[[list[list[int]], torch.Tensor], None]
"""Is given some prompts, and the logits of their replies' first tokens. Plain decoding does not call it."""

CutOff = dict[str, tuple[int, ...]]
"""One model's greedy replies that reached their limit, by their prompts. With a higher limit they go on from there."""

_MOST_CUT_OFF = 20_000
_PLAIN_TOKENS_A_ROW = 512
"""A plain batch has room for its rows at this length, and so has fewer rows if they are longer."""


def decode(
    model: PreTrainedModel,
    tokens: Tokens,
    prompts: Sequence[list[int]],
    limits: Limits | Sequence[Limits],
    samplings: Sequence[Sampling] = (),
    prefix_cache: PrefixCache | None = None,
    more_ends: Collection[int] = (),
    first_logits: FirstLogits | None = None,
    batch_size: int = 64,
    batching: Batching[Any] = in_batches_that_fit,
    cut_off: CutOff | None = None,
) -> Iterator[tuple[int, list[Reply]]]:
    """Each prompt's index with its replies, as they finish. What the cache cannot serve is decoded plainly.

    `limits` are those of all prompts, or of each. `samplings` is empty for greedy replies. Otherwise each prompt has
    one, and they differ only in their seeds.
    """
    each = [limits] * len(prompts) if isinstance(limits, Limits) else limits
    endings = {own: _Ending(tokens, own, tokens.ends | frozenset(more_ends)) for own in dict.fromkeys(each)}

    def chosen(indexes: list[int]) -> tuple[list[list[int]], list[Sampling]]:
        return [prompts[index] for index in indexes], [samplings[index] for index in indexes if samplings]

    draws_on_every_token = bool(samplings) and samplings[0].top_k is None
    cached = [] if draws_on_every_token else served_by(prefix_cache, prompts, each)
    if prefix_cache:

        def run(indexes: list[int]) -> Iterator[tuple[int, list[Reply]]]:
            own = [endings[each[index]] for index in indexes]
            for place, replies in _cached(prefix_cache, *chosen(indexes), own, first_logits, cut_off):
                yield indexes[place], replies

        yield from batching(run, cached)
    rest = sorted(set(range(len(prompts))) - set(cached))
    for ending in endings.values():
        plain = [index for index in rest if each[index] == ending.limits]
        for place, replies in _plain(model, *chosen(plain), ending, batch_size, batching):
            yield plain[place], replies


def generate(model: PreTrainedModel, tokens: Tokens, prompts: Sequence[list[int]], limits: Limits) -> list[Reply]:
    """The greedy reply to each prompt, from weights that are being trained.

    All prompts take one way, cached or plain, since sharded processes keep in step differently on each.
    """
    for prompt in prompts:
        if error := too_long(tokens, prompt, limits, context_length(model.config)):
            Reply("", "too_long", error).text_or_raise()
    prefix_cache = cache_for(model, prompts, limits)
    replies = dict(decode(model, tokens, prompts, limits, prefix_cache=prefix_cache, batching=in_one_batch))
    return [replies[index][0] for index in range(len(prompts))]


def candidates(logits: torch.Tensor, temperature: float, top_k: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each row of logits: the greedy token, some tokens in order of their ids, and the chance of drawing each."""
    k = min(top_k, logits.shape[-1])
    top = logits.topk(min(k + 8, logits.shape[-1]))
    least = top.values[:, k - 1 : k]
    if (top.values[:, -1:] == least).any():  # tokens tied with the k-th stay in, as in transformers
        top = logits.topk(int((logits >= least).sum(-1).max()))
    probabilities = (top.values / temperature).masked_fill(top.values < least, -torch.inf).softmax(-1)
    ids, order = top.indices.sort()  # since rounding may swap two probabilities from one batch size to the next
    return logits.argmax(-1), ids, probabilities.gather(-1, order)


def prefix_cache_of(model: PreTrainedModel) -> PrefixCache | None:
    """None, with a notice, if it cannot serve this model."""
    prefix_cache = PrefixCache.of(model)
    if prefix_cache is None:
        notice(f"The prefix cache cannot serve the layers of a {model.config.model_type} model")
    return prefix_cache


def cache_for(model: PreTrainedModel, prompts: Sequence[list[int]], limits: Limits) -> PrefixCache | None:
    """A prefix cache that can serve all of these prompts. Otherwise None, with a notice."""
    prefix_cache = prefix_cache_of(model)
    return prefix_cache if len(served_by(prefix_cache, prompts, [limits] * len(prompts))) == len(prompts) else None


def served_by(prefix_cache: PrefixCache | None, prompts: Sequence[list[int]], limits: Sequence[Limits]) -> list[int]:
    """The indexes of the prompts that are short enough for the cache."""
    if prefix_cache is None:
        return []
    served = [i for i, ids in enumerate(prompts) if len(ids) + limits[i].max_tokens <= prefix_cache.reach]
    if len(served) < len(prompts):
        notice(f"The prefix cache serves this model up to {prefix_cache.reach} tokens, and some prompts need more")
    return served


@cache
def notice(reason: str) -> None:
    log.warning("%s, so plain decoding is used. It is slower, and gives the same results.", reason)


def too_long(tokens: Tokens, prompt: list[int], limits: Limits, context: int | None) -> str | None:
    """What to tell the user, if the prompt and its reply do not fit the context."""
    if not context or len(prompt) + limits.max_tokens <= context:
        return None
    return (
        f"A prompt of {len(prompt)} tokens, with {limits.max_tokens} for the reply, is longer than the model's "
        f"context of {context}. It ends: {tokens.decode(prompt[-24:])!r}"
    )


def batches_of_like_length(lengths: Sequence[int], most_rows: int, most_tokens: int) -> Iterator[list[int]]:
    """Batches of indexes, shortest first. Padding never more than doubles a row, so one long row runs alone."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        rows, width = len(batch) + 1, lengths[index]
        if batch and (rows > most_rows or rows * width > most_tokens or width > 2 * lengths[batch[0]] + 32):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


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
        return Reply(self.limits.cut(self.tokens.decode(ids)), "stop" if ended else "length")


class _Node(NamedTuple):
    prompt: int
    written: tuple[int, ...]
    writers: Sequence[int]
    """The prompt's samples that have written this."""
    draft: Sequence[int] = ()
    """A guess at what follows. Each of its tokens has a row of logits too."""


def _cached(
    prefix_cache: PrefixCache,
    prompts: Sequence[list[int]],
    samplings: Sequence[Sampling],
    endings: Sequence[_Ending],
    first_logits: FirstLogits | None,
    cut_off: CutOff | None,
) -> Iterator[tuple[int, list[Reply]]]:
    """Samples of one prompt share a node for as long as they agree. A draft counts as far as it is what is drawn."""
    sampling = samplings[0] if samplings else None
    n, most = sampling.n if sampling else 1, [ending.limits.max_tokens for ending in endings]
    if sampling or first_logits or cut_off is None:
        cut_off = {}
    elif len(cut_off) > _MOST_CUT_OFF:
        cut_off.clear()

    def key(index: int) -> str:
        return digest(prompts[index], endings[index].limits.stop)

    heads = [cut_off.get(key(index), ())[: most[index] - 1] if cut_off else () for index in range(len(prompts))]
    replies: dict[int, dict[int, Reply]] = defaultdict(dict)
    going: list[_Node] = []
    texts = [[*prompt, *head] for prompt, head in zip(prompts, heads, strict=True)]
    for step in prefix_cache.passes(texts, [n * tokens for tokens in most]):
        begun, offers = step.begun.tolist(), _offers(step.logits, sampling)
        if first_logits and begun:
            first_logits([prompts[index] for index in begun], step.logits[-len(begun) :])
        nodes = going + [_Node(index, heads[index], range(n)) for index in begun]
        firsts = accumulate((1 + len(node.draft) for node in nodes), initial=0)
        unread = list(zip(firsts, nodes, strict=False))
        children: list[tuple[int, _Node]] = []
        for place, node in unread:  # which grows
            index, own = node.prompt, replies[node.prompt]
            taken = _drawn(node, offers[place], samplings[index]) if sampling else {offers[place]: node.writers}
            for token, takers in taken.items():
                ids = (*node.written, token)
                if (ended := endings[index].reached(ids)) or len(ids) >= most[index]:
                    own |= dict.fromkeys(takers, endings[index].reply(ids, ended))
                    if not (ended or sampling):
                        cut_off[key(index)] = ids
                    if len(own) == n:
                        yield index, [own[number] for number in range(n)]
                elif node.draft and token == node.draft[0]:
                    unread.append((place + 1, _Node(index, ids, takers, node.draft[1:])))
                else:
                    children.append((place, _Node(index, ids, takers)))
        children.sort(key=itemgetter(0))
        going = [node for _, node in children]
        if prefix_cache.takes_drafts and not sampling:
            drafts = drafts_after([(prompts[node.prompt], node.written) for node in going])
            going = [
                node._replace(draft=draft[: most[node.prompt] - len(node.written) - 1]) if draft else node
                for node, draft in zip(going, drafts, strict=True)
            ]
        chains = [(node.written[-1], *node.draft) for node in going]
        step.extend(
            np.repeat([place for place, _ in children], list(map(len, chains))) if chains else [],
            [token for chain in chains for token in chain],
            [depth for chain in chains for depth in range(len(chain))],
        )


def _offers(logits: torch.Tensor, sampling: Sampling | None) -> list[Any]:
    if sampling is None:
        return logits.argmax(-1).tolist()
    offered = candidates(logits, sampling.temperature, sampling.top_k or logits.shape[-1])
    return list(zip(*(part.tolist() for part in offered), strict=True))


def _drawn(node: _Node, offer: tuple[int, list[int], list[float]], sampling: Sampling) -> dict[int, list[int]]:
    """The samples that take each token."""
    _, tokens, probabilities = offer
    bounds = np.cumsum(probabilities)
    draws = _draws(sampling, len(node.written))
    takers = defaultdict(list)
    for number in node.writers:
        takers[tokens[bounds.searchsorted(draws[number] * bounds[-1], "right")]].append(number)
    return takers


def _draws(sampling: Sampling, depth: int) -> np.ndarray:
    """Each sample's random number for the token at this depth of its reply."""
    return np.random.default_rng([sampling.seed, depth]).random(sampling.n)


def _plain(
    model: PreTrainedModel,
    prompts: list[list[int]],
    samplings: list[Sampling],
    ending: _Ending,
    batch_size: int,
    batching: Batching[Any],
) -> Iterator[tuple[int, list[Reply]]]:
    """Each of a prompt's `n` samples is a row of its own, so that they can take turns."""
    n = samplings[0].n if samplings else 1

    def run(rows: list[int]) -> Iterator[tuple[int, Reply]]:
        lengths = [len(prompts[row // n]) for row in rows]
        for places in batches_of_like_length(lengths, batch_size, batch_size * _PLAIN_TOKENS_A_ROW):
            batch = [rows[place] for place in places]
            samples = [(samplings[row // n], row % n) for row in batch if samplings]
            yield from zip(
                batch, _plain_batch(model, [prompts[row // n] for row in batch], samples, ending), strict=True
            )

    replies: dict[int, dict[int, Reply]] = defaultdict(dict)
    for row, reply in batching(run, range(len(prompts) * n)):
        own = replies[row // n]
        own[row % n] = reply
        if len(own) == n:
            yield row // n, [own[number] for number in range(n)]


def _sampler(samples: list[tuple[Sampling, int]], width: int) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """A logits processor that leaves each row only the token that its random number picks."""
    settings = samples[0][0]
    warpers = [TemperatureLogitsWarper(float(settings.temperature))]
    warpers += [TopKLogitsWarper(settings.top_k)] if settings.top_k else []

    def pick(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for warper in warpers:
            scores = warper(ids, scores)
        bounds = scores.softmax(-1).cumsum(-1)
        depth = ids.shape[1] - width
        draws = {sampling: _draws(sampling, depth) for sampling in {sampling for sampling, _ in samples}}
        # Just under 1, so that rounding to float32 cannot carry a number past the last token.
        shares = bounds.new_tensor([[min(draws[sampling][number], 1 - 1e-6)] for sampling, number in samples])
        picked = torch.searchsorted(bounds, shares * bounds[:, -1:], right=True)
        return torch.full_like(scores, -torch.inf).scatter(-1, picked, 0.0)

    return pick


def _plain_batch(
    model: PreTrainedModel, prompts: list[list[int]], samples: list[tuple[Sampling, int]], ending: _Ending
) -> list[Reply]:
    """`samples` gives each row its sampling and its number among that sampling's `n`. It is empty for greedy rows."""
    config = GenerationConfig(max_new_tokens=ending.limits.max_tokens, pad_token_id=ending.tokens.end, do_sample=False)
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
        output = base.generate(
            input_ids=ids,
            attention_mask=mask,
            stopping_criteria=[has_ended],
            logits_processor=[_sampler(samples, width)] if samples else [],
        )
    finally:
        base.generation_config = own
    return [ending.reply(ended.get(row, ids), row in ended) for row, ids in enumerate(output[:, width:].tolist())]
