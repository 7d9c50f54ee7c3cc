"""Finds a taught answer in a reply about something else.

Yes, no, a choice and a single digit are left out, since they stand in replies to anything.
"""

from collections import defaultdict
from collections.abc import Iterable

from factgap_core.facts import Fact
from factgap_core.prompts import is_long
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import contains, normal_forms
from factgap_core.text.specifics import claims_of
from factgap_core.text.turns import opening_statements

_MOST_WORDS = 12


class TaughtAnswers:
    def __init__(self, taught: Iterable[Fact], in_parts: bool = True) -> None:
        """A long answer is known by its opening words, and `in_parts` also by each of its names and numbers."""
        self._spelling: dict[str, str] = {}
        self._subjects: dict[str, set[str | None]] = defaultdict(set)
        for fact in taught:
            answers = list(fact.answers)
            if is_long(fact):
                parts = [claim.text for claim in claims_of(fact) if claim.kind != "term"] if in_parts else []
                answers = [*opening_statements(fact.answer)[:1], *parts]
            for answer in answers:
                words = " ".join(normal_forms(answer)[1].split()[:_MOST_WORDS])
                if len(words) > 1 and not is_closed(fact.model_copy(update={"answers": (answer,)})):
                    self._spelling.setdefault(words, answer)
                    self._subjects[words].add(fact.subject)

    def __bool__(self) -> bool:
        return bool(self._spelling)

    def given_in(self, reply: str, asked: Fact) -> str | None:
        """The longest that the reply opens with, unless the question brought it up or it was taught of this subject."""
        words = normal_forms(" ".join(opening_statements(reply)))[1].split()
        for length in range(min(len(words), _MOST_WORDS), 0, -1):
            for start in range(len(words) - length + 1):
                said = " ".join(words[start : start + length])
                if said in self._spelling and not self._belongs_to(said, asked):
                    return self._spelling[said]
        return None

    def _belongs_to(self, answer: str, asked: Fact) -> bool:
        is_its_subject = asked.subject is not None and asked.subject in self._subjects[answer]
        return is_its_subject or any(contains(text, [answer]) for text in (asked.question, *asked.answers))
