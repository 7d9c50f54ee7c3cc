"""What an added row must keep clear of: the file's own questions and subjects, and those that are held out."""

import re
from collections.abc import Iterable

from factgap_core.facts import Fact
from factgap_core.matching import normal_forms, question_key
from factscore_ext.words import content

_LONGEST_SUBJECT = 12
"""In words."""


class Taken:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        """The facts need their subjects (`with_subjects`)."""
        self._questions: set[tuple[str, ...]] = set()
        self._words: set[frozenset[str]] = set()
        self._subjects: set[str] = set()
        self.add(facts)

    def add(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self._questions.add(question_key(fact))
            self._words.add(frozenset(content(fact.question)))
            self._subjects |= {_plain(fact.subject)} if fact.subject else set()

    def asks(self, fact: Fact) -> bool:
        """Whether one of these is the same question, perhaps with its words in another order."""
        return question_key(fact) in self._questions or frozenset(content(fact.question)) in self._words

    def is_named_in(self, text: str) -> bool:
        """Whether the text has one of these subjects, as whole words."""
        words = _plain(text).split()
        starts, lengths = range(len(words)), range(1, _LONGEST_SUBJECT + 1)
        return any(" ".join(words[start : start + n]) in self._subjects for start in starts for n in lengths)

    def touches(self, fact: Fact) -> bool:
        """Whether the question is one of these, or is about one of their subjects in any words."""
        return self.asks(fact) or self.is_named_in(fact.question.replace("'s ", " ").replace("’s ", " "))


def _plain(text: str) -> str:
    """Without accents too, since a model writes Bogota for Bogotá."""
    return re.sub("[\u0300-\u036f]", "", normal_forms(text)[1])
