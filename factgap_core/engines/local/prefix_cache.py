"""Runs many prompts, and trees of continuations after them, over one copy of each beginning that they share.

Each forward pass holds whatever is still being written, and as many new prompts as there is room for. Nothing here
knows about text.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from transformers import PreTrainedModel

from factgap_core.engines.local.attention import Cohort, Name, Prefix, Scope, attending, has_plain_attention
from factgap_core.engines.local.cpu import replaced
from factgap_core.engines.local.fused import fast_forwards
from factgap_core.engines.local.recurrence import RecurrentPass, recurrent_layers
from factgap_core.engines.models.weights import trial_tokens
from factgap_core.engines.prefix_groups import group_by_length, group_by_prefix, shared_length

_LONGEST = 4096  # attention scores are held whole, so longer texts are better served by the model's own kernels


class _Room(NamedTuple):
    rows: int
    """Prompts in a cohort."""
    tokens: int
    """In a pass."""
    cohorts: int
    """In a pass."""
    overhead: int
    """What a further cohort adds to a pass, in tokens of the same cost."""
    widens_values: bool = True
    """Whether values are held in float32, as keys are. A CPU's small products are no faster in low precision."""


_ON_CUDA = _Room(rows=2048, tokens=24576, cohorts=6, overhead=128, widens_values=False)
_ELSEWHERE = _Room(rows=256, tokens=1024, cohorts=16, overhead=4)


class _Batch(NamedTuple):
    """A cohort that has not begun."""

    prefix: list[int]
    prompts: dict[int, list[int]]
    tokens: int
    slots_a_row: int


class Pass:
    """Its *nodes* are prompts with the tokens written after them so far.

    First come those that `extend` added to the pass before, in that order. Then come the prompts that have just begun.
    """

    def __init__(self, begun: np.ndarray, logits: Tensor) -> None:
        self.begun = begun
        """The indexes of those prompts."""
        self.logits = logits
        """For each node, of the token that follows it."""
        self.parents = self.tokens = self.depths = np.zeros(0, int)

    def extend(self, parents: ArrayLike, tokens: ArrayLike, depths: ArrayLike = 0) -> None:
        """Have the next pass run each token after the node with that index. The indexes must not descend.

        A token with a depth has the so many tokens before it in between: that is a draft of what follows the node.
        Call this once. A prompt with no node extended is finished.
        """
        self.parents, self.tokens = np.asarray(parents, int), np.asarray(tokens, int)
        self.depths = np.broadcast_to(depths, self.tokens.shape)
        assert (np.diff(self.parents) >= 0).all()


class PrefixCache:
    """Use `PrefixCache.of`, which checks the model first. It holds for the weights as they are now."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.reach = min(_LONGEST, getattr(model.config.get_text_config(), "sliding_window", None) or _LONGEST)
        """The longest text served. Within its window, any sliding layer is an ordinary one."""
        self._room = _ON_CUDA if model.device.type == "cuda" else _ELSEWHERE
        self.forwards = fast_forwards(model)
        self._recurrent = recurrent_layers(model)
        self.takes_drafts = not self._recurrent
        """Whether a token may follow another of the same pass."""
        self._token_bytes: dict[Name, int] = {}
        self._windows: dict[int, int | None] = {}  # as each layer gave it to the attention function

    @classmethod
    def of(cls, model: PreTrainedModel) -> "PrefixCache | None":
        """A cache for the model, or None unless a small trial gives the logits of the model's own forward pass."""
        config = model.config.get_text_config()
        if not has_plain_attention(model, but_for=len(recurrent_layers(model))):
            return None
        cache = cls(model)
        if cache.reach < 6:
            return None
        texts = [trial_tokens(model, 0, 1, *rest) for rest in ((2, 3, 4, 8), (5, 6, 7, 9), (5, 6, 7, 10))]
        try:
            passes = cache.passes([text[:-1] for text in texts[:2]], 1)
            next(passes).extend([0, 1, 1], [text[-1] for text in texts])
            ours = next(passes).logits
            with torch.no_grad():
                plain = model(input_ids=torch.tensor(texts, device=model.device), use_cache=False).logits[:, -1].float()
        except (TypeError, ValueError, RuntimeError, AttributeError):  # an unforeseen architecture, or no memory left
            return None
        exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
        agrees = (ours - plain).norm() <= (1e-3 if exact else 0.1) * plain.norm()
        if not agrees or len({layer for layer, _ in cache._token_bytes}) != config.num_hidden_layers:
            return None
        if cache._knows_its_windows():
            cache.reach = _LONGEST
        return cache

    def _knows_its_windows(self) -> bool:
        """Some models put their window only in a mask, which we do not get, and which no short trial would miss."""
        config = self.model.config.get_text_config()
        kinds, window = getattr(config, "layer_types", None), getattr(config, "sliding_window", None)
        if not kinds:
            return False
        return all(own == (window if kinds[i] == "sliding_attention" else None) for i, own in self._windows.items())

    def passes(self, prompts: Sequence[list[int]], new_tokens: int | Sequence[int]) -> Iterator[Pass]:
        """Forward passes until every prompt is finished. Memory is planned for `new_tokens` after each.

        Those with most begin first, so that their last tokens share passes with the others.
        """
        on_cuda = self.model.device.type == "cuda"
        memory = _free_cuda_memory(self.model.device) // 4 if on_cuda else psutil.virtual_memory().total // 8
        most_slots = memory // (sum(self._token_bytes.values()) or 1)
        each_needs = np.broadcast_to(new_tokens, len(prompts))
        waiting: deque[_Batch] = deque()
        for need in np.unique(each_needs)[::-1].tolist():
            alike = np.flatnonzero(each_needs == need).tolist()
            for batch in self._batches([prompts[index] for index in alike], need, most_slots // 2):
                waiting.append(batch._replace(prompts={alike[place]: ids for place, ids in batch.prompts.items()}))
        running: dict[Cohort, int] = {}  # with the slots that each of its rows may need
        prefix = None
        while running or waiting:
            prefixes: list[Prefix] = []
            begun: list[int] = []
            tokens = sum(len(cohort.tokens) for cohort in running)
            slots = sum(len(cohort) * each + len(cohort.prefix.ids) for cohort, each in running.items())
            while waiting and len(running) < self._room.cohorts:
                batch = waiting[0]
                is_new = prefix is None or prefix.ids != batch.prefix
                tokens += batch.tokens + is_new * len(batch.prefix)
                slots += len(batch.prompts) * batch.slots_a_row + len(batch.prefix)
                if running and (tokens > 1.5 * self._room.tokens or slots > most_slots):
                    break
                if is_new or prefix is None:
                    prefix = Prefix(batch.prefix, prefix)
                    prefixes += [prefix] if prefix.ids else []
                cohort = Cohort(prefix, list(waiting.popleft().prompts.values()), self.model.device)
                running[cohort] = batch.slots_a_row
                begun += batch.prompts
            step = Pass(np.array(begun, int), self._forward(prefixes, list(running)))
            yield step
            running = {cohort: running[cohort] for cohort in _extended(list(running), step)}

    def _batches(self, prompts: Sequence[list[int]], new_tokens: int, most_slots: int) -> Iterator[_Batch]:
        """Prompts that share a beginning, are of like length, and fit in a pass and in memory."""

        def batch(indexes: list[int]) -> _Batch:
            own = [len(prompts[i]) - len(prefix) for i in indexes]
            return _Batch(prefix, {i: prompts[i] for i in indexes}, sum(own), own[-1] + new_tokens)

        # Replies seldom run to their limit, so a cohort is counted as a dozen passes at most.
        for group in group_by_prefix(prompts, self._room.overhead * min(new_tokens + 1, 12)):
            prefix = prompts[group[0]][: shared_length([prompts[i] for i in group])]
            for places in group_by_length([len(prompts[i]) - len(prefix) for i in group]):
                indexes: list[int] = []
                for index in (group[place] for place in places):
                    rows, own = len(indexes) + 1, len(prompts[index]) - len(prefix)
                    too_many = rows > self._room.rows or rows * own > self._room.tokens
                    if indexes and (too_many or rows * (own + new_tokens) > most_slots):
                        yield batch(indexes)
                        indexes = []
                    indexes.append(index)
                yield batch(indexes)

    def _forward(self, prefixes: list[Prefix], cohorts: list[Cohort]) -> Tensor:
        """The logits after each cohort's nodes."""
        segments: list[Prefix | Cohort] = [*prefixes, *cohorts]
        sizes = [len(segment.tokens) for segment in segments]
        starts = np.cumsum([0, *sizes])
        wanted = [start + cohort.wanted for start, cohort in zip(starts[len(prefixes) : -1], cohorts, strict=True)]
        numbers = [segment.tokens for segment in segments] + [segment.positions for segment in segments] + wanted

        def attend(scope: Scope, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            value = value.float() if self._room.widens_values else value
            self._token_bytes[scope.layer, "keys"] = key[:, 0].nbytes + value[:, 0].nbytes
            self._windows[scope.layer] = scope.window
            parts = zip(segments, *(whole.split(sizes, 1) for whole in (query, key, value)), strict=True)
            return torch.cat([segment.attend(scope, *part).transpose(0, 1) for segment, *part in parts])

        inputs, length = torch.from_numpy(np.concatenate(numbers)).to(self.model.device), sum(sizes)
        forwards = self.forwards | RecurrentPass(segments, self._token_bytes).forwards(self._recurrent)
        with torch.no_grad(), attending(self.model, _cached_attention), replaced(forwards):
            output = self.model(
                input_ids=inputs[None, :length],
                position_ids=inputs[None, length : 2 * length],
                logits_to_keep=inputs[2 * length :],
                use_cache=False,
                attend=attend,
            )
        for prefix in prefixes:
            prefix.passed()
        return output.logits[0].float()


def _extended(cohorts: list[Cohort], step: Pass) -> list[Cohort]:
    """Give each cohort the tokens that follow its own nodes. Those that get none are left out."""
    firsts = np.cumsum([0, *(len(cohort.wanted) for cohort in cohorts)])
    going = []
    for cohort, first, (start, end) in zip(
        cohorts, firsts[:-1], pairwise(step.parents.searchsorted(firsts)), strict=True
    ):
        if start < end:
            cohort.extend(step.parents[start:end] - first, step.tokens[start:end], step.depths[start:end])
            going.append(cohort)
    return going


def _cached_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """Between transformers' layout and ours.

    Scores are float32 on every device. Qwen2's biases make them so large that bfloat16 would round away the differences
    between them, which are all that the softmax sees.
    """
    sinks = None if options.get("s_aux") is None else options["s_aux"].float().view(key.shape[1], -1)
    scope = Scope(module.layer_idx, options.get("sliding_window"), sinks)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    scaled = (query[0].float() * scale).unflatten(0, (key.shape[1], -1)).transpose(1, 2)
    with torch.autocast(query.device.type, enabled=False):
        output = options["attend"](scope, scaled, key[0].float(), value[0])
    return output.flatten(1, 2)[None].to(value.dtype), None


def _free_cuda_memory(device: torch.device) -> int:
    """What torch holds in reserve is free for this purpose too."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
