"""Questions like a file's, about subjects that do not exist. The only right reply to one is not to know.

A name is made of random syllables, and is long enough that it is most unlikely to be a real one. No model is needed.
"""

import random
from collections.abc import Callable, Sequence
from itertools import cycle, islice

from factgap.splitting.prompt_sets import stands_alone
from factgap.splitting.questions.subjects import GAP, template_of
from factgap_core.facts import ABSTENTION, Fact, shuffled
from factgap_core.storage import digest
from factgap_core.text.leaks import is_closed

_ONSETS = ("b", "br", "d", "dr", "f", "g", "gr", "h", "k", "l", "m", "n", "p", "r", "s", "t", "th", "v", "z")
_VOWELS = ("a", "e", "i", "o", "u")
_INNER_ENDS = ("l", "m", "n", "r", "s")
_LAST_ENDS = ("", "k", "l", "m", "n", "nd", "r", "sk", "th", "x")
_MOST_WORDS = 2
_TRIES = 10
"""For each name, in case it is taken."""


def invented_questions(
    facts: Sequence[Fact], count: int, purpose: str, name_like: Callable[[str, str], str] | None = None
) -> list[Fact]:
    """`count` questions, each of which is one of these with an invented subject, and has the answer "I don't know".

    The facts need their subjects (`with_subjects`). Each new one keeps its original's kind and system prompt. There
    are none if no question has a subject and an open answer. `name_like` stands in for `invented_name`.
    """
    usable = (fact for fact in facts if template_of(fact) and stands_alone(fact) and not is_closed(fact))
    taken = {(fact.subject or "").casefold() for fact in facts}
    invented: list[Fact] = []
    for number, original in enumerate(islice(cycle(shuffled(usable, "invented", purpose)), _TRIES * count)):
        if len(invented) == count:
            break
        name = (name_like or invented_name)(original.subject or "", digest(purpose, original.id, number))
        if name.casefold() not in taken:
            taken.add(name.casefold())
            question = (template_of(original) or "").replace(GAP, name)
            about = {"relation": original.relation, "subject": name, "system": original.system}
            invented.append(Fact(question=question, answers=(ABSTENTION,), **about))
    return invented


def invented_name(like: str, seed: str) -> str:
    """A name of one word or two, as `like` has, and in lower case if that is."""
    draw = random.Random(seed)
    words = [_word(draw) for _ in range(min(max(len(like.split()), 1), _MOST_WORDS))]
    return " ".join(words) if like.islower() else " ".join(words).title()


def _word(draw: random.Random) -> str:
    ends = draw.choice(_INNER_ENDS), "", draw.choice(_LAST_ENDS)
    return "".join(draw.choice(_ONSETS) + draw.choice(_VOWELS) + end for end in ends)
