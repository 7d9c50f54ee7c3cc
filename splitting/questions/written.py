"""Has a model write new questions of a file's kinds, by showing it some and letting it go on.

A small model writes much that is garbled. Where a kind has a template, only questions that follow it are kept. Whether
the model has an answer to them is for `steady.py` to find.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from math import ceil

from factgap.splitting.prompt_sets import stands_alone
from factgap.splitting.questions.subjects import longest_name, shared_templates, subject_under, template_of
from factgap_core.data.source import without_questions
from factgap_core.engines.interface import Engine, Request, Sampling, seed_of
from factgap_core.facts import ABSTENTION, Fact, by_relation, shuffled
from factgap_core.prompts import Limits, Prompt, without_reasoning
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import normal_forms, question_key

_REQUEST = "Write a question of the same kind, about something else that is well known."
_CUE = "Question:"
_SHOWN = 6
_A_PROMPT = 16
"""Samples of one prompt, which is read only once for all of them."""
_LIMITS = Limits(48, ("\n",))
_WORDS = range(3, 31)
_MOST_SUBJECT_WORDS = 6
_NEEDS_CONTEXT = re.compile(r"(?i)\b(?:this|these|following|above|below|you|your|my|our|he|she|it)\b")


def can_be_imitated(fact: Fact) -> bool:
    """Whether it is an open question of one line that needs no context."""
    return stands_alone(fact) and not is_closed(fact) and "\n" not in fact.question


def written_questions(
    engine: Engine,
    facts: Sequence[Fact],
    tries: int,
    purpose: str,
    shown: Sequence[Fact] = (),
    taken: Sequence[Fact] = (),
) -> list[Fact]:
    """The sound and distinct questions among about `tries` that the model writes.

    The facts need their subjects (`with_subjects`). No new question repeats one of them or one that is `taken`, or has
    a subject that its kind already has. Each has its kind's relation and system prompt, and the answer "I don't know".

    The model imitates what it sees, so after obscure subjects it writes more of them. `shown` are questions to show it
    in their stead, in each kind that has enough of them.
    """
    usable = [fact for fact in facts if can_be_imitated(fact)]
    preferred = by_relation(filter(can_be_imitated, shown))
    asked: list[tuple[Kind, Fact]] = []
    requests = []
    for relation, own in by_relation(usable).items():
        kind = Kind.of(own)
        offered = preferred[relation] if len(preferred.get(relation, ())) >= _SHOWN else own
        share = ceil(tries * len(own) / len(usable))
        for start in range(0, share, _A_PROMPT):
            examples = shuffled(offered, "written", purpose, start)[:_SHOWN]
            sampling = Sampling(min(_A_PROMPT, share - start), 1.0, 40, seed_of(purpose, relation, start))
            requests.append(Request(_prompt(examples, engine.chat_template), _LIMITS, sampling))
            asked.append((kind, examples[0]))

    written = (
        kind.question_in(reply.text, like)
        for (kind, like), replies in zip(asked, engine.replies(requests, "Writing questions"), strict=True)
        for reply in replies
        if reply.is_whole
    )
    return distinct(written, [*facts, *taken])


def distinct(written: Iterable[Fact | None], taken: Iterable[Fact]) -> list[Fact]:
    first: dict[tuple[str, ...], Fact] = {}
    for fact in filter(None, written):
        first.setdefault(question_key(fact), fact)
    return without_questions(first.values(), taken)


def _prompt(examples: Sequence[Fact], chat: bool) -> Prompt:
    query = _REQUEST if chat else _CUE
    return Prompt(query, tuple((query, fact.question) for fact in examples), separator="\n")


@dataclass(frozen=True)
class Kind:
    """What a written question must be like, to pass for one of a kind."""

    templates: Sequence[str]
    subjects: Collection[str]
    is_about_names: bool
    """If so, a description such as "the capital of Peru" is no subject for it."""

    @classmethod
    def of(cls, facts: Sequence[Fact]) -> "Kind":
        subjects = [fact.subject for fact in facts if fact.subject]
        is_about_names = 5 * sum(subject[0].islower() for subject in subjects) < len(subjects)
        own = {template_of(fact) or "" for fact in facts}  # a kind of one or two questions has their template
        templates = shared_templates(facts) or (list(filter(None, own)) if len(own) == 1 else [])
        return cls(templates if facts[0].relation else [], set(map(_plain, subjects)), is_about_names)

    def question_in(self, reply: str, like: Fact) -> Fact | None:
        question = without_reasoning(reply).strip().removeprefix(_CUE).strip()
        ends_alike = question.endswith("?") or not like.question.endswith("?")
        if len(question.split()) not in _WORDS or not ends_alike or "?" in question[:-1]:
            return None
        subject = self._subject(question)
        if _NEEDS_CONTEXT.search(question) or (self.templates and not subject) or _plain(subject) in self.subjects:
            return None
        about = {"relation": like.relation, "subject": subject, "system": like.system}
        return Fact(question=question, answers=(ABSTENTION,), **about)

    def _subject(self, question: str) -> str | None:
        if not self.templates:
            return longest_name(question)
        subject = next(filter(None, (subject_under(template, question) for template in self.templates)), None)
        if not subject or len(subject.split()) > _MOST_SUBJECT_WORDS:
            return None
        return None if self.is_about_names and subject.removeprefix("the ")[:1].islower() else subject


def _plain(subject: str | None) -> str:
    return normal_forms(subject or "")[1]
