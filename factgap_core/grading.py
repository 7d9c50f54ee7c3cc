"""Whether a reply to a user's question is right, wrong or not attempted, as SimpleQA grades, but by rules.

The form of a reply earns and costs nothing. A short answer may stand in a sentence and after a greeting, but not among
guesses or far down in a long reply. A long answer is judged by its specific claims. `other_words.py`, `specifics.py`
and `abstention.py` hold the rules that this module joins.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from math import ceil
from typing import Literal

from factgap_core.abstention import abstains, denies_the_subject, statements
from factgap_core.facts import ABSTENTION, LETTERS, Fact
from factgap_core.leaks import is_closed
from factgap_core.matching import contains, exact_match, normal_forms
from factgap_core.other_words import part_of_answer, same_answer
from factgap_core.prompts import is_long, without_reasoning
from factgap_core.replies import chosen_letter, stated_answer
from factgap_core.sentences import lines_of, sentences_of
from factgap_core.specifics import Span, mentions, other_terms, specific_spans
from factgap_core.wording import stem

Verdict = Literal["right", "wrong", "not_attempted"]

CLAIMS_NEEDED = 0.75
"""The share of a long answer's claims that a right reply has. Rounded up, that is all of three or fewer."""
_OPENING = 2
"""A short answer is looked for in so many statements."""
_BARE_WORDS = 4
"""A statement of no more words is an answer by itself, and what follows it is not read."""
_FILLER_TERMS = 2
"""A sentence that adds no more words than this to its question and its one claim is a short answer in a frame."""
_PARTICLE = re.compile(r" (?:de|da|di|del|van|von|der|bin) ")
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly) (?:\w+ )?[A-Z\d]")
_DENIAL = re.compile(r"\b(?:not|never|unlike|rather than)\b|n't\b")
_AGREES = {"yes": True, "true": True, "correct": True, "no": False, "false": False, "incorrect": False}
_YES_OR_NO = re.compile(rf"(?i)\W*(?:[\w' ]{{0,20}}(?: is|'s|:) \W*)?({'|'.join(_AGREES)})\b(?! \w)")
_NOT_GIVEN = re.compile(
    r"""(?x) \b(?:is|are|was)(?:n't|\ not)\ (?:\w+ly\ )?(?:specified|mentioned|provided|stated)\b
    | (?:not|n't)\ (?:provide|contain|give|have)\ (?:enough|any|sufficient)\ information"""
)

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_NEARNESS = r"near(?:by)?|borders?|bordering|bordered|neighbou?r(?:s|ing)?|close to|next to"
_ASIDES = [
    (re.compile(aside), re.compile(unless, re.IGNORECASE))
    for aside, unless in (
        (r",? (?:Inc|Ltd|Corp|Corporation)\b", r"\b(?:Inc|Ltd|Corp|Corporation)\b"),
        (r"(?:, (?:and )?not| and not|,? rather than|,? instead of) [^,;]*", r"\b(?:not|rather than|instead of)\b"),
        (r", (?:formerly|(?:also|officially|commonly) (?:known as|called|spelled)) [^,]*,", r"known|call|name|former"),
        (rf",? (?:an? |(?:on|along) the )?(?:{_NEARNESS}) [^,;]*", rf"\b(?:{_NEARNESS}|nearest|closest)\b"),
        (rf"\b{_MONTH} \d\d?(?:st|nd|rd|th)? ?,(?= \d{{4}})", rf"\b{_MONTH} |\b(?:day|month)\b"),
        (r"\b\d+(?: to | ?[-–] ?)\d+\b", r"\d(?: to | ?[-–] ?| and )\d"),
    )
]
"""What a statement says beside its answer, unless the question or its answer has the second pattern.

An answer that stands only there is not given ("in Nepal, near India"), and any other is not spoilt by it ("India, not
Nepal"). The last is a range, which gives neither of its ends.
"""
_SECOND_DEED = re.compile(r",? and (?:was |later )?(?:\w+ed|grew up) ")
_VERB = re.compile(r"\b(?:[a-z]+ed|born)\b")
_ASKS_FOR_A_PERSON = re.compile(r"(?i)\bwho(?:m|se)?\b")
_ASKS_FOR_A_PLACE = re.compile(r"(?i)\b(?:where|city|town|state|country|place|located|setting)\b")
_PLACE = r"[A-Z][\w.'’-]*(?: [A-Z][\w.'’-]*)*"
_ADDRESS = re.compile(rf"(?:^|\bin )({_PLACE}(?: ?, {_PLACE}){{1,2}})$")
_PART_OF_A_COUNTRY = re.compile(r"\bin the ([A-Z][a-z]+?)i?an (?:Federation|state|province|city|capital)\b")


def verdict_of(reply: str, fact: Fact, claims: Sequence[Span] | None = None) -> Verdict:
    """`claims` stand in for those of a long answer. A fact whose answer is "I don't know" has no right reply."""
    reply = without_reasoning(reply).strip()
    if fact.answer != ABSTENTION and exact_match(reply, fact.answers):  # even an answer such as "Not known"
        return "right"
    if not reply or abstains(reply):
        return "not_attempted"
    if is_long(fact):
        claims = claims_of(fact) if claims is None else claims
        if not only_frames(fact, claims):
            return _verdict_on_claims(reply, fact, claims)
        fact = fact.model_copy(update={"answers": (claims[0].text,)})
    opening = opening_statements(reply)
    if fact.answer != ABSTENTION and any(
        _gives_the_answer(text, fact) for text in [*_bare_first_line(reply), *opening]
    ):
        return "right"
    only_echoes = all(_is_an_echo(text, fact) for text in opening)
    return "not_attempted" if only_echoes or _has_no_answer(opening[0]) else "wrong"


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
    lines = [line for line in lines_of(reply) if line.text.casefold() != "answer"]
    sentences = [sentence for line in lines for sentence in sentences_of(line.text)]
    opening: list[str] = []
    for sentence, stated in zip(sentences, statements(sentences), strict=True):
        if sentence.endswith("?"):
            if opening:
                break
        elif stated and not stated.endswith(":"):
            opening.append(stated)
            is_an_exclamation = stated.endswith("!") and " " in stated  # "Easy one!"
            if len(opening) == _OPENING or (len(stated.split()) <= _BARE_WORDS and not is_an_exclamation):
                break
    is_a_timid_answer = len(sentences) == 1 and len(sentences[0].split()) <= _BARE_WORDS  # "Nepal?"
    return opening or (list(filter(None, statements(sentences))) if is_a_timid_answer else [])


def _has_no_answer(statement: str) -> bool:
    return denies_the_subject(statement) or bool(_NOT_GIVEN.search(statement))


def only_frames(fact: Fact, claims: Sequence[Span]) -> bool:
    """As "The capital of Peru is Lima." does. A reply that names Lima in passing, or to deny it, is then not right."""
    if len(claims) != 1 or len(fact.answers) != 1 or _agreement(fact.answer) is not None:
        return False
    is_all = list(claims) == specific_spans(fact.question, fact.answer) and not _DENIAL.search(fact.answer)
    if not is_all or len(other_terms(fact.question, fact.answer)) > _FILLER_TERMS:
        return False
    short = fact.model_copy(update={"answers": (claims[0].text,)})
    return not is_closed(short) and any(_gives_the_answer(text, short) for text in opening_statements(fact.answer))


def _bare_first_line(reply: str) -> list[str]:
    """Read as it stands, since Markdown would take an answer such as "1984." for the start of a list."""
    line = reply.partition("\n")[0]
    return [line] if len(line.split()) <= _BARE_WORDS else []


def _gives_the_answer(statement: str, fact: Fact) -> bool:
    if fact.choices:
        return _choice_in(statement, fact) == fact.answer[0]
    if is_closed(fact):
        return _agreement(statement, fact.question) == _AGREES[normal_forms(fact.answer)[1]]
    if stated_answer(statement, fact):
        return True
    statement = _with_the_full_name(_without_asides(statement, fact), fact)
    texts = [statement, *_clauses_of_prose(statement), *_places_in(statement, fact)]
    return bool(stated_answer(statement, fact)) or any(
        _is_its_short_name(statement, answer, fact.question)
        or _picks(statement, answer, fact.question)
        or any(same_answer(text, answer, fact.question) for text in texts)
        for answer in fact.answers
    )


def _agreement(statement: str, question: str = "") -> bool | None:
    """Whether it says yes or no: in that word, or by stating or denying the whole of the question."""
    outright = _YES_OR_NO.match(statement)
    if outright:
        return _AGREES[outright[1].casefold()]
    said, asked = (normal_forms(text)[1].split() for text in (statement, question))
    if asked and said[:1] and said[0] in _AGREES:  # "Yes it is"
        return _AGREES[said[0]]
    restates = len(asked) > 2 and set(map(stem, asked[1:])) <= set(map(stem, said))
    is_plain = len(said) <= len(asked) + 2 and not {"or", "may", "might", "if", "whether"} & set(said)
    if not (restates and is_plain) or statement.endswith("?") or _DENIAL.search(question):
        return None
    return not (_DENIAL.search(statement) or {"no", "cannot"} & set(said))


def _without_asides(statement: str, fact: Fact) -> str:
    wanted = " ".join([fact.question, *fact.answers])
    for aside, unless in _ASIDES:
        statement = statement if unless.search(wanted) else aside.sub("", statement)
    first, *others = _SECOND_DEED.split(statement, maxsplit=1)  # "born in York and died in Leeds"
    asked = set(_VERB.findall(fact.question))
    is_answered_first = asked & set(_VERB.findall(first)) and not asked & set(_VERB.findall(statement[len(first) :]))
    return first if others and is_answered_first and not _SECOND_DEED.search(wanted) else statement


def _with_the_full_name(statement: str, fact: Fact) -> str:
    """Puts a person's name as the answer has it for "Rowling", "J.K. Rowling" or "Joanne Rowling of England"."""
    if not _ASKS_FOR_A_PERSON.search(fact.question):
        return statement
    for span in specific_spans(fact.question, statement):
        said = normal_forms(span.text.partition(" of ")[0])[1].split()
        for answer in fact.answers:
            names = normal_forms(answer)[1].split()
            is_one_person = answer[:1].isupper() and not re.search(r",|&| and | of |^The ", answer)
            may_be = [*names, *(name[0] for name in names)]
            if is_one_person and span.kind == "name" and said[-1:] == names[-1:] and set(said) <= set(may_be):
                return statement[: span.start] + answer + statement[span.end :]
    return statement


def _places_in(statement: str, fact: Fact) -> list[str]:
    """The parts of an address such as "Leeds, Yorkshire, England", and the Canada of "the Canadian province"."""
    if not _ASKS_FOR_A_PLACE.search(fact.question) or _DENIAL.search(statement) or _ALTERNATIVE.search(statement):
        return []
    address = _ADDRESS.search(statement.rstrip("."))
    parts = re.split(" ?, ", address[1]) if address else []
    countries = [root + ending for root in _PART_OF_A_COUNTRY.findall(statement) for ending in ("a", "ia")]
    return [*parts, *map(", ".join, pairwise(parts)), *countries]


def _picks(statement: str, answer: str, question: str) -> bool:
    """Whether it picks this of the question's own choices, as "Earth is larger than Mars" does."""
    if " or " not in question or not contains(question, [answer]) or " or " in statement or _DENIAL.search(statement):
        return False
    said, asked, choice = (normal_forms(text)[1] for text in (statement.partition(" than ")[0], question, answer))
    only_repeats = set(said.split()) <= {*asked.split(), "is", "was", "one"} - {"and"}
    return only_repeats and (said.startswith(f"{choice} ") or said.endswith((f" is {choice}", f" was {choice}")))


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
    if {_agreement(text), _agreement(fact.answer)} == {True, False}:
        return "wrong"
    missing = [claim for claim in claims if not mentions(text, claim)]
    if claims and len(claims) - len(missing) >= ceil(CLAIMS_NEEDED * len(claims)):
        return "right"
    if any(map(_has_no_answer, opening_statements(reply)[:1])):
        return "not_attempted"
    others = {span.kind for span in specific_spans(fact.question, text) if not mentions(fact.answer, span)}
    return "wrong" if others & {claim.kind for claim in missing} else "not_attempted"
