"""What an added row must keep clear of: the file's own questions and subjects, and those that are held out."""

import re
import unicodedata
from collections.abc import Iterable

from factgap_core.facts import Fact
from factgap_core.matching import ARTICLES, question_key
from factscore_ext.words import content

_LONGEST_SUBJECT = 12
"""In words."""


class Taken:
    def __init__(self, facts: Iterable[Fact]) -> None:
        """The facts need their subjects (`with_subjects`)."""
        self._questions: set[tuple[str, ...]] = set()
        self._words: set[frozenset[str]] = set()
        self._subjects: set[str] = set()
        for fact in facts:
            self._questions.add(question_key(fact))
            self._words.add(frozenset(content(fact.question)))
            self._subjects |= {" ".join(_words(fact.subject))} if fact.subject else set()
        self._in_any_case = {subject.lower() for subject in self._subjects}

    def asks(self, fact: Fact) -> bool:
        """Whether one of these is the same question, perhaps with its words in another order."""
        return question_key(fact) in self._questions or frozenset(content(fact.question)) in self._words

    def is_named_in(self, text: str) -> bool:
        """As whole words. A name needs its capitals, or a band called Country would rule out every country."""
        words = _words(text)
        runs = (
            " ".join(words[start : start + n]) for start in range(len(words)) for n in range(1, _LONGEST_SUBJECT + 1)
        )
        return any(run in self._subjects or run.lower() in self._subjects for run in runs)

    def touches(self, fact: Fact) -> bool:
        """Whether the question is one of these, or is about one of their subjects in any words."""
        is_about_one = bool(fact.subject) and " ".join(_words(fact.subject or "")).lower() in self._in_any_case
        # The first word has a capital whatever it is.
        return self.asks(fact) or is_about_one or self.is_named_in(fact.question.partition(" ")[2])


def _words(text: str) -> list[str]:
    """Without articles, and without accents, since a model writes Bogota for Bogotá."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return [word for word in re.findall(r"\w+", plain) if word.lower() not in ARTICLES]
