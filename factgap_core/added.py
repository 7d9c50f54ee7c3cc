"""A row that `factgap teach` or `train` adds to a file, as `added.jsonl` holds it."""

from collections.abc import Iterable
from operator import not_
from pathlib import Path
from typing import Literal

from pydantic import Field

from factgap_core.facts import Fact
from factgap_core.storage import Record, digest, read_jsonl

FILE, SUMMARY_FILE = "added.jsonl", "teaching.json"
TRAINING_FOLDER, TRAINING_FILE = "training", "train.json"
"""Where `train` keeps its own list, and its summary. Both commands may have written to one folder."""

Role = Literal["anchor", "rewording", "reversal", "detail", "abstention"]
TEACHING: tuple[Role, ...] = ("rewording", "reversal", "detail")
"""The roles that teach one of the user's own facts."""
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
    is_held_back: bool = Field(False, exclude_if=not_)
    """If so, `train` stops by it, and does not train on it."""
    like: str | None
    """The id of the turn whose row lends its form. If the source is the `file`, the fact is that turn's."""
    line: int | None = None
    """The line or row of the user's file that holds that turn."""

    @classmethod
    def of(cls, fact: Fact, role: Role, source: Origin, like: Fact | None) -> "Added":
        about = {"question": fact.question, "answer": fact.answer, "kind": fact.relation, "subject": fact.subject}
        return cls(role=role, source=source, like=like and like.id, **about)

    def reworded(self, question: str, by: Wording) -> "Added":
        return self.model_copy(update={"question": question, "original": self.question, "reworded_by": by})

    @property
    def fact(self) -> Fact:
        """Without the system prompt, which is that of its row."""
        return Fact(question=self.question, answers=(self.answer,), relation=self.kind, subject=self.subject)

    def with_system(self, system: str | None) -> Fact:
        return Fact(**self.fact.model_dump(exclude={"id"}) | {"system": system})

    @property
    def key(self) -> str:
        """By which a row that was struck out is known again, whatever the model now replies."""
        return key_of(self.question)

    @property
    def is_a_repeat(self) -> bool:
        """Whether it is one of the user's own turns, word for word."""
        return self.source == "file" and self.original is None


def key_of(question: str) -> str:
    return digest(question)


def is_by_train(model: str) -> bool:
    """Whether it is the adapter in a folder of `factgap train`."""
    return Path(model).name == "adapter" and Path(model).with_name(TRAINING_FILE).is_file()


def added_in(folders: Iterable[Path]) -> list[Added]:
    """What `factgap teach` and `train` added, in the first of these folders that either wrote to."""
    for folder in folders:
        lists = {SUMMARY_FILE: folder / FILE, TRAINING_FILE: folder / TRAINING_FOLDER / FILE}
        if found := [file for summary, file in lists.items() if file.is_file() and (folder / summary).is_file()]:
            return [row for file in found for row in read_jsonl(file, Added)]
    return []
