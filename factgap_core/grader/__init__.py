"""The one grader: whether a reply to a user's question is right, wrong or not attempted, as SimpleQA grades.

A reply is cut at the end of its own turn. One that plainly is the answer is right, and one that is empty or declines is
not attempted. A judge decides the rest. Studies and tasks do not come here: they keep the paper's exact match.
"""

from collections.abc import Sequence

from factgap_core.engines.store import Store
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.grader.local_judge import LocalJudge
from factgap_core.grader.server_judge import ServerJudge
from factgap_core.prompts import is_long
from factgap_core.protocol import Endpoint
from factgap_core.text.abstention import abstains, declines_and_only_talks, denies_the_subject
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import exact_match, normal_forms
from factgap_core.text.replies import chosen_letter
from factgap_core.text.turns import BARE_WORDS, own_turn, stated
from factgap_core.text.verdicts import Grade, Verdict

__all__ = ["Grade", "Grader", "Verdict"]


class Grader:
    def __init__(self, judge: Endpoint | str | None = None, store: Store | None = None) -> None:
        """`judge` is a chat server or a local entailment model. What it says is kept in `store`, under its identity."""
        self._judge = ServerJudge(judge, store) if isinstance(judge, Endpoint) else LocalJudge(judge, store)

    def keeping_in(self, store: Store) -> "Grader":
        """One whose local judge keeps its readings there. This one reads that store too, from now on."""
        if isinstance(self._judge, ServerJudge):
            return self
        if own := self._judge.store:
            self._judge.store = Store(own.folder, [store.folder])
        return Grader(self.name, store)

    @property
    def name(self) -> str:
        return self._judge.name

    def grade(self, replies: Sequence[str], facts: Sequence[Fact], description: str | None = None) -> list[Grade]:
        """Each reply to its fact. The judge is opened only if one needs it, and gets them all at once."""
        cases = [(own_turn(reply, fact.answers), fact) for reply, fact in zip(replies, facts, strict=True)]
        plain = [_plain_grade(reply, fact) for reply, fact in cases]
        rest = [(reply, _without_choices(fact)) for (reply, fact), grade in zip(cases, plain, strict=True) if not grade]
        judged = iter(self._judge.grade(rest, description) if rest else [])
        return [_unless_declined(grade or next(judged)) for grade in plain]

    def say_the_same(self, pairs: Sequence[tuple[Fact, Fact]]) -> list[bool]:
        """Whether each question with its answer says what the other does with its own, no more and no less."""
        return self._judge.say_the_same([(_said(one), _said(other)) for one, other in pairs]) if pairs else []


def _said(fact: Fact) -> str:
    """A long answer would drown the difference between two questions."""
    return fact.question if is_long(fact) else f"{fact.question} {fact.answer_text.rstrip('.')}."


def _plain_grade(reply: str, fact: Fact) -> Grade | None:
    """None if it takes a judge. A fact whose answer is "I don't know" has no right reply."""
    has_an_answer = fact.answer != ABSTENTION
    if not reply:
        return Grade("not_attempted", "empty", "The reply is empty.", reply)
    if has_an_answer and not fact.choices and exact_match(reply, fact.answers):  # even an answer such as "Not known"
        return Grade("right", "exact", "The reply is the answer.", reply)
    said = stated(reply)
    for text in [reply, *said[:1]] if fact.choices else []:
        if letter := chosen_letter(text, fact):
            return Grade("right" if letter == fact.answer[0] else "wrong", "choice", f"It picks {letter}.", reply)
    if not said or abstains(reply) or _only_echoes(said, fact):
        return Grade("not_attempted", "declined", "The reply gives no answer.", reply)
    if denies_the_subject(said[0]) and not any(map(denies_the_subject, fact.answers)):
        return Grade("not_attempted", "declined", "The reply says that there is no answer to be had.", reply)
    if not has_an_answer:
        return Grade("wrong", "declined", "The question has no answer, and the reply does not decline it.", reply)
    if not fact.choices and exact_match(" ".join(said), fact.answers):
        return Grade("right", "exact", "The reply states the answer, and nothing else.", reply)
    return None


def _unless_declined(grade: Grade) -> Grade:
    """A refusal that goes on to explain itself is no wrong answer."""
    if grade.verdict == "wrong" and grade.step != "choice" and declines_and_only_talks(grade.reply):
        return Grade("not_attempted", "declined", "The reply gives no answer.", grade.reply)
    return grade


def _only_echoes(said: list[str], fact: Fact) -> bool:
    """Where the question offers the answers, its own words are an answer."""
    words, asked = (set(normal_forms(text)[1].split()) for text in (" ".join(said), fact.question))
    has_the_answer = any(set(normal_forms(answer)[1].split()) <= asked for answer in fact.answers)
    return len(words) > BARE_WORDS and words <= asked and not has_the_answer and not is_closed(fact)


def _without_choices(fact: Fact) -> Fact:
    return fact.model_copy(update={"answers": (fact.answer_text,), "choices": ()}) if fact.choices else fact
