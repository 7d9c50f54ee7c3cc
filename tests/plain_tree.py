"""The answer tree's reference: the same walk, a node and a token at a time, with `PrefixMatcher` and no tables."""

import re
from typing import NamedTuple

import numpy as np

from factgap_core.engines.interface import Outcome
from factgap_core.engines.local.generation import candidates
from factgap_core.text.matching import PrefixMatcher, shows_knowledge


class Node(NamedTuple):
    question: int
    written: tuple[int, ...]
    matcher: PrefixMatcher
    probability: float
    greedy: bool
    samples: list[list[float]]
    """For each sample that came this way, its random number for each depth."""


def plain_outcomes(cache, tokens, settings, questions):
    decoding, outcomes, going = settings.decoding, [Outcome() for _ in questions], []

    def root(index):
        draws = np.random.default_rng(questions[index].seed).random((settings.samples, decoding.answer_tokens))
        return Node(index, (), PrefixMatcher.of(questions[index].fact), 1.0, True, draws.tolist())

    for step in cache.passes([question.prompt for question in questions], decoding.answer_tokens):
        nodes, going, parents = going + [root(index) for index in step.begun], [], []
        offers = (part.tolist() for part in candidates(step.logits, decoding.temperature, decoding.top_k))
        for place, (node, *offer) in enumerate(zip(nodes, *offers, strict=True)):
            fact, outcome = questions[node.question].fact, outcomes[node.question]
            for child, ended in children(node, fact, tokens, decoding, *offer):
                if ended:
                    if shows_knowledge(tokens.decode(child.written).partition("\n")[0], fact):
                        outcome.greedy_correct |= child.greedy
                        outcome.samples_correct += len(child.samples)
                        outcome.p_correct += child.probability
                elif child.greedy or child.samples or child.probability >= settings.faint:
                    going.append(child)
                    parents.append(place)
                else:
                    outcome.p_unexplored += child.probability
        step.extend(parents, [node.written[-1] for node in going])
    return outcomes


def children(node, fact, tokens, decoding, best, ids, chances):
    """The tokens that can still be right share out the random numbers from 0 up."""
    depth, bound = len(node.written), 0.0
    for token, chance in zip(ids, chances, strict=True):
        data, *after_end = re.split(rb"[\n:.)]" if fact.choices else rb"\n", tokens.pieces.get(token, b""), maxsplit=1)
        ended = bool(after_end) or token in tokens.ends or depth + 1 == decoding.answer_tokens
        matcher = node.matcher.after(data)
        if not chance or matcher is None or (ended and not matcher.complete):
            continue
        samples = [draws for draws in node.samples if bound <= draws[depth] < bound + chance]
        bound += chance
        greedy = node.greedy and token == best
        yield Node(node.question, (*node.written, token), matcher, node.probability * chance, greedy, samples), ended
