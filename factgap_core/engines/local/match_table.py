"""Which tokens can follow an unfinished answer, for all the nodes of a pass at once.

This is `PrefixMatcher` as tables on a device, and is tested against it. The characters of every right answer lie on one
tape, and those of every token on another. A node has one or more *ways* to go on, and each is a *state*: a place on the
answers' tape, and how much of an article is still to come. Nothing here knows of probabilities or of a model.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Fact
from factgap_core.text.matching import ARTICLES, answer_skeletons, piece_skeleton

_END_OF_ANSWER = re.compile(rb"\n")
_END_OF_LETTER = re.compile(rb"[\n:.)]")  # nothing after a choice's letter changes the verdict

# No skeleton holds white space, so it can mark the tapes.
_AFTER_TOKEN, _AFTER_ANSWER, _NO_CHARACTER = " ", "\n", "\t"

_BITS, _EVERY_BIT = 63, -1

_ARTICLE_RESTS = sorted({article[start:] for article in ARTICLES for start in range(1, len(article) + 1)})
"""What may be left of an article, with nothing first. A state is `place * len(_ARTICLE_RESTS)` plus an index here."""


def _edges() -> list[list[tuple[int, int]]]:
    """For each rest of an article: the characters that lead on, with what each adds to the state.

    Where no article has been begun, the first stands for the answer's own next character.
    """
    edges = [[(ord(_NO_CHARACTER), len(_ARTICLE_RESTS))]]
    edges[0] += [(ord(article[0]), _ARTICLE_RESTS.index(article[1:])) for article in sorted(ARTICLES)]
    for index, rest in enumerate(_ARTICLE_RESTS[1:], 1):
        only = (ord(rest[0]), _ARTICLE_RESTS.index(rest[1:]) - index)
        edges.append([only] + [(ord(_NO_CHARACTER), 0)] * len(ARTICLES))
    return edges


def _openings(skeleton: str) -> int:
    """The characters with which a token can go on in an answer, after any articles, as the bits of a number.

    Characters share their bits, so this lets some hopeless tokens through. One that may be all articles has every bit.
    """
    bits, places = 0, {0}
    for place in range(len(skeleton) + 1):
        if place in places:
            if any(article.startswith(skeleton[place:]) for article in ARTICLES):
                return _EVERY_BIT
            bits |= 1 << ord(skeleton[place]) % _BITS
            places |= {place + len(article) for article in ARTICLES if skeleton.startswith(article, place)}
    return bits


def _tape(text: str, device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32), device=device)


def _at(table: Tensor, indexes: Tensor) -> Tensor:
    """`table[indexes]`, four times as fast on a CPU."""
    return table.index_select(0, indexes.flatten()).view(*indexes.shape, *table.shape[1:])


class _Context(NamedTuple):
    """What decides how a token is read."""

    has_choices: bool
    partial: bytes
    """The first bytes of a character."""


class TokenTable:
    """What each token adds to an answer. A token gets its entry when it is first met in a context."""

    def __init__(self, tokens: Tokens, device: torch.device) -> None:
        self._tokens, self.device = tokens, device
        self._contexts = [_Context(False, b""), _Context(True, b"")]
        self._number_of_context = {context: number for number, context in enumerate(self._contexts)}
        self._entry_of: dict[tuple[int, int], int] = {}  # by the context's number and the token
        self._usual = torch.zeros(2, 0, dtype=torch.long, device=device)  # the same for the first two contexts, or -1
        self.tape = _tape("", device)
        self.starts = torch.zeros(0, dtype=torch.long, device=device)
        """For each entry, where its characters begin on the tape."""
        self.openings = torch.zeros(0, dtype=torch.long, device=device)
        self.ends_answer = torch.zeros(0, dtype=torch.bool, device=device)
        self.next_contexts = torch.zeros(0, dtype=torch.long, device=device)

    def entries(self, contexts: Tensor, tokens: Tensor) -> Tensor:
        """The entry of each of a node's tokens. `contexts` is [node], and `tokens` is [node, candidate]."""
        if (more := int(tokens.max()) + 1 - self._usual.shape[1]) > 0:
            self._usual = torch.nn.functional.pad(self._usual, (0, more), value=-1)
        size, is_usual = self._usual.shape[1], contexts < len(self._usual)
        keys = contexts[:, None] * size + tokens
        entries = _at(self._usual.flatten(), keys * is_usual[:, None]).masked_fill_(~is_usual[:, None], -1)
        missing = (entries < 0).nonzero(as_tuple=True)
        if len(missing[0]):
            distinct, places = keys[missing].unique(return_inverse=True)
            found = self._look_up([divmod(key, size) for key in distinct.tolist()])
            entries[missing] = found[places]
            usual = distinct < self._usual.numel()
            self._usual.put_(distinct[usual], found[usual])
        return entries

    def _look_up(self, keys: list[tuple[int, int]]) -> Tensor:
        new = [key for key in keys if key not in self._entry_of]
        if new:
            self._entry_of.update(zip(new, count(len(self._entry_of)), strict=False))
            texts, ends, contexts = zip(
                *(self._read(self._contexts[number], token) for number, token in new), strict=True
            )
            starts = list(accumulate(map(len, texts[:-1]), initial=len(self.tape)))
            self.tape = torch.cat([self.tape, _tape("".join(texts), self.device)])
            self.starts = torch.cat([self.starts, self.starts.new_tensor(starts)])
            self.openings = torch.cat([self.openings, self.openings.new_tensor([_openings(t[:-1]) for t in texts])])
            self.ends_answer = torch.cat([self.ends_answer, self.ends_answer.new_tensor(ends)])
            self.next_contexts = torch.cat([self.next_contexts, self.next_contexts.new_tensor(contexts)])
        return self.starts.new_tensor([self._entry_of[key] for key in keys])

    def _read(self, context: _Context, token: int) -> tuple[str, bool, int]:
        """A token's stretch of the tape, whether it ends the answer, and the number of the context after it."""
        end = _END_OF_LETTER if context.has_choices else _END_OF_ANSWER
        data, *after_end = end.split((self._tokens.pieces or {}).get(token, b""), maxsplit=1)
        skeleton, partial = piece_skeleton(context.partial + data)
        following = _Context(context.has_choices, partial)
        if following not in self._number_of_context:
            self._number_of_context[following] = len(self._contexts)
            self._contexts.append(following)
        ends = bool(after_end) or token in self._tokens.ends
        return skeleton + _AFTER_TOKEN, ends, self._number_of_context[following]


class Matchers(NamedTuple):
    """The `PrefixMatcher` of each of some nodes."""

    contexts: Tensor
    """For each node, the number of its context."""
    nodes: Tensor
    """For each way, the node that has it."""
    states: Tensor
    """For each way."""

    def followed_by(self, others: "Matchers") -> "Matchers":
        others = others._replace(nodes=others.nodes + len(self.contexts))
        return Matchers(*(torch.cat(parts) for parts in zip(self, others, strict=True)))

    def only(self, kept: Tensor) -> "Matchers":
        """Those of the nodes that are marked."""
        ways, numbers = kept[self.nodes], kept.cumsum(0) - 1
        return Matchers(self.contexts[kept], numbers[self.nodes[ways]], self.states[ways])


class Children(NamedTuple):
    """The candidates after which a right answer is still possible, in the order of their nodes and columns."""

    parents: Tensor
    columns: Tensor
    ends_answer: Tensor
    complete: Tensor
    """Whether the answer may be right if it ends here."""
    matchers: Matchers


class MatchTable:
    """The right answers of some facts."""

    def __init__(self, facts: Sequence[Fact], tokens: TokenTable) -> None:
        self._tokens, device = tokens, tokens.device
        skeletons = [answer_skeletons(fact) for fact in facts]
        self._tape = _tape("".join(text + _AFTER_ANSWER for own in skeletons for text in own), device)
        self._counts = torch.tensor([len(own) for own in skeletons], device=device)
        self._first_answers = self._counts.cumsum(0) - self._counts
        ends = (self._tape == ord(_AFTER_ANSWER)).nonzero()[:, 0]
        self._starts = torch.cat([ends.new_zeros(1), ends[:-1] + 1])
        self._has_choices = torch.tensor([bool(fact.choices) for fact in facts], device=device)
        characters, self._steps = torch.tensor(_edges(), device=device).unbind(-1)
        self._characters = characters.int()

    def roots(self, facts: Tensor) -> Matchers:
        """Before any token, for the facts with these indexes."""
        counts = self._counts[facts]
        nodes = torch.repeat_interleave(counts)
        among_own = torch.arange(len(nodes), device=nodes.device) - (counts.cumsum(0) - counts)[nodes]
        places = self._starts[self._first_answers[facts][nodes] + among_own]
        return Matchers(self._has_choices[facts].long(), nodes, places * len(_ARTICLE_RESTS))

    def children(self, matchers: Matchers, tokens: Tensor) -> Children:
        """`tokens` is [node, candidate]. A *cell* is a node with one of its candidates."""
        entries, width = self._tokens.entries(matchers.contexts, tokens), tokens.shape[1]
        # Most candidates fail at their first character, which one look at the table shows.
        places, rests = matchers.states // len(_ARTICLE_RESTS), matchers.states % len(_ARTICLE_RESTS)
        bits = torch.where(rests == 0, 1 << self._tape[places].long() % _BITS, _EVERY_BIT)
        openings = _at(_at(self._tokens.openings, entries), matchers.nodes)
        ways, columns = (openings & bits[:, None]).nonzero(as_tuple=True)
        cells, states = self._after_tokens(entries, matchers.nodes[ways] * width + columns, matchers.states[ways])

        cells, nodes = cells.unique_consecutive(return_inverse=True)
        is_whole = self._ways_on(states)[0][:, 0] == ord(_AFTER_ANSWER)
        complete = torch.zeros_like(cells, dtype=torch.bool).index_fill_(0, nodes[is_whole], True)
        entries = _at(entries.flatten(), cells)
        after = Matchers(self._tokens.next_contexts[entries], nodes, states)
        return Children(cells // width, cells % width, self._tokens.ends_answer[entries], complete, after)

    def _after_tokens(self, entries: Tensor, cells: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Reads the tokens a character at a time. Takes and gives ways, each as its cell and its state."""
        size = len(self._tape) * len(_ARTICLE_RESTS)
        ways = cells * size + states  # as one number each, so that they can be sorted and told apart
        starts, finished = _at(self._tokens.starts, entries.flatten()), [ways[:0]]
        for offset in count():
            if not len(ways):
                break
            characters = _at(self._tokens.tape, _at(starts, ways // size) + offset)
            finished.append(ways.masked_select(characters == ord(_AFTER_TOKEN)))
            wanted, steps = self._ways_on(ways % size)
            ways = (ways[:, None] + steps).masked_select(wanted == characters[:, None])
            if offset % 4 == 3:  # ways that have met would multiply in a long token, but sorting takes time
                ways = ways.unique()
        ways = torch.cat(finished).unique()
        return ways // size, ways % size

    def _ways_on(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """[way, edge]: the characters that lead on, and what each adds to the state."""
        places, rests = states // len(_ARTICLE_RESTS), states % len(_ARTICLE_RESTS)
        wanted = _at(self._characters, rests)
        wanted[:, 0] = torch.where(rests == 0, _at(self._tape, places), wanted[:, 0])
        return wanted, _at(self._steps, rests)
