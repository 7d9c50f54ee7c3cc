"""How far a fine-tune has moved from its base on ordinary chat, as a KL divergence in nats a token.

The base model replies greedily to a few requests. At each token of those replies, both models give their chances for
the next one, and KL(base ‖ tuned) is taken. Engines give only the likeliest tokens, so the outcomes are the tokens that
both list, the token that was written, and "any other". Joining outcomes can only lower it.
"""

from collections import Counter
from collections.abc import Sequence
from math import exp

import scipy  # which loads `special` when it is first used

from factgap.analysis.checks.records import Drift
from factgap_core.engines.interface import ScoredToken

CHAT = (  # model-written
    "Hi! How are you today?",
    "I can't sleep at night. Any advice?",
    "Suggest something to cook for dinner.",
    "How can I be more productive at work?",
    "Write a short poem about autumn.",
    "Explain why exercise is good for you.",
    "I had a bad day. Can you cheer me up?",
    "Help me plan a weekend trip.",
    "Write a polite message to cancel a meeting.",
    "What makes a good friend?",
    "Give me an idea for a birthday present.",
    "How should I start to learn programming?",
    "Tell me a short story about a fox.",
    "What are the pros and cons of living in a city?",
    "How do I make a cup of tea?",
    "Write a haiku about the morning.",
)
_LEAST = 1e-6
"""Rounding leaves the chance of "any other" uncertain by about so much."""

Scored = Sequence[Sequence[ScoredToken] | None]
"""One model's likelihoods of each of the base model's replies."""


def drift_of(base: Scored, tuned: Scored) -> Drift | None:
    """None if the models spell no reply in the same tokens."""
    replies = [
        [divergence(*place) for place in zip(ours, theirs, strict=True)]
        for ours, theirs in zip(base, tuned, strict=True)
        if ours and theirs and [token.text for token in ours] == [token.text for token in theirs]
    ]
    tokens = sum(map(len, replies))
    return Drift(kl=sum(map(sum, replies)) / tokens, replies=len(replies), tokens=tokens) if replies else None


def divergence(base: ScoredToken, tuned: ScoredToken) -> float:
    ours, theirs = _chances(base), _chances(tuned)
    shared = sorted(ours.keys() & theirs.keys())
    p, q = ([chances[text] for text in shared] for chances in (ours, theirs))
    return max(float(scipy.special.rel_entr([*p, max(1 - sum(p), _LEAST)], [*q, max(1 - sum(q), _LEAST)]).sum()), 0.0)


def _chances(token: ScoredToken) -> dict[str, float]:
    """Special tokens and parts of a character are spelt alike, and so stay among "any other"."""
    spellings = Counter(text for text, _ in token.likeliest)
    listed = {text: logprob for text, logprob in token.likeliest if spellings[text] == 1} | {token.text: token.logprob}
    return {text: exp(logprob) for text, logprob in listed.items() if text and "\ufffd" not in text}
