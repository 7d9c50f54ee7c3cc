"""Whether a worked example would hand a model the answer to the question that follows it.

A fine-tuning file often asks one fact in several ways, and such an example would let any model copy it.
"""

from collections.abc import Sequence
from itertools import chain, islice

from factgap_core.facts import Demonstration, Fact
from factgap_core.text.matching import YES_OR_NO, contains, normal_forms, question_key
from factgap_core.text.words import plain_words


def is_closed(fact: Fact) -> bool:
    """Whether there are only a few answers to choose from."""
    return bool(fact.choices) or normal_forms(fact.answer)[1] in YES_OR_NO


def gives_away(example: Fact, fact: Fact) -> bool:
    """A closed question's answer stands in many examples, and tells nothing there."""
    if question_key(example) == question_key(fact):
        return True
    return not is_closed(fact) and any(contains(text, fact.answers) for text in (example.question, example.answer))


def discreet(offered: Sequence[Demonstration], fact: Fact, count: int) -> list[Demonstration]:
    """The last `count` that give nothing away, in their order. Those with choices go first to a question with some."""
    alike = (one for one in reversed(offered) if bool(one.fact.choices) == bool(fact.choices))
    unlike = (one for one in reversed(offered) if bool(one.fact.choices) != bool(fact.choices))
    safe = (one for one in chain(alike, unlike) if not gives_away(one.fact, fact) and not _overlaps(one.fact, fact))
    return list(islice(safe, count))[::-1]


def _overlaps(example: Fact, fact: Fact) -> bool:
    """Whether it has a part of a longer answer, most of the answer's words, or the text of the right choice."""
    if is_closed(fact) and not fact.choices:
        return False
    if not is_closed(example) and contains(fact.answer_text, example.answers):
        return True
    wanted = _words(fact.answer_text) - _words(fact.question)
    return bool(wanted) and 2 * len(wanted & _words(f"{example.question} {example.answer}")) > len(wanted)


def _words(text: str) -> set[str]:
    """Short words are seldom part of a fact."""
    return {word for word in plain_words(text.casefold()) if len(word) > 3}
