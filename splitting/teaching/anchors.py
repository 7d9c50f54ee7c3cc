"""Has the model write anchors: questions of the file's kinds, with the answers that it steadily gives already.

Those that make no sense are weeded out. A small model garbles names, and then answers "Which country is Vardarak
located in?" by the sound of it. The limits for that were chosen on anchors for the demo's cities.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import exp

from factgap.splitting.questions.famous import can_be_filled, famous_questions
from factgap.splitting.questions.steady import steadily_answered, varied
from factgap.splitting.questions.written import written_questions
from factgap.splitting.turns.span_chances import ScoredText
from factgap_core.engines.interface import Continuation, Engine
from factgap_core.facts import Fact, by_relation
from factgap_core.grader import Grader
from factgap_core.prompts import Prompt, is_long
from factgap_core.text.matching import contains, normal_forms

_PURPOSE = "teach"
_ROUNDS = 8
"""In each, the model writes about as many questions as are wanted in all. A small model's are mostly of no use."""
_FEWEST_TRIES = 32
_POOR_YIELD = 0.02
"""If fewer of a kind's tries so far have given an anchor, the model cannot imitate the file's subjects, as
when they are private or invented. It then starts from famous ones."""
_ENOUGH_TO_IMITATE = 6
_LEAST_CHANCE_OF_THE_NAME = 1e-8
_LEAST_CHANCE_OF_ITS_END = 0.5
"""Once the model has most of a name that it knows, it is sure of the last token."""
_SAME_ROOT = 4
"""In letters."""
_RARE = 0.1


def written_anchors(
    engine: Engine,
    facts: Sequence[Fact],
    known: Sequence[Fact],
    wanted: Mapping[str | None, int],
    is_allowed: Callable[[Fact], bool],
    grader: Grader | None = None,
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
        steady += steadily_answered(engine, list(filter(is_sound, written)), examples, _PURPOSE, sensible, grader)
    return [fact for kind, own in by_relation(varied(steady)).items() for fact in own[: wanted[kind]]]


class SubjectsLike:
    """The form of one kind's subjects."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        subjects = [fact.subject for fact in facts if fact.subject]
        self._have_articles = sum(map(_has_an_article, subjects)) >= _RARE * len(subjects)
        answers = {normal_forms(fact.answer)[1] for fact in facts}
        are_answers_too = sum(normal_forms(subject)[1] in answers for subject in subjects) > _RARE * len(subjects)
        self._other_class = set() if are_answers_too else answers
        """Where the subjects are towns and the answers countries, a country is no subject."""

    def admit(self, fact: Fact) -> bool:
        subject = fact.subject
        if not subject:
            return True
        if subject.endswith((",", ";", ":")) or (_has_an_article(subject) and not self._have_articles):
            return False
        name, answer = normal_forms(subject)[1], normal_forms(fact.answer)[1]
        is_derived = not is_long(fact) and len(name) >= _SAME_ROOT and name[:_SAME_ROOT] == answer[:_SAME_ROOT]
        return name not in self._other_class and not is_derived  # as Zambian is from Zambia


def with_familiar_subjects(engine: Engine, facts: Sequence[Fact]) -> list[Fact]:
    """Those whose subject the model can spell, once it is told the answer. A chat server cannot show that."""
    named = [fact for fact in facts if fact.subject]
    if not (named and engine.gives_likelihoods):
        return list(facts)
    scored = engine.likelihoods([Continuation(_hint(fact), fact.question) for fact in named])
    texts = (ScoredText.of(fact.question, tokens or []) for fact, tokens in zip(named, scored, strict=True))
    garbled = {fact.id for fact, text in zip(named, texts, strict=True) if text and not _can_spell(fact, text)}
    return [fact for fact in facts if fact.id not in garbled]


def _hint(fact: Fact) -> Prompt:
    """An answer that holds the subject would let any model copy it."""
    gives_it_away = contains(fact.answer, [fact.subject or ""])
    return Prompt(f"Write a question{'' if gives_it_away else f' whose answer is {fact.answer}'}.\nQuestion:")


def _can_spell(fact: Fact, question: ScoredText) -> bool:
    start = fact.question.find(fact.subject or "")
    end = start + len(fact.subject or "")
    logprobs = [token.logprob for first, last, token in question.tokens if first < end and last > start]
    is_sure_of_its_end = len(logprobs) == 1 or exp(logprobs[-1]) >= _LEAST_CHANCE_OF_ITS_END
    return is_sure_of_its_end and exp(sum(logprobs)) >= _LEAST_CHANCE_OF_THE_NAME


def _has_an_article(subject: str) -> bool:
    return subject.startswith(("the ", "a ", "an "))
