"""The same question in other words, from a writer or from the shipped rewordings of EntityQuestions' templates.

A rewording that changes the question would teach a falsehood, or pass for a forgotten fact. So one is kept only if the
judge finds that, with the fact's answer, it says what the question does. That holds for the shipped ones too, since a
firm's capital is no city. The questions of a shared template are reworded together, which costs a few requests in all.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from factgap.splitting.questions.subjects import GAP, shared_templates, template_of
from factgap_core.added import Wording
from factgap_core.data.entity_questions import TRAINING_TEMPLATES
from factgap_core.data.rephrasing import rephrased_template
from factgap_core.engines.interface import Engine, Reply, Request, Sampling, seed_of
from factgap_core.facts import Fact, shuffled
from factgap_core.grader import Grader
from factgap_core.prompts import Limits, Prompt, is_long, without_reasoning
from factgap_core.protocol import LEVELS
from factgap_core.storage import digest
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import contains, normal_forms
from factgap_core.text.words import stem, words_of


@dataclass(frozen=True)
class Manner:
    """A way in which the writer is asked to put a question. The examples are model-written."""

    instruction: str
    cue: str
    examples: tuple[tuple[str, str], ...]

    def prompt(self, question: str) -> Prompt:
        (first, reply), *others = ((self._query(asked), written) for asked, written in self.examples)
        return Prompt(self._query(question), ((f"{self.instruction}\n\n{first}", reply), *others))

    def read(self, reply: Reply) -> str:
        return without_reasoning(reply.text).strip().removeprefix(self.cue).strip() if reply.is_whole else ""

    def _query(self, question: str) -> str:
        return f"Question: {question}\n{self.cue}"


OTHER_WORDS = Manner(
    "Reword the question without changing what it asks or any name in it. Give only the question.",
    "Reworded:",
    (
        ("Who composed The Magic Flute?", "Which musician is The Magic Flute by?"),
        ("Which river flows through Vienna?", "On what river does Vienna stand?"),
        ("When did the Suez Canal open?", "What was the opening date of the Suez Canal?"),
        ("Can I export reports from Quillbook?", "Is there a way to get my reports out of Quillbook?"),
    ),
)
TO_FINISH = Manner(
    "Turn the question into the start of a sentence that its answer would finish. Do not answer it.",
    "Start:",
    (
        ("Who composed The Magic Flute?", "The Magic Flute was composed by"),
        ("Which river flows through Vienna?", "The river that flows through Vienna is"),
        ("When did the Suez Canal open?", "The Suez Canal opened in"),
    ),
)
_BACKWARDS = Manner(
    "Ask the question backwards, so that it gives the answer and asks for the name in brackets.",
    "Backwards:",
    (
        ("Who composed [The Magic Flute]? Mozart", "Which work did Mozart compose?"),
        ("Which river flows through [Vienna]? The Danube", "Which city does the Danube flow through?"),
        ("What is the currency of [Sweden]? The krona", "Which country has the krona as its currency?"),
    ),
)
_LIMITS = Limits(64, ("\n",))
_LONGEST = 200
"""In characters. A longer question is not given to the writer."""
_A_TEMPLATE = 4
"""How many of a template's questions are given to the writer."""
_YES_OR_NO = re.compile(r"(?i)(?:is|are|was|were|does|did|has|have)\b")


@dataclass(frozen=True)
class Rewording:
    fact: Fact
    """The original with the new question, and so with a new id."""
    origin: Wording


def rewordings(
    writer: Engine,
    facts: Sequence[Fact],
    count: int,
    purpose: str,
    grader: Grader,
    taken: Sequence[Fact] = (),
    manners: Sequence[Manner] = (OTHER_WORDS,),
) -> dict[str, list[Rewording]]:
    """Up to `count` for each fact's id. None is the question of one of these facts, or of one that is `taken`.

    The facts need their subjects (`with_subjects`). None merely wraps its question, which teaches and tests nothing.
    """
    used = {normal_forms(fact.question)[1] for fact in (*facts, *taken)}
    found: dict[str, list[Rewording]] = {fact.id: [] for fact in facts}

    def take(offered: dict[str, list[str]], origin: Wording) -> None:
        """The judge reads one offer for each fact at a time, and none once a fact has enough."""
        queues = {fact.id: _in_random_order(offered.get(fact.id, []), purpose, fact) for fact in facts}
        while waiting := [fact for fact in facts if queues[fact.id] and len(found[fact.id]) < count]:
            offers = [(fact, asking(fact, queues[fact.id].pop())) for fact in waiting]
            pairs = [(old, new) for old, new in offers if _may_reword(new.question, old) and _key(new) not in used]
            for (old, new), is_the_same in zip(pairs, grader.say_the_same(pairs), strict=True):
                if is_the_same and _key(new) not in used:
                    used.add(_key(new))
                    found[old.id].append(Rewording(new, origin))

    take({fact.id: _shipped(fact) for fact in facts}, "shipped")
    lacking = [fact for fact in facts if len(found[fact.id]) < count]
    take(_by_the_writer(writer, lacking, count, purpose, manners), "writer")
    return found


def reversals(writer: Engine, facts: Sequence[Fact], others: Sequence[Fact], grader: Grader) -> dict[str, Fact]:
    """By id, the facts asked backwards, for their subjects. An answer that `others` share would have several."""
    subjects: dict[str, set[str | None]] = {}
    for fact in (*facts, *others):
        subjects.setdefault(normal_forms(fact.answer)[1], set()).add(fact.subject)
    asked = [
        fact
        for fact in _short(facts)
        if template_of(fact) and len(subjects[normal_forms(fact.answer)[1]]) == 1
        if not (is_long(fact) or is_closed(fact))
    ]
    marked = (f"{(template_of(fact) or '').replace(GAP, f'[{fact.subject}]')} {fact.answer}" for fact in asked)
    replies = writer.replies([Request(_BACKWARDS.prompt(text), _LIMITS) for text in marked], "Asking backwards")
    pairs = [
        (fact, Fact(question=text, answers=(subject,), relation=fact.relation, subject=fact.answer))
        for fact, (reply,) in zip(asked, replies, strict=True)
        for text, subject in [(_BACKWARDS.read(reply), fact.subject or "")]
        if text.endswith("?") and contains(text, [fact.answer]) and not contains(text, [subject])
    ]
    return {old.id: new for (old, new), is_same in zip(pairs, grader.say_the_same(pairs), strict=True) if is_same}


def asking(fact: Fact, question: str) -> Fact:
    return Fact(**fact.model_dump(exclude={"id"}) | {"question": question})


def wraps(text: str, question: str) -> bool:
    """Whether all of the question but its first word stands in the text, as in "Can you tell me who founded Quen?".

    A plural or a possessive makes no other word.
    """
    said, asked = ([stem(word.key) for word in words_of(one) if word.key != "s"] for one in (text, question))
    return f" {' '.join(asked[1:] or asked)} " in f" {' '.join(said)} "


def _may_reword(text: str, fact: Fact) -> bool:
    """What its form shows. The judge does not notice that a question has become one for yes or no."""
    has_the_subject = not template_of(fact) or (fact.subject or "") in text
    gives_the_answer = contains(text, fact.answers) and not contains(fact.question, fact.answers)
    is_now_closed = bool(_YES_OR_NO.match(text)) and not (is_long(fact) or is_closed(fact))
    is_one_request = bool(text) and "?" not in text[:-1]
    return is_one_request and has_the_subject and not (gives_the_answer or is_now_closed or wraps(text, fact.question))


def _key(fact: Fact) -> str:
    return normal_forms(fact.question)[1]


def _short(facts: Sequence[Fact]) -> list[Fact]:
    return [fact for fact in facts if len(fact.question) <= _LONGEST and "\n" not in fact.question]


def _in_random_order(questions: Sequence[str], purpose: str, fact: Fact) -> list[str]:
    return sorted(questions, key=lambda question: digest(purpose, fact.id, question))


def _shipped(fact: Fact) -> list[str]:
    for relation, template in TRAINING_TEMPLATES.items():
        if template.format(GAP) == template_of(fact):
            return [rephrased_template(fact.model_copy(update={"relation": relation}), level) for level in LEVELS]
    return []


def _by_the_writer(
    writer: Engine, facts: Sequence[Fact], count: int, purpose: str, manners: Sequence[Manner]
) -> dict[str, list[str]]:
    shared = set(shared_templates(_short(facts)))
    groups: dict[str, list[Fact]] = {}
    for fact in shuffled(_short(facts), "reworded", purpose):
        template = template_of(fact)
        groups.setdefault(template if template and template in shared else fact.question, []).append(fact)
    asked = [
        (name, fact, manner)
        for name, group in groups.items()
        for fact in group[:_A_TEMPLATE]
        for manner in manners
        if manner is OTHER_WORDS or not (is_long(fact) or is_closed(fact))
    ]
    requests = [
        Request(manner.prompt(fact.question), _LIMITS, sampling if manner is OTHER_WORDS else None)
        for _, fact, manner in asked
        for sampling in [Sampling(max(count, 3), 0.8, 40, seed_of(purpose, fact.id))]
    ]
    wordings: dict[str, set[str]] = {name: set() for name in groups}
    for (name, fact, manner), replies in zip(asked, writer.replies(requests, "Rewording questions"), strict=True):
        for text in map(manner.read, replies):
            wording = template_of(fact.model_copy(update={"question": text})) if name in shared else text
            wordings[name] |= {wording} if wording else set()
    return {
        fact.id: [wording.replace(GAP, fact.subject or "") for wording in wordings[name]]
        for name, group in groups.items()
        for fact in group
    }
