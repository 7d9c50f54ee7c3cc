"""Scores with the answers balanced, which tell knowing from guessing.

Known facts have commoner answers, so a model that is tuned on them also learns better guesses. Balancing takes that
gain away in two steps. Each distinct answer of a relation counts once, however many questions have it. And an answer's
score is how often it is given where it is right, minus how often it is given to the relation's other questions
(Youden's J). So a model that knows a share of the facts, and guesses at the rest, scores that share, whatever
its guesses are.

Letters of choices are only weighted, since every habit of letters then scores the same. So is a guess that is wrapped
in a sentence, or made in a relation that has one answer. Those can gain the weight of one answer for each relation.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from factgap.analysis.scores import Values
from factgap_core.facts import Fact
from factgap_core.text.guessing import counted_as
from factgap_core.text.matching import normal_forms

BALANCED = "balanced"
"""Stands where a metric's name does, for the deciding metric with the answers balanced."""

Answer = tuple[str | None, str]
"""A relation, and one of its answers."""


class Balance:
    """What each reply is worth, on one list of questions."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self._answers = [counted_as(fact) for fact in facts]
        self._sizes = Counter(self._answers)
        self._relation_sizes = Counter(relation for relation, _ in self._answers)
        self._places: dict[tuple[str | None, int, str], set[int]] = defaultdict(set)
        for place, fact in enumerate(facts):
            for alias in () if fact.choices else fact.answers:
                for kind, form in enumerate(normal_forms(alias)):
                    self._places[fact.relation, kind, form].add(place)
        self._prices: dict[tuple[str | None, str], dict[Answer, float]] = {}
        self.distinct_answers = len(self._sizes)
        self.weights = np.array([len(facts) / self.distinct_answers / self._sizes[one] for one in self._answers])

    def scores(self, right: Values, replies: Sequence[str]) -> Values:
        """One for each question, which depends on its own reply alone. Their mean is the balanced score."""
        charges = [
            sum(price for answer, price in self._prices_of(own[0], reply).items() if answer != own)
            for own, reply in zip(self._answers, replies, strict=True)
        ]
        return self.weights * right - len(right) / self.distinct_answers * np.array(charges)

    def _prices_of(self, relation: str | None, reply: str) -> dict[Answer, float]:
        """For each answer that this reply would give, what it loses when the reply goes to another question."""
        if (relation, reply) not in self._prices:
            forms = enumerate(normal_forms(reply))
            places = {place for kind, form in forms for place in self._places.get((relation, kind, form), ())}
            self._prices[relation, reply] = {
                answer: count / self._sizes[answer] / others
                for answer, count in Counter(self._answers[place] for place in places).items()
                if (others := self._relation_sizes[relation] - self._sizes[answer])
            }
        return self._prices[relation, reply]
