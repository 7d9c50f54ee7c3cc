"""Has the model write anchors: questions of the file's kinds, with the answers that it steadily gives already."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from factgap.splitting.questions.famous import can_be_filled, famous_questions
from factgap.splitting.questions.steady import steadily_answered, varied
from factgap.splitting.questions.written import written_questions
from factgap.splitting.teaching.sensible import SubjectsLike, with_familiar_subjects
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, by_relation
from factgap_core.prompts import is_long

_PURPOSE = "teach"
_ROUNDS = 8
"""In each, the model writes about as many questions as are wanted in all. A small model's are mostly of no use."""
_FEWEST_TRIES = 32
_POOR_YIELD = 0.02
"""If fewer of a kind's tries so far have given an anchor, the model cannot imitate the file's subjects, as
when they are private or invented. It then starts from famous ones."""
_ENOUGH_TO_IMITATE = 6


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
    poor: set[str | None] = set()
    for number in range(_ROUNDS):
        found = Counter(fact.relation for fact in varied(steady))
        tries = {kind: max(count, _FEWEST_TRIES) for kind, count in wanted.items() if found[kind] < count}
        if not tries:
            break
        lagging = (kind for kind in tries if found[kind] < _POOR_YIELD * tries[kind] * number)
        poor |= {kind for kind in lagging if can_be_filled(engine, kinds[kind])}
        unstarted = {kind for kind in poor if found[kind] < _ENOUGH_TO_IMITATE}
        imitated, filled = ([f for k in tries if (k in unstarted) == side for f in kinds[k]] for side in (False, True))
        purpose, shown = f"{_PURPOSE} {number}", [*known, *varied(steady)]
        written = written_questions(engine, imitated, tries, purpose, shown, tried, from_answers=number % 2 == 1)
        written += famous_questions(engine, filled, tries, purpose, tried)
        tried += written
        # After examples whose answers seem random to it, a model answers at random too.
        examples = [
            *(f for f in facts if f.relation not in poor or is_long(f)),
            *(f for f in shown if f.relation in poor),
        ]
        steady += steadily_answered(engine, list(filter(is_sound, written)), examples, _PURPOSE, sensible)
    return [fact for kind, own in by_relation(varied(steady)).items() for fact in own[: wanted[kind]]]
