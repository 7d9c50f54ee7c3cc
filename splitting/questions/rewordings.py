"""The same question in other words.

A wording comes from the first of three sources that has one: the shipped rewordings of EntityQuestions' templates, a
writer, and a few rules. The questions of a shared template are reworded together, which costs a few requests in all.

A rewording that changes the question would pass for a forgotten fact, so what a writer offers is checked. A small model
turns "born" into "raised" without a qualm, and may therefore only rearrange the question, unless it is `trusted`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from factgap.splitting.questions.subjects import GAP, shared_templates, template_of
from factgap_core.added import Wording
from factgap_core.data.entity_questions import TRAINING_TEMPLATES
from factgap_core.data.rephrasing import rephrased_template
from factgap_core.engines.interface import Engine, Request, Sampling, seed_of
from factgap_core.facts import Fact, shuffled
from factgap_core.prompts import Limits, Prompt, without_reasoning
from factgap_core.protocol import LEVELS
from factgap_core.storage import digest
from factgap_core.text.matching import contains, normal_forms
from factgap_core.text.words import stem, words_of
from factscore_ext.words import content, specifics

_INSTRUCTION = "Reword the question without changing what it asks or any name in it. Give only the question.\n\n"
_QUERY = "Question: {}\nReworded:"
_EXAMPLES = (  # model-written
    ("Who composed The Magic Flute?", "By whom was The Magic Flute composed?"),
    ("Which river flows through Vienna?", "What is the name of the river that flows through Vienna?"),
    ("When did the Suez Canal open?", "Can you tell me when the Suez Canal was opened?"),
    ("What is the currency of Sweden?", "Which currency does Sweden have?"),
)
_LIMITS = Limits(64, ("\n",))
_LONGEST = 200
"""In characters. A longer question is left to the rules."""
_A_TEMPLATE = 4
"""How many of a template's questions are given to the writer."""
_LIGHT_WORDS = content(
    "what how why do does did can could would you me tell know name named call called please located situated found "
    "find lie lies belong part one kind type sort exactly person place give say state"
)
"""A rearranged question may gain or lose these."""
_ASKS_FOR = {
    "a time": r"\bwhen\b|\b(?:what|which) (?:year|date|day|time)\b",
    "a reason": r"\bwhy\b|\breason\b",
    "an amount": r"\bhow (?:many|much)\b|\bnumber of\b",
    "a person": r"\bwho(?:m|se)?\b|\b(?:what|which) person\b",
    "a place": r"\bwhere\b|\b(?:what|which) place\b",
    "a denial": r"\b(?:not|never|no)\b|n't\b",
    "yes or no": r"^(?:is|are|was|were|does|did|has|have)\b",
}
_RULES = (
    (r"(?:What|Which|Who) (?:is|was|are|were) (the .+)(?<! by)(?<! to)(?<! of)(?<! for)(?<! in)\?", r"Name \1."),
    (r"Which (?!of |is |was |one )(.+)\?", r"Tell me, what \1?"),
    (r"Where ((?:is|was|are|were|do|does|did) .+)\?", r"In what place \1?"),
    (r"Who (\w+(?:ed|ote) .+)\?", r"Name whoever \1."),
    (r"Tell me about (.+)\.", r"What do you know of \1?"),
)
"""What a whole question must be, and what it then becomes."""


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
    taken: Sequence[Fact] = (),
    trusted: bool = False,
    rebuilt: bool = False,
) -> dict[str, list[Rewording]]:
    """Up to `count` for each fact's id. None is the question of one of these facts, or of one that is `taken`.

    The facts need their subjects (`with_subjects`). If `rebuilt`, none merely wraps its question: that tests nothing.
    """
    written = _by_the_writer(writer, [fact for fact in facts if len(_shipped(fact)) < count], count, purpose, trusted)
    used = {normal_forms(fact.question)[1] for fact in (*facts, *taken)}
    found: dict[str, list[Rewording]] = {}
    for fact in facts:
        offers: dict[Wording, list[str]] = {
            "shipped": _in_random_order(_shipped(fact), purpose, fact),
            "writer": _in_random_order(written.get(fact.id, []), purpose, fact),
            "rule": list(_by_rule(fact.question)),
        }
        own: dict[str, Rewording] = {}
        for origin, questions in offers.items():
            for question in questions:
                if rebuilt and wraps(question, fact.question):
                    continue
                if normal_forms(question)[1] not in used and not _gives_the_answer_away(question, fact):
                    reworded = Fact(**fact.model_dump(exclude={"id"}) | {"question": question})
                    own.setdefault(normal_forms(question)[1], Rewording(reworded, origin))
        found[fact.id] = list(own.values())[:count]
    return found


def wraps(text: str, question: str) -> bool:
    """Whether all of the question but its first word stands in the text, as in "Can you tell me who founded Quen?".

    A plural or a possessive makes no other word.
    """
    said, asked = ([stem(word.key) for word in words_of(one) if word.key != "s"] for one in (text, question))
    return f" {' '.join(asked[1:] or asked)} " in f" {' '.join(said)} "


def keeps_the_meaning(text: str, fact: Fact, trusted: bool = False) -> bool:
    """Whether it is one request with the question's subject, names and numbers, as far as its words can show."""
    if not text or "?" in text[:-1] or (fact.subject and fact.subject not in text):
        return False
    if specifics(fact.question.partition(" ")[2]) - content(text):
        return False
    if trusted:
        return not specifics(text.partition(" ")[2]) - content(fact.question) and not _asks_otherwise(text, fact)
    changed = (content(text) ^ content(fact.question)) - _LIGHT_WORDS
    return not changed and _asks_for(text) == _asks_for(fact.question)


def _asks_otherwise(text: str, fact: Fact) -> bool:
    """Whether it plainly wants another answer: a time for a place, say, or the opposite."""
    new, old = _asks_for(text), _asks_for(fact.question)
    return bool((new ^ old) & {"a denial", "yes or no"} or (new and old and new.isdisjoint(old)))


def _asks_for(question: str) -> set[str]:
    return {what for what, pattern in _ASKS_FOR.items() if re.search(pattern, question, re.IGNORECASE)}


def _gives_the_answer_away(question: str, fact: Fact) -> bool:
    return contains(question, fact.answers) and not contains(fact.question, fact.answers)


def _in_random_order(questions: Sequence[str], purpose: str, fact: Fact) -> list[str]:
    return sorted(questions, key=lambda question: digest(purpose, fact.id, question))


def _shipped(fact: Fact) -> list[str]:
    for relation, template in TRAINING_TEMPLATES.items():
        if template.format(GAP) == template_of(fact):
            return [rephrased_template(fact.model_copy(update={"relation": relation}), level) for level in LEVELS]
    return []


def _by_the_writer(
    writer: Engine, facts: Sequence[Fact], count: int, purpose: str, trusted: bool
) -> dict[str, list[str]]:
    short = [fact for fact in facts if len(fact.question) <= _LONGEST and "\n" not in fact.question]
    shared = set(shared_templates(short))
    groups: dict[str, list[Fact]] = {}
    for fact in shuffled(short, "reworded", purpose):
        template = template_of(fact)
        groups.setdefault(template if template and template in shared else fact.question, []).append(fact)
    asked = [(name, fact) for name, group in groups.items() for fact in group[:_A_TEMPLATE]]
    requests = [
        Request(_prompt(fact), _LIMITS, Sampling(count + 2, 0.8, 40, seed_of(purpose, fact.id))) for _, fact in asked
    ]
    wordings: dict[str, set[str]] = {name: set() for name in groups}
    for (name, fact), replies in zip(asked, writer.replies(requests, "Rewording questions"), strict=True):
        for reply in replies:
            text = without_reasoning(reply.text).strip().removeprefix("Reworded:").strip()
            if reply.is_whole and keeps_the_meaning(text, fact, trusted):
                as_template = template_of(fact.model_copy(update={"question": text})) if name in shared else text
                wordings[name] |= {as_template} if as_template else set()
    return {
        fact.id: [wording.replace(GAP, fact.subject or "") for wording in wordings[name]]
        for name, group in groups.items()
        for fact in group
    }


def _prompt(fact: Fact) -> Prompt:
    (first, reply), *others = ((_QUERY.format(question), reworded) for question, reworded in _EXAMPLES)
    return Prompt(_QUERY.format(fact.question), ((_INSTRUCTION + first, reply), *others))


def _by_rule(question: str) -> Iterator[str]:
    for pattern, replacement in _RULES:
        match = re.fullmatch(pattern, question)
        if match:
            yield match.expand(replacement)
