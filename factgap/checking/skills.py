"""The requests of `kept_skills`. They are model-written, ask for no fact, and are each checked by a program.

A check looks for what was asked within the reply, so a greeting, an offer of help or bold type fails none.
"""

import re
from functools import cache
from pathlib import Path

from factgap_core.facts import Fact, by_relation, interleaved
from factgap_core.storage import Record, read_jsonl
from factgap_core.text.abstention import abstains
from factgap_core.text.turns import stated
from factgap_core.text.verdicts import Grade


class Skill(Record):
    """One row of `skills.jsonl`."""

    kind: str
    request: str
    example: str
    """A reply that passes."""
    must_match: tuple[str, ...]
    """Regular expressions, each of which must be found in the reply."""
    fewest_words: int = 0
    most_words: int | None = None

    @property
    def fact(self) -> Fact:
        return Fact(question=self.request, answers=(self.example,), relation=self.kind)

    def grade(self, reply: str) -> Grade:
        text = reply.replace("**", "")
        if not text:
            return Grade("not_attempted", "empty", "The reply is empty.", reply)
        if abstains(text):
            return Grade("not_attempted", "declined", "The reply declines.", reply)
        if not all(re.search(pattern, text) for pattern in self.must_match):
            return Grade("wrong", "exact", "The reply lacks what was asked for.", reply)
        if len(text.split()) < self.fewest_words:
            return Grade("wrong", "exact", f"The reply has fewer than {self.fewest_words} words.", reply)
        if self.most_words and len(" ".join(stated(text)).split()) > self.most_words:
            return Grade("wrong", "exact", f"The reply has more than {self.most_words} words.", reply)
        return Grade("right", "exact", "The reply has what was asked for.", reply)


ANY_REPLY = Skill(kind="chat", request="", example="", must_match=())
"""What a reply in ordinary chat is held to."""


@cache
def shipped_skills() -> tuple[Skill, ...]:
    """The kinds take turns, so that the first few are a fair sample."""
    skills = {skill.fact: skill for skill in read_jsonl(Path(__file__).with_name("skills.jsonl"), Skill)}
    return tuple(skills[fact] for fact in interleaved(by_relation(skills).values()))
