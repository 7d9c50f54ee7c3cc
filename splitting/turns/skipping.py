"""Finds the turns that are not about facts. Such a turn is skipped: it is kept for training, and never called Unknown.

Exact rules come first: code, refusals, an answer that stands in the prompt, and the plainest English requests of
either sort. A small multilingual model (`request_kinds.py`) decides the rest, unless `labelling.skip_by` is `rules`.
A skipped turn escapes the check, so the model must be fairly sure before one is skipped.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from factgap.splitting.turns import request_kinds
from factgap.splitting.turns.given import is_given
from factgap_core.facts import Fact, Finding
from factgap_core.protocol import Labelling
from factgap_core.storage.spilling import Shelf, Spool, in_batches
from factgap_core.text.abstention import abstains

METHOD_VERSION = 3
"""Raise it when other turns come to be skipped."""

CODE = "code"
GIVEN = "the answer is given in the prompt"
REFUSAL = "a refusal"
TASK = "a writing or editing task"
ARITHMETIC = "a calculation"
PERSONAL = "advice or an opinion"
SMALL_TALK = "small talk"
IDENTITY = "about the assistant itself"

_REASONS = {"task": TASK, "advice": PERSONAL, "calculation": ARITHMETIC, "identity": IDENTITY, "talk": SMALL_TALK}
"""For each of the model's kinds of request but `fact`."""
LEAST_CHANCE_OF_FACT = 0.25
"""Below this, a request is skipped. It was chosen by cross-validation on the rows that the head is fitted on."""

_CODE = re.compile(
    r"""(?mx) ``` | ^[\ \t]*(?:def|class|function|func|fn)\ \w+\s*[(:{] | ^[\ \t]*\#include\b
    | ^[\ \t]*(?:import\ [a-z][\w.]*$|from\ [\w.]+\ import\ )
    | ^[\ \t]*(?:SELECT\b.*\bFROM|INSERT\ INTO|UPDATE\ \w+\ SET|CREATE\ TABLE|DELETE\ FROM)\b
    | ^[\ \t]*(?:const|let|var)\ \w+\s*= | \)\ ?[;{]\r?$ | \A\s*\[?\s*\{\s*"\w+"\s*:
    | <(?i:!DOCTYPE|\?xml|\?php)\b | </(?:html|head|body|script|style|form|button|select|svg|template)>
    | \A(?:(?:sudo|git|pip|npm|docker|curl|grep|ls)\ [a-z-]|print\()"""
)
# What a request opens with, at the start of any of its sentences.
_OPENING = r"""(?imx) (?:^|(?<=[.!?:]\ )) ["“*\#\ ]{0,4} (?:(?:please|now|ok(?:ay)?),?\ )?
    (?:(?:can|could|would|will)\ you\ (?:please\ )?)?"""
_TEXTS = "poem|haiku|sonnet|limerick|story|song|joke|riddle|slogan|tweet|e-?mail|letter|headline|dialogue|toast"
_PROGRAMS = "function|program|script|query|regex|class|code"
_TASK = re.compile(
    rf"""{_OPENING} (?:
      (?:translate|summari[sz]e|re-?write|rephrase|paraphrase|proofread|edit|correct|shorten|classify
        |categori[sz]e|extract|sort|reformat|brainstorm|imagine|pretend|role-?play|invent|make\ up|come\ up\ with
        |act\ as|compose|draft|generate|create|design|implement|debug|refactor|fix|continue)
      (?:\ (?-i:[a-z"“])|:)
    | (?:write|tell|give)\ (?:me\ |us\ )?(?:an?|some|another|two|three|\d+)\ (?:[\w-]+\ ){{0,3}}
      (?:{_TEXTS}|{_PROGRAMS})s?\b
    )"""
)
_IN_DOUBT = re.compile(r"(?i)(?!.*\byou\b)[^.?!:\n]+\?")
"""One question, in which the first word may be no order: "Design review is on which day?" The model decides it."""
_ARITHMETIC = re.compile(
    rf"""{_OPENING} (?:calculate|compute|solve|simplify|convert)\ (?-i:[a-z\d])
    | \d\ ?[*×÷^+]\ ?\(?\d | \d\ [-/x]\ \d+\s*[?=] | \d\ (?:plus|minus|times|divided\ by)\ \d | \d\ ?%\ of\ \d
    | \b(?:square\ root|square|cube|sum|product|half|mean|average|median)\ of\ [\d.,\ and]*\d\ ?[?.]?$"""
)
# Only for `skip_by: rules`. The model is better at telling advice from a help desk's facts.
_ADVICE = re.compile(
    rf"""{_OPENING} (?:(?:what|how|which|where)\ should\ (?:i|we)\b | should\ (?:i|we)\b | what\ do\ you\ think
    | do\ you\ (?:think|like|prefer|feel) | what(?:'s|\ is)\ your\ (?:favou?rite|opinion)
    | i\ feel\b | i(?:'m|\ am)\ feeling | (?:recommend|suggest)\ (?-i:[a-z])
    | (?:any|give\ (?:me\ )?\w*)\ ?(?:advice|tips|ideas))"""
)
_PLEASANTRY = re.compile(
    r"""(?ix) \b(?: hi|hello|hey|there|good\ (?:morning|afternoon|evening|night)|thanks|thank\ you|(?:so|very)\ much
    |(?:good)?bye|ok(?:ay)?|great|cool|nice|perfect|how\ are\ you(?:\ doing)?(?:\ today)?|see\ you|who\ are\ you
    |that(?:\ was|'s|\ is)?\ (?:very\ )?help(?:s|ed|ful)|a\ lot|for\ (?:the|your)\ help|are\ you\ sure)\b | [\W_]"""
)
_COURTESY = re.compile(
    r"(?i)\W*(?:you(?:'re| are) (?:very |most )?welcome|my pleasure|(?:(?:hi|hello|hey)\W+)?how (?:can|may) i help)"
)
_TO_THE_ASSISTANT = re.compile(r"(?i)\byou(?:r|rself)?\b")
_INTRODUCES_ITSELF = re.compile(
    r"[^.]{0,30}\b(?:I am|I'm|[Mm]y name is) [^.]{0,50}\b(?:AI|language model|chatbot|(?:virtual|digital) assistant)\b"
)

# One short English question, as in a quiz. "What are …" and "Which of …" often ask for ideas, or for sorting.
_PLAIN_QUESTION = re.compile(
    r"""(?ix) (?:(?:in|on|at|of|to|for|from|by)\ )?
    (?:who|whom|whose|when|where|which(?!\ (?:of|are)\b)|what(?!\ are\b)|how\ (?:many|much|old|tall|far))
    \ [^?:\n]{3,120} \??
    | (?:explain|describe)\ the\ differences?\ between\ [^?:.\n]{3,120} \.?"""
)
_NOT_PLAIN = re.compile(
    r"""(?ix) \b(?: i|me|my|we|us|our|you|your|yourself|one|some|someone|these|should|would|could|can|will|if|or|to\ do
    |best|better|good|great|greatest|worst|most|top|fun|cool|nice|favou?rite|ideal|ways?|ideas?|things?|tips? )\b"""
)
_TITLE = re.compile(r"(?<= )[A-Z][\w'.]*(?: (?:(?:a|an|the|of|to|in|on|for|and|or) )*[A-Z][\w'.]*)+")
_BIOGRAPHY = re.compile(r"(?:Write|Give me|Tell me) a (?:short |brief )?bio(?:graphy)? (?:of|for|about) [^\W\da-z]")


def skipped(fact: Fact, reason: str) -> Finding:
    return Finding(id=fact.id, question=fact.question, relation=fact.relation, label="skipped", reason=reason)


def reasons_to_skip(facts: Sequence[Fact], settings: Labelling) -> list[str | None]:
    """For each turn, why it is no fact, or None. A turn's reason does not depend on the others.

    Give it many turns at once. Asking again about a turn is cheap.
    """
    reasons = [_by_rules(fact) for fact in facts]
    undecided = [place for place, fact in enumerate(facts) if reasons[place] is None and not _is_plain(fact)]
    questions = [facts[place].question for place in undecided]
    if settings.skip_by == "rules":
        decided = [PERSONAL if _ADVICE.search(question.replace("’", "'")) else None for question in questions]
    else:
        decided = [_by_chances(chances) for chances in request_kinds.chances_of(questions)]
    for place, reason in zip(undecided, decided, strict=True):
        reasons[place] = reason
    return reasons


class SortedOut(Spool[Fact]):
    """Turns in their order, with why some of them are no facts."""

    def __init__(self, facts: Iterable[Fact], reasons: Mapping[str, str]) -> None:
        super().__init__(facts)
        self.reasons = reasons
        """By the ids of those turns. It may have others too."""

    def askable(self) -> Iterator[Fact]:
        return (fact for fact in self if fact.id not in self.reasons)


def sorted_out(facts: Sequence[Fact], settings: Labelling) -> SortedOut:
    """The same for a file of any size. Turns that are sorted out already are not read again."""
    if isinstance(facts, SortedOut):
        return facts
    found = (pair for batch in in_batches(facts) for pair in zip(batch, reasons_to_skip(batch, settings), strict=True))
    return SortedOut(facts, Shelf((fact.id, reason) for fact, reason in found if reason))


def askable(facts: Sequence[Fact], settings: Labelling) -> Iterator[Fact]:
    """The turns that are about facts, in their order."""
    return sorted_out(facts, settings).askable()


def _by_rules(fact: Fact) -> str | None:
    question, answer = fact.question.replace("’", "'"), fact.answer.replace("’", "'")
    if fact.choices:  # an exam question, unless it plainly orders a task, such as sorting a text into classes
        return GIVEN if is_given(fact) else TASK if _TASK.match(question) else None
    if _CODE.search(answer) or "```" in question:
        return CODE
    if not _PLEASANTRY.sub("", question) or _COURTESY.match(answer):
        return SMALL_TALK
    if _TO_THE_ASSISTANT.search(question) and _INTRODUCES_ITSELF.match(answer):
        return IDENTITY
    if abstains(answer):
        return REFUSAL
    if _TASK.search(question) and not _IN_DOUBT.fullmatch(question):
        return TASK
    if _ARITHMETIC.search(question):
        return ARITHMETIC
    return GIVEN if is_given(fact) else None


def _is_plain(fact: Fact) -> bool:
    """Whether it surely asks for a fact. A file of such questions is sorted without loading the model."""
    question = fact.question.replace("’", "'").strip()
    if fact.choices or _BIOGRAPHY.match(question):
        return True
    may_be_a_sum = re.search(r"\d", question) and re.search(r"\d", fact.answer)
    if may_be_a_sum or not _PLAIN_QUESTION.fullmatch(question):
        return False
    return not _NOT_PLAIN.search(_TITLE.sub("", question))  # "Who sang Tell Me Why?" is not about me


def _by_chances(chances: request_kinds.Chances) -> str | None:
    if chances["fact"] >= LEAST_CHANCE_OF_FACT:
        return None
    return _REASONS[max(_REASONS, key=chances.__getitem__)]
