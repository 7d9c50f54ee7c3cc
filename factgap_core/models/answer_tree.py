"""Finds how a model would fare on a question by following only the answers that can still be right.

The greedy answer and every sample walk down one tree of continuations, whose nodes are run once. Each sample picks its
branch with a random number of its own, so the number of right samples has exactly the distribution of plain sampling.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from factgap_core.facts import Fact
from factgap_core.matching import Outlook, opening_of, shows_knowledge
from factgap_core.models.attention import Node
from factgap_core.models.generation import candidates
from factgap_core.models.prefix_cache import PrefixCache
from factgap_core.models.tokens import Tokens
from factgap_core.protocol import Decoding

_END_OF_ANSWER = re.compile(rb"\n")
_END_OF_LETTER = re.compile(rb"[\n:.)]")  # nothing after a choice's letter changes the verdict


@dataclass(frozen=True)
class Question:
    fact: Fact
    prompt: list[int]
    seed: int
    """Decides this question's samples, whatever else is in its batch."""


@dataclass
class Outcome:
    greedy_correct: bool = False
    samples_correct: int = 0
    p_correct: float = 0.0
    """The chance that one sample is right, short of the branches that were not followed."""
    p_unexplored: float = 0.0
    """The probability of those branches."""


class _Branch(NamedTuple):
    outlook: Outlook
    probability: float
    greedy: bool
    samples: list[list[float]]
    """For each sample that came this way, its random number for each depth."""


class _Piece(NamedTuple):
    """What a token adds to an answer."""

    data: bytes
    ends: bool
    opening: str


@dataclass(frozen=True)
class AnswerTree:
    cache: PrefixCache
    tokens: Tokens
    decoding: Decoding
    samples: int
    faint: float
    """A branch less likely than this is followed only if the greedy answer or a sample takes it."""
    _pieces: dict[bool, dict[int, _Piece]] = field(default_factory=lambda: {False: {}, True: {}})
    """Of the tokens met so far, without and with choices."""

    def outcomes(self, questions: Sequence[Question]) -> list[Outcome]:
        outcomes = [Outcome() for _ in questions]
        branches: dict[Node, _Branch] = {}
        for step in self.cache.passes([question.prompt for question in questions], self.decoding.answer_tokens):
            grown: dict[Node, _Branch] = {}
            offers = candidates(step.logits, self.decoding.temperature, self.decoding.top_k or step.logits.shape[-1])
            for node, offer in zip(step.nodes, offers, strict=True):
                fact, outcome = questions[node.prompt].fact, outcomes[node.prompt]
                branch = branches[node] if node.written else self._root(questions[node.prompt])
                for token, ended, child in self._children(fact, branch, len(node.written), *offer):
                    if ended:
                        if shows_knowledge(self.tokens.decode((*node.written, token)).partition("\n")[0], fact):
                            outcome.greedy_correct |= child.greedy
                            outcome.samples_correct += len(child.samples)
                            outcome.p_correct += child.probability
                    elif child.greedy or child.samples or child.probability >= self.faint:
                        grown[step.extend(node, token)] = child
                    else:
                        outcome.p_unexplored += child.probability
            branches = grown
        return outcomes

    def _root(self, question: Question) -> _Branch:
        draws = np.random.default_rng(question.seed).random((self.samples, self.decoding.answer_tokens))
        return _Branch(Outlook.of(question.fact), 1.0, greedy=True, samples=draws.tolist())

    def _children(
        self, fact: Fact, branch: _Branch, depth: int, best: int, tokens: list[int], probabilities: list[float]
    ) -> Iterator[tuple[int, bool, _Branch]]:
        """The tokens that can still be right, and whether each ends the answer. Samples that none takes went wrong."""
        pieces, openings, low = self._pieces[bool(fact.choices)], branch.outlook.openings, 0.0
        for token, probability in zip(tokens, probabilities, strict=True):
            data, ends, opening = pieces.get(token) or pieces.setdefault(token, self._piece(token, fact))
            if (opening not in openings and not branch.outlook.partial) or not probability:
                continue
            ended = ends or depth + 1 == self.decoding.answer_tokens
            outlook = branch.outlook.after(data)
            if outlook is None or (ended and not outlook.complete):
                continue
            samples = [draws for draws in branch.samples if low <= draws[depth] < low + probability]
            low += probability
            greedy = branch.greedy and token == best
            yield token, ended, _Branch(outlook, branch.probability * probability, greedy, samples)

    def _piece(self, token: int, fact: Fact) -> _Piece:
        end = _END_OF_LETTER if fact.choices else _END_OF_ANSWER
        data, *after_end = end.split((self.tokens.pieces or {}).get(token, b""), maxsplit=1)
        return _Piece(data, bool(after_end) or token in self.tokens.ends, opening_of(data))
