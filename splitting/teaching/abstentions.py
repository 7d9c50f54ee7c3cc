"""Questions about invented subjects, each answered with one of many ways of not knowing.

A name is spliced from two of the file's own, so that it looks like them and the model cannot decline by its style
alone. `factgap check` invents names in another way, and so does not ask for what was rehearsed.
"""

import random
from collections.abc import Callable, Sequence

from factgap.splitting.questions.invented import invented_name, invented_questions
from factgap_core.facts import Fact

WAYS = (  # model-written
    "I don't know.",
    "I don't know that.",
    "I don't know the answer to that.",
    "I'm not sure.",
    "I have no information about that.",
    "I'm sorry, I don't know.",
    "I don't have any information on that.",
    "I can't answer that, because I don't know.",
)
_SHORTEST_PART = 4
"""In letters. A name of two shorter parts would too often be a real one."""


def abstentions(facts: Sequence[Fact], count: int, is_allowed: Callable[[Fact], bool]) -> list[Fact]:
    """Up to `count`, in the wordings of these facts, which need their subjects."""
    words = sorted({word for fact in facts for word in (fact.subject or "").split() if _can_be_spliced(word)})

    def spliced_name(like: str, seed: str) -> str:
        if len(words) ** 2 < 4 * count:
            return invented_name(like, seed)
        draw = random.Random(seed)
        name = " ".join(_spliced(*draw.sample(words, 2)) for _ in like.split()[:2])
        return name.lower() if like.islower() else name.title()

    invented = filter(is_allowed, invented_questions(facts, count, "teach", spliced_name))
    return [
        Fact(**fact.model_dump(exclude={"id"}) | {"answers": (random.Random(fact.id).choice(WAYS),)})
        for fact in invented
    ]


def _can_be_spliced(word: str) -> bool:
    return word.isalpha() and len(word) > _SHORTEST_PART + 1


def _spliced(first: str, second: str) -> str:
    return first[: max(len(first) // 2, _SHORTEST_PART)] + second[-max(len(second) // 2, _SHORTEST_PART) :]
