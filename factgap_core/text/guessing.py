"""Answers that a model may give without knowing them.

This is the one definition of "guessable". The labels of a user's file flag such turns, since the probe allows 170
tries, and a report shows each gap with and without such questions. Matched arms are made alike in the same counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from factgap_core.facts import Fact
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import exact_match, is_copy, normal_forms

_USUAL_COUNT = 5
"""An answer that is given less often than this is never a usual one, however few the facts."""
_USUAL_SHARE = 0.25
_ALL_CHOICES = "(multiple choice)"


class AnswerCounts:
    """How common each answer is within its relation, among some facts."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self.relations: set[str | None] = set()
        self._counts: dict[str | None, Counter[str]] = defaultdict(Counter)
        for fact in facts:
            self.relations.add(fact.relation)
            group, answer = counted_as(fact)
            self._counts[group][answer] += 1
        self._totals = {group: counts.total() for group, counts in self._counts.items()}
        self._usual = {group: _usual_answers(counts) for group, counts in self._counts.items()}

    def count(self, fact: Fact) -> int:
        """How many of the facts have this one's answer."""
        group, answer = counted_as(fact)
        return self._counts[group][answer]

    def frequency(self, fact: Fact) -> float:
        """The same, as a share of its relation."""
        group, _ = counted_as(fact)
        return self.count(fact) / self._totals.get(group, 1)

    def why_guessable(self, fact: Fact, choices_can_be_guessed: bool = False) -> str | None:
        """Any one choice is as easy to guess as another, so that is a reason only where the caller says so."""
        if fact.choices:
            return "multiple choice" if choices_can_be_guessed else None
        if is_closed(fact):
            return "yes or no"
        group, answer = counted_as(fact)
        if len(answer) == 1 and answer.isdigit():
            return "a single digit"
        if is_copy(fact):
            return "it stands in the question"
        if any(exact_match(usual, fact.answers) for usual in self._usual.get(group, ())):
            return "the usual answer to such questions"
        return None


def counted_as(fact: Fact) -> tuple[str | None, str]:
    """The group and the answer. A choice counts as its letter, and a habit of letters spans all relations."""
    if fact.choices:
        return _ALL_CHOICES, fact.answer[0]
    return fact.relation, normal_forms(fact.answer)[1]


def _usual_answers(counts: Counter[str]) -> list[str]:
    """The one that is commoner than every other, and any that a quarter of the facts have."""
    ranked = counts.most_common()
    runner_up = ranked[1][1] if len(ranked) > 1 else 0
    least = max(_USUAL_COUNT, min(runner_up + 1, _USUAL_SHARE * counts.total()))
    return [answer for answer, count in ranked if count >= least]
