"""The guard: a second loss, which holds a model to what it was on other prompts while it learns.

It is the KL divergence from the model's own first state, over the tokens of its own replies. That state is noted once,
as the likeliest tokens in each place and the chance of any other. So it costs no second model and no second pass.

Most harm is a change of mode, such as a bare name where the model wrote a sentence, and shows in a reply's first token.
So besides a few whole replies, each step has many *openings*, which cost only their prompts.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from factgap.training.batches import Example, sent
from factgap.training.settings import Guard

LIKELIEST = 32
_LEAST = 1e-5
"""Rounding leaves the chance of "any other" uncertain by about so much."""
_HELD_BACK_SHARE, _MOST_HELD_BACK = 0.1, 48
_OPENINGS_SAY = 0.2
"""Against that of the whole replies. One first token is far more often disturbed than any other."""
_USUAL_ANSWER = 6
"""In tokens. Each taught token has the same say, so that a long answer is learned as well as a short one."""
_GOOD_ENOUGH = 0.15
"""A taught token with a lower loss is left alone. Making it likelier still would only move the model further."""

Reference = tuple[Tensor, Tensor]
"""For each token of a reply: the log-probabilities of the likeliest tokens, and their ids."""


@dataclass
class Guarding:
    settings: Guard
    rows: Sequence[Example]
    held_back: Sequence[Example]
    """They are never trained on, and so show the drift on prompts that the guard does not know."""
    references: dict[int, Reference] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Guard, examples: Sequence[Example]) -> "Guarding":
        """The same whatever the examples' order. There must be two or more."""
        shuffled = random.Random(0).sample(sorted(examples), len(examples))
        numbered = [replace(example, reference=number) for number, example in enumerate(shuffled)]
        held = min(max(round(_HELD_BACK_SHARE * len(numbered)), 1), _MOST_HELD_BACK)
        return cls(settings, numbered[held:], numbered[:held])

    def with_guard(self, taught: Sequence[Example], weight: float, seed: int, step: int) -> list[Example]:
        """A step's examples, each with the weight of its tokens."""
        replies = self._next(self.settings.replies, step, f"replies {seed}")
        openings = self._next(self.settings.openings, step, f"openings {seed}")
        tokens = sum(len(row.answer) for row in replies)
        return [
            *(replace(row, weight=1 / (_USUAL_ANSWER * len(taught))) for row in taught),
            *(replace(row, weight=weight / tokens) for row in replies),
            *(replace(row, answer=row.answer[:1], weight=_OPENINGS_SAY * weight / len(openings)) for row in openings),
        ]

    def losses(self, logits: Tensor, targets: Tensor, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """The weighted loss to descend, and the plain sum of the taught tokens' losses."""
        logprobs = logits.log_softmax(-1)
        of_tokens = [(one.reference >= 0, one.weight) for one in examples for _ in one.answer]
        is_guarded = sent([guarded for guarded, _ in of_tokens], logits.device)
        weights = sent([weight for _, weight in of_tokens], logits.device)
        surprise = -logprobs.gather(-1, targets[:, None])[:, 0]
        losses = torch.where(is_guarded, self.divergences(logprobs, examples), (surprise - _GOOD_ENOUGH).relu())
        return (weights * losses).sum(), (surprise.detach() * ~is_guarded).sum()

    def divergences(self, logprobs: Tensor, examples: Sequence[Example]) -> Tensor:
        """Of each token. That of a taught one means nothing."""
        any_place = tuple(part[:1] for part in self.references[0])
        own = [
            tuple(part[: len(one.answer)] for part in self.references[one.reference])
            if one.reference >= 0
            else tuple(part.expand(len(one.answer), -1) for part in any_place)
            for one in examples
        ]
        then, ids = (sent(torch.cat(parts), logprobs.device) for parts in zip(*own, strict=True))
        now = logprobs.gather(-1, ids)
        other_then, other_now = ((1 - one.exp().sum(-1)).clamp_min(_LEAST) for one in (then, now))
        return (then.exp() * (then - now)).sum(-1) + other_then * (other_then.log() - other_now.log())

    def _next(self, count: int, step: int, salt: str) -> list[Example]:
        """Every row has its turn before any has another."""
        size = len(self.rows)
        places = [divmod(place, size) for place in range(step * count, (step + 1) * count)]
        turns = {turn for turn, _ in places}
        orders = {turn: random.Random(f"{salt} {turn}").sample(range(size), size) for turn in turns}
        return [self.rows[orders[turn][place]] for turn, place in places]


def turn_off_dropout(model: torch.nn.Module) -> None:
    """The guard would take its noise for drift. The model stays in training mode, which checkpointing needs."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():  # attention mostly keeps its rate as a number
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, 0.0)


def references_of(logits: Tensor, examples: Sequence[Example]) -> dict[int, Reference]:
    top = logits.log_softmax(-1).topk(min(LIKELIEST, logits.shape[-1]))
    logprobs, ids = (part.cpu().split([len(example.answer) for example in examples]) for part in top)
    return {one.reference: (own.clone(), its.clone()) for one, own, its in zip(examples, logprobs, ids, strict=True)}
