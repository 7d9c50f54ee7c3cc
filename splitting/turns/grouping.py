"""Gives questions without a relation one, named after their wording, so that similar ones share demonstrations."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, islice

from factgap_core.facts import Fact
from factgap_core.storage import digest
from factgap_core.storage.spilling import in_order

SMALLEST = 5
"""A question and the four examples that it is asked after."""
MOST_GROUPS = 200
"""Each group's prompts are run apart, so a large file has larger groups and not more of them."""
GAP = "…"
_WORD = re.compile(r"['’]s\b|\w+(?:-\w+)*")
"""Groups are named in these words and choose the demonstrations, so another cut would change a file's labels."""
_ONE_NAME = re.compile(rf"{GAP}(?:(?: (?:of|the|and|in|de))* {GAP})+")
_LONGEST_FRAME = 12
_MOST_QUESTIONS = 20_000
"""The groups are found among so many, drawn at random."""


class Groups:
    """Each question joins the most exact frame that enough others share: all of it, or its first words.

    "What is the capital of Peru?" has the frame "what is the capital of …". One that fits no group keeps no relation.
    """

    def __init__(self, facts: Iterable[Fact]) -> None:
        questions = in_order((fact.question for fact in facts if fact.relation is None), key=digest)
        asked = [_WORD.findall(question) for question, _ in islice(groupby(questions), _MOST_QUESTIONS)]
        self._least = max(SMALLEST, len(asked) // MOST_GROUPS)
        self._uses = Counter(word for words in asked for word in {word.lower() for word in words})
        self._names: dict[int, set[str]] = {}
        """By how many of a frame's words they take, the longest first."""
        waiting = [_frame(words, self._uses, self._least) for words in asked]
        for length in range(_LONGEST_FRAME, 0, -1):
            sizes = Counter(_name(frame, length) for frame in waiting)
            self._names[length] = {name for name, size in sizes.items() if size >= self._least and name != GAP}
            waiting = [frame for frame in waiting if _name(frame, length) not in self._names[length]]

    def placed(self, fact: Fact) -> Fact:
        if fact.relation is None:
            frame = _frame(_WORD.findall(fact.question), self._uses, self._least)
            for length, names in self._names.items():
                if names and (name := _name(frame, length)) in names:
                    return fact.model_copy(update={"relation": name})
        return fact


def grouped(facts: Sequence[Fact]) -> list[Fact]:
    return list(map(Groups(facts).placed, facts))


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
