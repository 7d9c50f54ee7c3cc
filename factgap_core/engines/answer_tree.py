"""Finds how a model would fare on a question by following only the answers that can still be right.

The greedy answer and every sample walk down one tree of continuations, whose nodes are run once. Each sample picks its
branch with a random number of its own, so the number of right samples has exactly the distribution of plain sampling.
"""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from factgap_core.engines.attention import Node
from factgap_core.engines.generation import candidates
from factgap_core.engines.interface import Outcome, TreeSettings
from factgap_core.engines.prefix_cache import PrefixCache
from factgap_core.engines.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.matching import PrefixMatcher, opening_of, shows_knowledge

_END_OF_ANSWER = re.compile(rb"\n")
_END_OF_LETTER = re.compile(rb"[\n:.)]")  # nothing after a choice's letter changes the verdict


@dataclass(frozen=True)
class TreeQuestion:
    fact: Fact
    prompt: list[int]
    seed: int
    """Decides this question's samples, whatever else is in its batch."""


class _Branch(NamedTuple):
    matcher: PrefixMatcher
    probability: float
    greedy: bool
    samples: list[list[float]]
    """For each sample that came this way, its random number for each depth."""


class _Piece(NamedTuple):
    """What a token adds to an answer."""

    data: bytes
    ends: bool


class _Vocabulary(dict[int, str]):
    """The opening of each token that has been met, and its piece."""

    def __init__(self, tokens: Tokens, end: re.Pattern[bytes]) -> None:
        self._tokens, self._end = tokens, end
        self.pieces: dict[int, _Piece] = {}

    def __missing__(self, token: int) -> str:
        data, *after_end = self._end.split((self._tokens.pieces or {}).get(token, b""), maxsplit=1)
        self.pieces[token] = _Piece(data, bool(after_end) or token in self._tokens.ends)
        return self.setdefault(token, opening_of(data))


@contextmanager
def _uncollected() -> Iterator[None]:
    """A tree makes millions of small objects and no cycles, so the collector would only hold up the GPU."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


@dataclass(frozen=True)
class AnswerTree:
    cache: PrefixCache
    tokens: Tokens
    settings: TreeSettings

    @cached_property
    def _vocabularies(self) -> tuple[_Vocabulary, _Vocabulary]:
        """Without and with choices."""
        return _Vocabulary(self.tokens, _END_OF_ANSWER), _Vocabulary(self.tokens, _END_OF_LETTER)

    @_uncollected()
    def outcomes(self, questions: Sequence[TreeQuestion]) -> list[Outcome]:
        outcomes = [Outcome() for _ in questions]
        branches: dict[Node, _Branch] = {}
        decoding = self.settings.decoding
        for step in self.cache.passes([question.prompt for question in questions], decoding.answer_tokens):
            grown: dict[Node, _Branch] = {}
            offers = candidates(step.logits, decoding.temperature, decoding.top_k or step.logits.shape[-1])
            for node, offer in zip(step.nodes, offers, strict=True):
                fact, outcome = questions[node.prompt].fact, outcomes[node.prompt]
                branch = branches[node] if node.written else self._root(questions[node.prompt])
                children, unexplored = self._children(fact, branch, len(node.written), *offer)
                outcome.p_unexplored += unexplored
                for token, ended, child in children:
                    if not ended:
                        grown[step.extend(node, token)] = child
                    elif shows_knowledge(self.tokens.decode((*node.written, token)).partition("\n")[0], fact):
                        outcome.greedy_correct |= child.greedy
                        outcome.samples_correct += len(child.samples)
                        outcome.p_correct += child.probability
            branches = grown
        return outcomes

    def _root(self, question: TreeQuestion) -> _Branch:
        draws = np.random.default_rng(question.seed).random(
            (self.settings.samples, self.settings.decoding.answer_tokens)
        )
        return _Branch(PrefixMatcher.of(question.fact), 1.0, greedy=True, samples=draws.tolist())

    def _children(
        self, fact: Fact, branch: _Branch, depth: int, best: int, tokens: list[int], probabilities: list[float]
    ) -> tuple[list[tuple[int, bool, _Branch]], float]:
        """The tokens to follow, with whether each ends the answer, and the probability of those that are too faint.

        The tokens that can still be right share out the random numbers from 0 up. A sample beyond them went wrong.
        """
        before, vocabulary = branch.matcher, self._vocabularies[bool(fact.choices)]
        openings, partial, faint = before.openings, before.partial, self.settings.faint
        is_last = depth + 1 == self.settings.decoding.answer_tokens
        waiting = sorted(branch.samples, key=itemgetter(depth), reverse=True)
        children, bound, unexplored = [], 0.0, 0.0
        for token, probability in zip(tokens, probabilities, strict=True):
            if (vocabulary[token] not in openings and not partial) or not probability:
                continue
            data, ends = vocabulary.pieces[token]
            matcher, ended = before.after(data), ends or is_last
            if matcher is None or (ended and not matcher.complete):
                continue
            bound, samples = bound + probability, []
            while waiting and waiting[-1][depth] < bound:
                samples.append(waiting.pop())
            greedy, reached = branch.greedy and token == best, branch.probability * probability
            if ended or greedy or samples or reached >= faint:
                children.append((token, ended, _Branch(matcher, reached, greedy, samples)))
            else:
                unexplored += reached
        return children, unexplored
