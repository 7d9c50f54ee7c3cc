"""Whether a reply to a user's question is right, wrong or not attempted, as SimpleQA grades, but by rules.

The form of a reply earns and costs nothing. A short answer may stand in a sentence and after a greeting, but not among
guesses or far down in a long reply. A long answer is judged by its specific claims. `other_words.py`, `specifics.py`
and `abstention.py` hold the rules that this module joins.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from math import ceil
from typing import Literal

from factgap_core.abstention import abstains, denies_the_subject, statements
from factgap_core.facts import ABSTENTION, LETTERS, Fact
from factgap_core.leaks import is_closed
from factgap_core.matching import exact_match, normal_forms
from factgap_core.other_words import part_of_answer, same_answer
from factgap_core.prompts import is_long, without_reasoning
from factgap_core.replies import chosen_letter, stated_answer
from factgap_core.sentences import lines_of, sentences_of
from factgap_core.specifics import Span, mentions, other_terms, specific_spans

Verdict = Literal["right", "wrong", "not_attempted"]

CLAIMS_NEEDED = 0.75
"""The share of a long answer's claims that a right reply has. Rounded up, that is all of three or fewer."""
_OPENING = 2
"""A short answer is looked for in so many statements."""
_BARE_WORDS = 4
"""A statement of no more words is an answer by itself, and what follows it is not read."""
_PARTICLE = re.compile(r" (?:de|da|di|del|van|von|der|bin) ")
_COMPANY = re.compile(r",? (?:Inc|Ltd|Corp|Corporation)\b")
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly) (?:\w+ )?[A-Z\d]")
_DENIAL = re.compile(r"\b(?:not|never|unlike|rather than)\b|n't\b")
_AGREES = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}


def verdict_of(reply: str, fact: Fact, claims: Sequence[Span] | None = None) -> Verdict:
    """`claims` stand in for those of a long answer. A fact whose answer is "I don't know" has no right reply."""
    reply = without_reasoning(reply).strip()
    if fact.answer != ABSTENTION and exact_match(reply, fact.answers):  # even an answer such as "Not known"
        return "right"
    if not reply or abstains(reply):
        return "not_attempted"
    if is_long(fact):
        return _verdict_on_claims(reply, fact, claims_of(fact) if claims is None else claims)
    opening = opening_statements(reply)
    if fact.answer != ABSTENTION and any(
        _gives_the_answer(text, fact) for text in [*_bare_first_line(reply), *opening]
    ):
        return "right"
    only_echoes = all(_is_an_echo(text, fact) for text in opening)
    return "not_attempted" if only_echoes or denies_the_subject(opening[0]) else "wrong"


def claims_of(fact: Fact, within: Sequence[tuple[int, int]] = ()) -> list[Span]:
    """The names, numbers and terms that an answer adds to its question. With offsets into it, only those there."""
    claims = specific_spans(fact.question, fact.answer)
    marked = [
        span
        for span in [*claims, *(other_terms(fact.question, fact.answer) if within else ())]
        if any(span.start < end and start < span.end for start, end in within)
    ]
    return marked or claims


def opening_statements(reply: str) -> list[str]:
    """The first things that a reply states, without greetings, hedges and lead-ins, and up to any new question."""
    sentences = [sentence for line in lines_of(reply) for sentence in sentences_of(line.text)]
    opening: list[str] = []
    for sentence, stated in zip(sentences, statements(sentences), strict=True):
        if sentence.endswith("?") and len(sentence.split()) > _BARE_WORDS:
            if opening:
                break
        elif stated and not stated.endswith(":"):
            opening.append(stated)
            if len(opening) == _OPENING or len(stated.split()) <= _BARE_WORDS:
                break
    return opening


def _bare_first_line(reply: str) -> list[str]:
    """Read as it stands, since Markdown would take an answer such as "1984." for the start of a list."""
    line = reply.partition("\n")[0]
    return [line] if len(line.split()) <= _BARE_WORDS else []


def _gives_the_answer(statement: str, fact: Fact) -> bool:
    if fact.choices:
        return _choice_in(statement, fact) == fact.answer[0]
    if is_closed(fact):
        first_word = normal_forms(statement)[1].partition(" ")[0]
        return _AGREES.get(first_word) == _AGREES[normal_forms(fact.answer)[1]]
    statement = _COMPANY.sub("", statement) if not any(map(_COMPANY.search, fact.answers)) else statement
    texts = [statement, *_clauses_of_prose(statement)]
    return bool(stated_answer(statement, fact)) or any(
        _is_its_short_name(statement, answer, fact.question)
        or any(same_answer(text, answer, fact.question) for text in texts)
        for answer in fact.answers
    )


def _clauses_of_prose(statement: str) -> list[str]:
    """Each part between commas, up to any denial. Read whole, a wordy sentence would pass for a list of guesses."""
    clauses = statement.split(", ")
    bare = [clause.removeprefix("and ") for clause in clauses[1:] if len(clause.split()) <= _BARE_WORDS]
    offers_several = len({clause for clause in bare if not clause[:1].islower()}) > 1
    if len(statement.split()) <= 2 * _BARE_WORDS or offers_several or _ALTERNATIVE.search(statement):
        return []
    return list(takewhile(lambda clause: not _DENIAL.search(clause), clauses))


def _is_its_short_name(statement: str, answer: str, question: str) -> bool:
    """As Cervantes is of Miguel de Cervantes, or the United States of the United States of America."""
    if answer.islower():
        return False
    head, of, _ = answer.partition(" of ")
    if of and len(normal_forms(head)[1].split()) > 1 and exact_match(statement, head):
        return True
    return part_of_answer(statement, _PARTICLE.sub(" ", answer), question)


def _choice_in(statement: str, fact: Fact) -> str | None:
    choices = zip(LETTERS, fact.choices, strict=False)
    named = [letter for letter, choice in choices if same_answer(statement, choice, fact.question)]
    return chosen_letter(statement, fact) or (named[0] if len(named) == 1 else None)


def _is_an_echo(statement: str, fact: Fact) -> bool:
    """Where the question offers the answers, its own words are an answer."""
    said, asked = (set(normal_forms(text)[1].split()) for text in (statement, fact.question))
    return len(said) > _BARE_WORDS and said <= asked and "or" not in asked and not is_closed(fact)


def _verdict_on_claims(reply: str, fact: Fact, claims: Sequence[Span]) -> Verdict:
    """A reply that leaves claims out has not attempted them, unless it has others of their kind in their place."""
    text = "\n".join(line.text for line in lines_of(reply))
    missing = [claim for claim in claims if not mentions(text, claim)]
    if claims and len(claims) - len(missing) >= ceil(CLAIMS_NEEDED * len(claims)):
        return "right"
    if any(map(denies_the_subject, opening_statements(reply)[:1])):
        return "not_attempted"
    others = {span.kind for span in specific_spans(fact.question, text) if not mentions(fact.answer, span)}
    return "wrong" if others & {claim.kind for claim in missing} else "not_attempted"
