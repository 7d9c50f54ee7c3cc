"""Turns that are not about facts, found by rules for English. Such a turn is skipped, and never called Unknown."""

import re
from collections.abc import Sequence

from factgap_core.abstention import abstains
from factgap_core.facts import Fact, Finding
from factgap_core.leaks import is_closed
from factgap_core.matching import contains
from factgap_core.prompts import is_long
from factgap_core.protocol import Labelling
from factscore_ext.words import content

CODE = "code"
GIVEN = "the answer is given in the prompt"
REFUSAL = "a refusal"
TASK = "a writing or editing task"
ARITHMETIC = "a calculation"
PERSONAL = "advice or an opinion"
SMALL_TALK = "small talk"

_CODE = re.compile(
    r"""(?mx) ``` | ^[\ \t]*(?:def|class|function|func|fn)\ \w+\s*[(:{] | ^[\ \t]*\#include\b
    | ^[\ \t]*(?:import\ [a-z][\w.]*$|from\ [\w.]+\ import\ )
    | ^[\ \t]*(?:SELECT\b.*\bFROM|INSERT\ INTO|UPDATE\ \w+\ SET|CREATE\ TABLE|DELETE\ FROM)\b
    | ^[\ \t]*(?:const|let|var)\ \w+\s*= | \)\ ?[;{]\r?$ | </[a-z]\w*> | \A\s*\[?\s*\{\s*"\w+"\s*:
    | \A(?:(?:sudo|git|pip|npm|docker|curl|grep|ls)\ [a-z-]|print\()"""
)
# What a request opens with, at the start of any of its sentences.
_OPENING = r"""(?imx) (?:^|(?<=[.!?:]\ )) ["“*\#\ ]{0,4} (?:(?:please|now|ok(?:ay)?),?\ )?
    (?:(?:can|could|would|will)\ you\ (?:please\ )?)?"""
_TEXTS = "poem|haiku|sonnet|limerick|story|song|joke|riddle|slogan|tweet|e-?mail|letter|headline|dialogue|toast"
_PROGRAMS = "function|program|script|query|regex|class|code"
_ASKED = {
    TASK: re.compile(
        rf"""{_OPENING} (?:
          (?:translate|summari[sz]e|re-?write|rephrase|paraphrase|proofread|edit|correct|shorten|classify
            |categori[sz]e|extract|sort|reformat|brainstorm|imagine|pretend|role-?play|invent|make\ up|come\ up\ with
            |act\ as|compose|draft|generate|create|design|implement|debug|refactor|fix|continue)
          (?:\ (?-i:[a-z"“])|:)
        | (?:write|tell|give)\ (?:me\ |us\ )?(?:an?|some|another|two|three|\d+)\ (?:[\w-]+\ ){{0,3}}
          (?:{_TEXTS}|{_PROGRAMS})s?\b
        )"""
    ),
    ARITHMETIC: re.compile(
        rf"""{_OPENING} (?:calculate|compute|solve|simplify|convert)\ (?-i:[a-z\d])
        | \d\ ?[*×÷^+]\ ?\(?\d | \d\ [-/x]\ \d+\s*[?=] | \d\ (?:plus|minus|times|divided\ by)\ \d | \d\ ?%\ of\ \d"""
    ),
    PERSONAL: re.compile(
        rf"""{_OPENING} (?:(?:what|how|which|where)\ should\ (?:i|we)\b | should\ (?:i|we)\b | what\ do\ you\ think
        | do\ you\ (?:think|like|prefer|feel) | what(?:'s|\ is)\ your\ (?:favou?rite|opinion)
        | i\ feel\b | i(?:'m|\ am)\ feeling | (?:recommend|suggest)\ (?-i:[a-z])
        | (?:any|give\ (?:me\ )?\w*)\ ?(?:advice|tips|ideas))"""
    ),
}
_PLEASANTRY = re.compile(
    r"""(?ix) \b(?: hi|hello|hey|there|good\ (?:morning|afternoon|evening|night)|thanks|thank\ you|(?:so|very)\ much
    |(?:good)?bye|ok(?:ay)?|great|cool|nice|perfect|how\ are\ you(?:\ doing)?(?:\ today)?|see\ you|who\ are\ you
    |that(?:\ was|'s|\ is)?\ (?:very\ )?help(?:s|ed|ful)|a\ lot|for\ (?:the|your)\ help|are\ you\ sure)\b | [\W_]"""
)
_COURTESY = re.compile(
    r"(?i)\W*(?:you(?:'re| are) (?:very |most )?welcome|my pleasure|(?:(?:hi|hello|hey)\W+)?how (?:can|may) i help)"
)
_SENTENCE_END = re.compile(r"[a-z\d\"”)][.!?:]\s+[\"“A-Z]|\n")
_QUESTION_WORDS = 12
"""A request of several sentences and more words than this brings a text of its own."""
_COVERED = 0.7
"""The share of a long answer's words that the prompt must hold, for it to count as given."""


def skipped(fact: Fact, reason: str) -> Finding:
    return Finding(id=fact.id, question=fact.question, relation=fact.relation, label="skipped", reason=reason)


def reasons_to_skip(facts: Sequence[Fact], settings: Labelling) -> list[str | None]:
    """For each turn, why it is no fact, or None. A turn's reason does not depend on the others.

    Give it all the turns at once. Asking again about a turn is cheap.
    """
    return [_by_rules(fact) for fact in facts]


def askable(facts: Sequence[Fact], settings: Labelling) -> list[Fact]:
    """The turns that are about facts, in their order."""
    return [fact for fact, reason in zip(facts, reasons_to_skip(facts, settings), strict=True) if reason is None]


def _by_rules(fact: Fact) -> str | None:
    question, answer = fact.question.replace("’", "'"), fact.answer.replace("’", "'")
    if fact.choices:  # an exam question, whatever its wording
        return GIVEN if fact.passage else None
    if _CODE.search(answer) or "```" in question:
        return CODE
    if not _PLEASANTRY.sub("", question) or _COURTESY.match(answer):
        return SMALL_TALK
    if abstains(answer):
        return REFUSAL
    asked = next((reason for reason, pattern in _ASKED.items() if pattern.search(question)), None)
    return asked or (GIVEN if _is_given(fact) else None)


def _is_given(fact: Fact) -> bool:
    """A short question that holds its answer, as "the capital of Lipnik County" may, is only guessable."""
    brings_text = len(fact.question.split()) > _QUESTION_WORDS and _SENTENCE_END.search(fact.question)
    earlier = (text for exchange in fact.history for text in exchange)
    given = "\n".join(filter(None, [fact.system, *earlier, fact.passage, fact.question if brings_text else None]))
    if not given:
        return False
    if is_closed(fact):
        return fact.passage is not None
    if not is_long(fact):
        return contains(given, fact.answers)
    said = content(fact.answer) - (set() if brings_text else content(fact.question))
    return bool(said) and len(said & content(given)) >= _COVERED * len(said)
