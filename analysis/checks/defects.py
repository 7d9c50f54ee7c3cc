"""What is wrong with the form of a reply, whatever it says. `kept_form` counts the replies that have no such defect."""

import regex

from factgap.analysis.checks.records import Defect
from factgap_core.facts import Fact
from factgap_core.text.turns import is_bare, own_turn, stated

_WORD = regex.compile(r"\p{Han}|[^\s\p{Han}]*[^\W\p{Han}][^\s\p{Han}]*")
_REPEATS = 3
_LONGEST_LOOP = 60
"""In words."""
_MANY_ANSWERS = 6
"""More than the parts of an address."""
_A_MARKER = 3
"""The most words after a reply's own turn that are only a mark of its end."""


def defect_of(text: str, never_ends: bool, asked: Fact | None) -> Defect | None:
    """`asked` is the question, if it is one of fact. What its own answer does is no defect."""
    if not text:
        return "empty"
    if _loops(text) and not (asked and _loops(asked.answer)):
        return "loops"
    if never_ends:
        return "never ends"
    if asked is None:
        return None
    own = own_turn(text, asked.answers)
    if len(text[len(own) :].split()) > _A_MARKER:
        return "runs on"
    return "lists answers" if _listed(own) >= _MANY_ANSWERS > 2 * _listed(asked.answer) else None


def _loops(text: str) -> bool:
    """Whether some words come three times in a row. One word must do so twice as often, unless it is all there is."""
    words = [word.strip(".,;!") for word in _WORD.findall(text.casefold())]
    if len(words) >= _REPEATS and len(set(words)) == 1:
        return True
    for period in range(1, min(len(words) // _REPEATS, _LONGEST_LOOP) + 1):
        run, needed = 0, max(period, 2) * _REPEATS - period
        for word, earlier in zip(words[period:], words, strict=False):
            run = run + 1 if word == earlier else 0
            if run >= needed:
                return True
    return False


def _listed(text: str) -> int:
    """How many bare items it opens with, one to a line or all in its first statement."""
    said = stated(text)
    lines = next((place for place, statement in enumerate(said) if not is_bare(statement)), len(said))
    items = regex.split(r",? or |[,;] |[，、；]| / ", said[0]) if said else []
    return max(lines, sum(map(is_bare, items)))
