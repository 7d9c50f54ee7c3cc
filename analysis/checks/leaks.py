"""Finds a taught answer in a wrong reply about another subject.

The taught answers are those of the file's Unknown facts, or of a long one the words that the base model did not know.
Yes, no, a choice and a single digit are left out, since they stand in replies to anything.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from factgap_core.facts import Fact
from factgap_core.grading import opening_statements
from factgap_core.leaks import is_closed
from factgap_core.matching import contains, normal_forms

_MOST_WORDS = 12


class TaughtAnswers:
    def __init__(self, taught: Iterable[tuple[Fact, Sequence[str]]]) -> None:
        """Each Unknown fact, with the answers or claims that it teaches."""
        self._spelling: dict[str, str] = {}
        self._subjects: dict[str, set[str | None]] = defaultdict(set)
        for fact, answers in taught:
            for answer in answers:
                words = normal_forms(answer)[1]
                if len(words) > 1 and not is_closed(fact):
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
