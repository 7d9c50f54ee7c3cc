"""Finds how a model would fare on a question by following only the answers that can still be right.

The greedy answer and every sample walk down one tree of continuations, whose nodes are run once. Each sample picks its
branch with a random number of its own, so the number of right samples has exactly the distribution of plain sampling.

All the nodes of a pass take their step together, in array operations on the model's device. Python sees only whole
answers, to judge them. `tests/plain_tree.py` is the same walk, a node at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from factgap_core.engines.allocator import seldom_collected
from factgap_core.engines.interface import Outcome, TreeSettings
from factgap_core.engines.local.generation import candidates
from factgap_core.engines.local.match_table import Matchers, MatchTable, TokenTable
from factgap_core.engines.local.prefix_cache import Pass, PrefixCache
from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.text.matching import shows_knowledge

_Decode = Callable[[tuple[int, ...]], str]


@dataclass(frozen=True)
class TreeQuestion:
    fact: Fact
    prompt: list[int]
    seed: int
    """Decides this question's samples, whatever else is in its batch."""


class _Nodes(NamedTuple):
    """Each field has a row for each node."""

    question: Tensor
    draws: Tensor
    """The row of the question's random numbers."""
    depth: Tensor
    written: Tensor
    """[node, depth]: the answer's tokens so far, and then zeros."""
    probability: Tensor
    greedy: Tensor
    samples: Tensor
    """[node, sample]: whether it came this way."""

    def followed_by(self, others: "_Nodes") -> "_Nodes":
        return _Nodes(*(torch.cat(parts) for parts in zip(self, others, strict=True)))

    def only(self, kept: Tensor) -> "_Nodes":
        rows = kept.nonzero()[:, 0]
        return _Nodes(*(field[rows] for field in self))


@dataclass(frozen=True)
class AnswerTree:
    cache: PrefixCache
    tokens: Tokens
    settings: TreeSettings

    @cached_property
    def _token_table(self) -> TokenTable:
        device = self.cache.model.device
        return TokenTable(self.tokens, torch.device("cpu") if device.type == "mps" else device)  # which lacks float64

    @cached_property
    def _decode(self) -> _Decode:
        return lru_cache(maxsize=1 << 16)(self.tokens.decode)  # the same answers come up under every prompt set

    @seldom_collected()
    def outcomes(self, questions: Sequence[TreeQuestion]) -> list[Outcome]:
        if not questions:
            return []
        walk = _Walk(questions, self._decode, self._token_table, self.settings)
        for step in self.cache.passes(
            [question.prompt for question in questions], self.settings.decoding.answer_tokens
        ):
            walk.advance(step)
        return walk.outcomes()


class _Walk:
    """The trees of some questions, from one pass to the next."""

    def __init__(
        self, questions: Sequence[TreeQuestion], decode: _Decode, token_table: TokenTable, settings: TreeSettings
    ) -> None:
        self._questions, self._decode, self._settings, self._device = questions, decode, settings, token_table.device
        self._table = MatchTable([question.fact for question in questions], token_table)
        self._draws = self._random_numbers([])
        """[question, sample, depth], for the questions that are still running."""
        self._nodes, self._matchers = self._roots([])
        self._outcomes = [Outcome() for _ in questions]
        self._unexplored = np.zeros(len(questions))

    def advance(self, step: Pass) -> None:
        nodes, matchers = self._joined_by(step.begun.tolist())
        decoding = self._settings.decoding
        offered = candidates(step.logits, decoding.temperature, decoding.top_k or step.logits.shape[-1])
        best, tokens, chances = (part.to(self._device) for part in offered)

        hopeful = self._table.children(matchers, tokens)
        parents, columns = hopeful.parents, hopeful.columns
        token, chance, depth = tokens[parents, columns], chances[parents, columns].double(), nodes.depth[parents]
        ended = hopeful.ends_answer | (depth + 1 == decoding.answer_tokens)
        possible = (chance != 0) & (hopeful.complete | ~ended)

        # The tokens that can still be right share out the random numbers from 0 up. A sample beyond them went wrong.
        shares = chance.new_zeros(tokens.shape).index_put_((parents, columns), chance * possible)
        taken = torch.searchsorted(shares.cumsum(1), self._draws[nodes.draws, :, nodes.depth], right=True)
        children = _Nodes(
            question=nodes.question[parents],
            draws=nodes.draws[parents],
            depth=depth + 1,
            written=nodes.written[parents].scatter_(1, depth[:, None], token[:, None]),
            probability=nodes.probability[parents] * chance,
            greedy=nodes.greedy[parents] & (token == best[parents]),
            samples=nodes.samples[parents] & (taken[parents] == columns[:, None]),
        )

        is_worth_a_pass = children.greedy | children.samples.any(1) | (children.probability >= self._settings.faint)
        followed, left = possible & ~ended & is_worth_a_pass, possible & ~ended & ~is_worth_a_pass
        step.extend(parents[followed].cpu().numpy(), token[followed].cpu().numpy())
        self._nodes, self._matchers = children.only(followed), hopeful.matchers.only(followed)
        # On the host, since a GPU would add them in any order, and round differently from run to run.
        np.add.at(self._unexplored, children.question[left].cpu().numpy(), children.probability[left].cpu().numpy())
        self._judge(children.only(possible & ended))

    def outcomes(self) -> list[Outcome]:
        for outcome, unexplored in zip(self._outcomes, self._unexplored.tolist(), strict=True):
            outcome.p_unexplored = unexplored
        return self._outcomes

    def _joined_by(self, begun: list[int]) -> tuple[_Nodes, Matchers]:
        """The nodes of a pass: those that went on, and then the roots of these questions."""
        if not begun:
            return self._nodes, self._matchers
        new_draws = self._random_numbers(begun)  # first, while a GPU is still busy with the pass
        running, rows = self._nodes.draws.unique_consecutive(return_inverse=True)
        self._draws = torch.cat([self._draws[running], new_draws])
        roots, matchers = self._roots(begun, first_row=len(running))
        return self._nodes._replace(draws=rows).followed_by(roots), self._matchers.followed_by(matchers)

    def _random_numbers(self, indexes: list[int]) -> Tensor:
        draws = np.empty((len(indexes), self._settings.samples, self._settings.decoding.answer_tokens))
        for index, own in zip(indexes, draws, strict=True):
            np.random.default_rng(self._questions[index].seed).random(out=own)
        return torch.from_numpy(draws).to(self._device)

    def _roots(self, indexes: list[int], first_row: int = 0) -> tuple[_Nodes, Matchers]:
        questions, count = torch.tensor(indexes, dtype=torch.long, device=self._device), len(indexes)
        nodes = _Nodes(
            question=questions,
            draws=torch.arange(first_row, first_row + count, device=self._device),
            depth=questions.new_zeros(count),
            written=questions.new_zeros(count, self._settings.decoding.answer_tokens),
            probability=questions.new_ones(count, dtype=torch.float64),
            greedy=questions.new_ones(count, dtype=torch.bool),
            samples=questions.new_ones(count, self._settings.samples, dtype=torch.bool),
        )
        return nodes, self._table.roots(questions)

    def _judge(self, answers: _Nodes) -> None:
        fields = answers.question, answers.depth, answers.written, answers.probability, answers.greedy
        rows = zip(*(field.tolist() for field in (*fields, answers.samples.sum(1))), strict=True)
        for question, length, written, probability, greedy, samples in rows:
            text = self._decode(tuple(written[:length])).partition("\n")[0]
            if shows_knowledge(text, self._questions[question].fact):
                outcome = self._outcomes[question]
                outcome.greedy_correct |= greedy
                outcome.samples_correct += samples
                outcome.p_correct += probability
