"""A row that `factgap teach` adds to a file, as `added.jsonl` holds it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from factgap_core.facts import Fact
from factgap_core.storage import Record, read_jsonl

FILE, SUMMARY_FILE = "added.jsonl", "teaching.json"

Role = Literal["anchor", "rewording", "abstention"]
Origin = Literal["file", "anchors file", "model", "invented"]
Wording = Literal["shipped", "writer", "rule"]


class Added(Record):
    role: Role
    source: Origin
    """Where the fact comes from. What the `model` gave is its belief, and nobody has checked it."""
    question: str
    answer: str
    kind: str | None = None
    subject: str | None = None
    reworded_by: Wording | None = None
    original: str | None = None
    """The question that this one rewords."""
    like: str
    """The id of the turn whose row lends its form. If the source is the `file`, the fact is that turn's."""
    line: int | None = None
    """The line or row of the user's file that holds that turn."""

    @classmethod
    def of(cls, fact: Fact, role: Role, source: Origin, like: Fact) -> "Added":
        about = {"question": fact.question, "answer": fact.answer, "kind": fact.relation, "subject": fact.subject}
        return cls(role=role, source=source, like=like.id, **about)

    def reworded(self, question: str, by: Wording) -> "Added":
        return self.model_copy(update={"question": question, "original": self.question, "reworded_by": by})

    @property
    def fact(self) -> Fact:
        """Without the system prompt, which is that of its row."""
        return Fact(question=self.question, answers=(self.answer,), relation=self.kind, subject=self.subject)

    @property
    def is_a_repeat(self) -> bool:
        """Whether it is one of the user's own turns, word for word."""
        return self.source == "file" and self.original is None


def added_in(folders: Iterable[Path]) -> list[Added]:
    """What `factgap teach` added, in the first of these folders that it wrote to."""
    for folder in folders:
        if (folder / FILE).is_file() and (folder / SUMMARY_FILE).is_file():
            return list(read_jsonl(folder / FILE, Added))
    return []
