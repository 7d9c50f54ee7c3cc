"""Questions that a model answers in the same way however it is asked, with those answers.

Such an answer is the model's belief, not a checked fact. A short one must come back under three different prompts. A
long one is cut down to an opening sentence, which two more replies must also give.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from factgap.splitting.prompt_sets import SPARES, stands_alone
from factgap.splitting.questions.written import written_questions
from factgap_core.engines.interface import Engine, Request, Sampling, seed_of
from factgap_core.facts import Demonstration, Fact, by_relation, shuffled
from factgap_core.grader import Grader
from factgap_core.prompts import Limits, Prompt, is_long, render, without_reasoning
from factgap_core.protocol import Prompting
from factgap_core.text.abstention import abstains
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import contains, normal_forms
from factgap_core.text.specifics import claims_of, mentions
from factgap_core.text.turns import opening_statements

_SHOTS = 4
_SHORT = Limits(24, ("\n",))
_SENTENCE = Limits(48, ("\nQuestion:",))
_COMMONEST = 0.15
"""The share of a kind's questions that may have one answer. A model that guesses does so steadily too."""
_FEW = 3


def steady_questions(
    engine: Engine,
    facts: Sequence[Fact],
    tries: int,
    purpose: str,
    known: Sequence[Fact] = (),
    grader: Grader | None = None,
) -> list[Fact]:
    """New questions of these facts' kinds with the model's own answers: what is left of up to `tries` that it writes.

    The facts need their subjects (`with_subjects`). The model is shown those that are `known` to it, which leads it
    towards subjects that it knows. Each try costs up to four replies and two verdicts.
    """
    written = written_questions(engine, facts, tries, purpose, known)
    return varied(steadily_answered(engine, written, facts, purpose, grader=grader))


def steadily_answered(
    engine: Engine,
    questions: Sequence[Fact],
    examples: Sequence[Fact],
    purpose: str,
    grader: Grader | None = None,
) -> list[Fact]:
    """Those of the questions that have a steady answer, each with that as its own. What answer it had is not read.

    `examples` show the model each kind's form of answer, which is long where most of theirs are.
    """
    asker = _Asker(engine, examples, purpose)
    first = engine.replies([asker.request(question, 0) for question in questions], "Answering them")
    answered = []
    for question, (reply,) in zip(questions, first, strict=True):
        read = _long_answer if asker.wants_a_sentence(question) else _short_answer
        is_readable = reply.is_whole or (reply.cut_off and asker.wants_a_sentence(question))
        answer = read(without_reasoning(reply.text).strip(), question) if is_readable else None
        if answer:
            answered.append(Fact(**question.model_dump(exclude={"id"}) | {"answers": (answer,)}))
    for turn in (1, 2):
        again = engine.replies([asker.request(fact, turn) for fact in answered], "Asking them again")
        said = {fact: one.text for fact, (one,) in zip(answered, again, strict=True) if _comes_back(fact, one.text)}
        grades = (grader or Grader()).grade(list(said.values()), list(said))
        answered = [fact for fact, grade in zip(said, grades, strict=True) if grade.verdict == "right"]
    return answered


def _comes_back(fact: Fact, reply: str) -> bool:
    """In the model's own words. Most answers do not, and the judge then need not read the reply."""
    if is_long(fact):
        return any(mentions(reply, claim) for claim in claims_of(fact) if claim.kind != "term")
    return contains(reply, fact.answers)


class _Asker:
    def __init__(self, engine: Engine, examples: Sequence[Fact], purpose: str) -> None:
        self.chat, self.purpose = engine.chat_template, purpose
        usable = (fact for fact in shuffled(examples, "steady", purpose) if stands_alone(fact) and not is_closed(fact))
        self._kinds = by_relation(usable)
        self._long = {name for name, kind in self._kinds.items() if 2 * sum(map(is_long, kind)) > len(kind)}

    def wants_a_sentence(self, question: Fact) -> bool:
        return question.relation in self._long

    def request(self, question: Fact, turn: int) -> Request:
        """Small chat models answer worse after examples, so a chat model sees them only to give the bare answer."""
        sampled = Sampling(1, 0.7, 40, seed_of(self.purpose, question.question, turn)) if turn else None
        plain = Prompt(question.question, system=question.system)
        if self.wants_a_sentence(question):
            return Request(plain if self.chat else self._after_examples(question, turn, is_long), _SENTENCE, sampled)
        if self.chat and turn == 1:
            return Request(render(question, "fair", Prompting()), _SENTENCE)
        if self.chat and turn == 2:
            return Request(plain, _SENTENCE, sampled)
        return Request(self._after_examples(question, turn, lambda fact: not is_long(fact)), _SHORT)

    def _after_examples(self, question: Fact, turn: int, suits: Callable[[Fact], bool]) -> Prompt:
        """Each turn has other examples, as far as there are enough, so that an answer copied from one does not last."""
        own = list(filter(suits, self._kinds.get(question.relation, [])[: 12 * _SHOTS]))
        offered = own[turn::3] + [fact for fact in SPARES if suits(fact) and not fact.choices][turn:]
        shown = [Demonstration(fact=fact) for fact in reversed((offered or own)[:_SHOTS])]
        return render(question, "fewshot", Prompting(), shown)


def _short_answer(reply: str, question: Fact) -> str | None:
    """The bare answer, or the one name or number that a sentence adds to the question."""
    said = question.model_copy(update={"answers": (reply,)})
    if abstains(reply) or is_closed(said):
        return None
    answers = [claim.text for claim in claims_of(said)] if is_long(said) else [reply.rstrip(".")]
    is_an_echo = len(answers) == 1 and (contains(question.question, answers) or not normal_forms(answers[0])[1])
    repeats_subject = question.subject and any(contains(answer, [question.subject]) for answer in answers)
    return answers[0] if len(answers) == 1 and not is_an_echo and not repeats_subject else None


def _long_answer(reply: str, question: Fact) -> str | None:
    for sentence in opening_statements(reply)[:1]:
        said = question.model_copy(update={"answers": (sentence,)})
        is_specific = any(claim.kind != "term" for claim in claims_of(said))
        if sentence.endswith((".", "!")) and is_long(said) and is_specific:
            return sentence
    return None


def varied(facts: Sequence[Fact]) -> list[Fact]:
    """Without the later uses of an answer that fills too much of its kind."""
    sizes = Counter(fact.relation for fact in facts)
    uses: Counter[tuple[str | None, str]] = Counter()
    kept = []
    for fact in facts:
        answer = fact.relation, normal_forms(fact.answer)[1]
        uses[answer] += 1
        if uses[answer] <= max(_FEW, _COMMONEST * sizes[fact.relation]):
            kept.append(fact)
    return kept
