"""Whether an answer that a model wrote is right, whatever its format. The tasks and the early stop both judge by this.

`matching.py` compares two texts. This module knows the ways in which models wrap an answer: a letter with more or less
of its choice, or a sentence that only restates the question. It never searches a reply for the answer, so a list of
guesses or an echo of the question earns nothing.
"""

import re

from factgap_core.facts import LETTERS, Fact
from factgap_core.text.matching import contains, exact_match, normal_forms, read_choice

_MARKS = r"""[\s:*_'"`]*"""
_LEAD_IN = re.compile(
    rf"{_MARKS}(?:(?:(?:the|my) )?(?:(?:correct|right|best|final) )?(?:answer|choice|option)\b(?: is\b)?{_MARKS})*",
    re.IGNORECASE,
)
_LETTER_THEN_TEXT = re.compile(rf"([{LETTERS}])[\s,*–—-]+(.+)", re.DOTALL)
_EMPTY_WORDS = frozenset(
    {"answer", "correct", "it", "he", "she", "they", "that", "is", "are", "was", "were", "s", "in", "of", "by", "to"}
)
"""What a sentence may add to its question without adding a guess, a doubt or a denial."""


def is_right(answer: str, fact: Fact) -> bool:
    """Exact match. With choices, picking the right one is enough: ten tokens cannot hold many choices' text."""
    if fact.choices:
        return chosen_letter(answer, fact) == fact.answer[0]
    return exact_match(answer, fact.answers)


def chosen_letter(answer: str, fact: Fact) -> str | None:
    """The choice that an answer picks, by its letter or by its whole text. None if it picks none, or two."""
    choices = dict(zip(LETTERS, fact.choices, strict=False))
    lead_in = _LEAD_IN.match(answer)
    bare = answer[lead_in.end() if lead_in else 0 :].rstrip("'\"`* ")
    letter, content = read_choice(bare) or ("", "")
    if letter in choices and _begins(choices[letter], content):
        return letter

    loose = _LETTER_THEN_TEXT.fullmatch(bare)  # "B - Paris", but not "A small one"
    if loose and loose[1] in choices and _begins(choices[loose[1]], loose[2]):
        return loose[1]

    by_text = [one for one, choice in choices.items() if exact_match(choice, [answer, bare])]  # "B. F. Skinner"
    if len(by_text) == 1:
        return by_text[0]

    names_another = any(_begins(choice, content) for choice in choices.values())
    return letter if letter in choices and not names_another else None


def _begins(choice: str, content: str) -> bool:
    """Whether the content is the choice, or as much of it as a token limit left. That may end inside a character."""
    whole, written = (" ".join(text.casefold().split()) for text in (choice, content.rstrip("\ufffd")))
    return whole.startswith(written) or exact_match(content, choice)


def stated_answer(sentence: str, fact: Fact) -> str | None:
    """The alias in a sentence that says nothing else but its question's words: "Pune is located in India"."""
    said, asked = (normal_forms(text)[1].split() for text in (sentence, fact.question))
    for alias in fact.answers:
        words = normal_forms(alias)[1].split()
        starts = [start for start in range(len(said)) if words and said[start : start + len(words)] == words]
        if not starts:
            continue
        rest = said[: starts[-1]] + said[starts[-1] + len(words) :]
        # "Mexico City is in" only echoes its question, where "Mexico City is in Mexico" answers it.
        may_be_an_echo = len(starts) == 1 and contains(fact.question, [alias])
        if set(rest) <= _EMPTY_WORDS.union(() if may_be_an_echo else asked):
            return alias
    return None
