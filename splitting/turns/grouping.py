"""Gives questions without a relation one, named after their wording, so that similar ones share demonstrations."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from factgap_core.facts import Fact

SMALLEST = 5
"""A question and the four examples that it is asked after."""
MOST_GROUPS = 200
"""Each group's prompts are run apart, so a large file has larger groups and not more of them."""
GAP = "…"
_WORD = re.compile(r"['’]s\b|\w+(?:-\w+)*")
_ONE_NAME = re.compile(rf"{GAP}(?:(?: (?:of|the|and|in|de))* {GAP})+")
_LONGEST_FRAME = 12


def grouped(facts: Sequence[Fact]) -> list[Fact]:
    """Each question joins the most exact frame that enough others share: all of it, or its first words.

    "What is the capital of Peru?" has the frame "what is the capital of …". One that fits no group keeps no relation.
    """
    asked = {fact.question: _WORD.findall(fact.question) for fact in facts if fact.relation is None}
    least = max(SMALLEST, len(asked) // MOST_GROUPS)
    uses = Counter(word for words in asked.values() for word in {word.lower() for word in words})
    frames = {question: _frame(words, uses, least) for question, words in asked.items()}
    names: dict[str, str] = {}
    for length in range(_LONGEST_FRAME, 0, -1):
        waiting = {question: _name(frame, length) for question, frame in frames.items() if question not in names}
        sizes = Counter(waiting.values())
        names |= {question: name for question, name in waiting.items() if sizes[name] >= least and name != GAP}
    return [
        fact.model_copy(update={"relation": names[fact.question]})
        if fact.relation is None and fact.question in names
        else fact
        for fact in facts
    ]


def group_of(question: str, names: Iterable[str | None]) -> str | None:
    """Of groups that were made without this question, the most exact that it fits."""
    words = " ".join(_WORD.findall(question)).lower().replace(" 's", "'s")
    fitting = (name for name in names if name and re.fullmatch(".+".join(map(re.escape, name.split(GAP))), words))
    return max(fitting, key=len, default=None)


def _frame(words: list[str], uses: Counter[str], least: int) -> list[str]:
    """Names, numbers and rare words are what differs between the questions of a relation."""
    kept = (
        word.lower() if uses[word.lower()] >= least and (word.islower() or (not place and word.isalpha())) else GAP
        for place, word in enumerate(words)
    )
    return _ONE_NAME.sub(GAP, " ".join(kept)).split()


def _name(frame: list[str], length: int) -> str:
    head = frame[:length]
    return " ".join(head if len(frame) <= length or head[-1] == GAP else [*head, GAP]).replace(" 's", "'s") or GAP
