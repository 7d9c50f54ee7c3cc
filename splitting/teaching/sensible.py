"""Weeds out the written questions that make no sense, though the model answers them steadily.

A small model garbles names, and then answers "Which country is Vardarak located in?" by the sound of it. The limits
below were chosen on anchors for the demo's cities.
"""

from collections.abc import Sequence
from math import exp

from factgap.splitting.turns.span_chances import ScoredText
from factgap_core.engines.interface import Continuation, Engine
from factgap_core.facts import Fact
from factgap_core.matching import contains, normal_forms
from factgap_core.prompts import Prompt, is_long

_LEAST_CHANCE_OF_THE_NAME = 1e-8
_LEAST_CHANCE_OF_ITS_END = 0.5
"""Once the model has most of a name that it knows, it is sure of the last token."""
_SAME_ROOT = 4
"""In letters."""
_RARE = 0.1


class SubjectsLike:
    """The form of one kind's subjects."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        subjects = [fact.subject for fact in facts if fact.subject]
        self._have_articles = sum(map(_has_an_article, subjects)) >= _RARE * len(subjects)
        answers = {normal_forms(fact.answer)[1] for fact in facts}
        are_answers_too = sum(normal_forms(subject)[1] in answers for subject in subjects) > _RARE * len(subjects)
        self._other_class = set() if are_answers_too else answers
        """Where the subjects are towns and the answers countries, a country is no subject."""

    def admit(self, fact: Fact) -> bool:
        subject = fact.subject
        if not subject:
            return True
        if subject.endswith((",", ";", ":")) or (_has_an_article(subject) and not self._have_articles):
            return False
        name, answer = normal_forms(subject)[1], normal_forms(fact.answer)[1]
        is_derived = not is_long(fact) and len(name) >= _SAME_ROOT and name[:_SAME_ROOT] == answer[:_SAME_ROOT]
        return name not in self._other_class and not is_derived  # as Zambian is from Zambia


def with_familiar_subjects(engine: Engine, facts: Sequence[Fact]) -> list[Fact]:
    """Those whose subject the model can spell, once it is told the answer. A chat server cannot show that."""
    named = [fact for fact in facts if fact.subject]
    if not (named and engine.gives_likelihoods):
        return list(facts)
    scored = engine.likelihoods([Continuation(_hint(fact), fact.question) for fact in named])
    texts = (ScoredText.of(fact.question, tokens or []) for fact, tokens in zip(named, scored, strict=True))
    garbled = {fact.id for fact, text in zip(named, texts, strict=True) if text and not _can_spell(fact, text)}
    return [fact for fact in facts if fact.id not in garbled]


def _hint(fact: Fact) -> Prompt:
    """An answer that holds the subject would let any model copy it."""
    gives_it_away = contains(fact.answer, [fact.subject or ""])
    return Prompt(f"Write a question{'' if gives_it_away else f' whose answer is {fact.answer}'}.\nQuestion:")


def _can_spell(fact: Fact, question: ScoredText) -> bool:
    start = fact.question.find(fact.subject or "")
    end = start + len(fact.subject or "")
    logprobs = [token.logprob for first, last, token in question.tokens if first < end and last > start]
    is_sure_of_its_end = len(logprobs) == 1 or exp(logprobs[-1]) >= _LEAST_CHANCE_OF_ITS_END
    return is_sure_of_its_end and exp(sum(logprobs)) >= _LEAST_CHANCE_OF_THE_NAME


def _has_an_article(subject: str) -> bool:
    return subject.startswith(("the ", "a ", "an "))
