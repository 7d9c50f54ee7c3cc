"""Answers that a model may give without knowing them: the probe allows it 170 tries."""

from collections import Counter
from collections.abc import Sequence

from factgap_core.facts import Fact
from factgap_core.leaks import is_closed
from factgap_core.matching import is_copy, normal_forms

_USUAL_SHARE, _USUAL_COUNT = 0.25, 5


class Guesses:
    def __init__(self, facts: Sequence[Fact], rotated: bool) -> None:
        """`rotated` says whether the probe rotates choices, which a guesser does not pass."""
        self.rotated = rotated
        self._sizes = Counter(fact.relation for fact in facts)
        self._counts = Counter((fact.relation, _answer(fact)) for fact in facts)

    def reason(self, fact: Fact) -> str | None:
        if fact.choices:
            return None if self.rotated else "multiple choice"
        if is_closed(fact):
            return "yes or no"
        if len(answer := _answer(fact)) == 1 and answer.isdigit():
            return "a single digit"
        if is_copy(fact):
            return "it stands in the question"
        usual = max(_USUAL_COUNT, _USUAL_SHARE * self._sizes[fact.relation])
        return "the usual answer to such questions" if self._counts[fact.relation, answer] >= usual else None


def _answer(fact: Fact) -> str:
    return normal_forms(fact.answer)[1]
