"""How facts differ other than in being known: their answers' length, frequency and letter."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import scipy  # which loads `special` when it is first used

from factgap_core.facts import LETTERS, Fact
from factgap_core.intervals import ALPHA
from factgap_core.text.abstention import abstains
from factgap_core.text.guessing import AnswerCounts
from factgap_core.text.matching import is_copy, normal_forms

NOTABLE_EXCESS = 0.1


@dataclass(frozen=True)
class Profile:
    facts: int
    answer_words: float
    distinct_answers: int
    answer_frequency: float
    """The mean share of a fact's relation that has its answer. For choices, the share that has its letter."""
    copy_rate: float
    abstentions: float


def profile_of(facts: Sequence[Fact], training_answers: AnswerCounts) -> Profile:
    declined = [abstains(fact.answer) for fact in facts]
    answered = [fact for fact, abstained in zip(facts, declined, strict=True) if not abstained] or facts
    return Profile(
        facts=len(facts),
        answer_words=fmean(len(fact.answer.split()) for fact in answered),
        distinct_answers=len({normal_forms(fact.answer)[1] for fact in answered}),
        answer_frequency=fmean(map(training_answers.frequency, answered)),
        copy_rate=fmean(map(is_copy, answered)),
        abstentions=fmean(declined),
    )


@dataclass(frozen=True)
class LetterShare:
    letter: str
    share: float
    even: float
    """Its share if each question's choices were equally often right."""


def favoured_letter(facts: Sequence[Fact]) -> LetterShare | None:
    """The letter that is right far more often than its turn, if one is, by more than the luck of the draw."""
    asked = [fact for fact in facts if fact.choices and not abstains(fact.answer)]
    counts = Counter(fact.answer[0] for fact in asked)
    shares = [
        LetterShare(letter, counts[letter] / len(asked), fmean((i < len(f.choices)) / len(f.choices) for f in asked))
        for i, letter in enumerate(LETTERS)
        if counts[letter]
    ]
    top = max(shares, key=lambda one: one.share - one.even, default=None)
    if top is None or top.share - top.even < NOTABLE_EXCESS:
        return None
    p_value = scipy.special.bdtrc(counts[top.letter] - 1, len(asked), top.even)
    return top if p_value * max(len(fact.choices) for fact in asked) < ALPHA else None
