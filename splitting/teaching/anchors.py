"""Has the model write anchors: questions of the file's kinds, with the answers that it steadily gives already."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from factgap.splitting.questions.steady import steadily_answered, varied
from factgap.splitting.questions.written import written_questions
from factgap.splitting.teaching.sensible import SubjectsLike, with_familiar_subjects
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, by_relation

_PURPOSE = "teach"
_ROUNDS = 8
"""In each, the model writes about as many questions as are wanted in all. A small model's are mostly of no use."""
_FEWEST_TRIES = 32


def written_anchors(
    engine: Engine,
    facts: Sequence[Fact],
    known: Sequence[Fact],
    wanted: Mapping[str | None, int],
    is_allowed: Callable[[Fact], bool],
) -> list[Fact]:
    """Up to the number that is `wanted` of each kind. `facts` give the kinds' wordings, and need their subjects.

    The model is shown the facts that are `known` to it, and its own anchors as they come, which leads it towards
    subjects that it knows.
    """
    kinds = by_relation(facts)
    subjects = {kind: SubjectsLike(own) for kind, own in kinds.items()}

    def is_sound(fact: Fact) -> bool:
        return is_allowed(fact) and subjects[fact.relation].admit(fact)

    def sensible(answered: list[Fact]) -> list[Fact]:
        return with_familiar_subjects(engine, list(filter(is_sound, answered)))

    steady: list[Fact] = []
    tried: list[Fact] = []
    for number in range(_ROUNDS):
        shown = [*known, *varied(steady)]
        found = Counter(fact.relation for fact in varied(steady))
        tries = {kind: max(count, _FEWEST_TRIES) for kind, count in wanted.items() if found[kind] < count}
        lacking = [fact for kind in tries for fact in kinds.get(kind, ())]
        if not lacking:
            break
        written = written_questions(
            engine, lacking, tries, f"{_PURPOSE} {number}", shown, tried, from_answers=number % 2 == 1
        )
        tried += written
        steady += steadily_answered(engine, list(filter(is_sound, written)), facts, _PURPOSE, sensible)
    return [fact for kind, own in by_relation(varied(steady)).items() for fact in own[: wanted[kind]]]
