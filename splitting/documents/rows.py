"""A row that comes of a document, and the file of them, which is the user's to mend.

A row's `id` is a digest of its question and answer as factgap wrote them. So a row that no longer fits its id, or has
none, is the user's, and is never changed or removed. A row that was offered before and is not in the file was deleted
or mended, and does not come back.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.files.documents import Passage
from factgap_core.files.textfile import TextFile
from factgap_core.storage import Record, digest, replacing, to_json
from factgap_core.storage.spilling import Spool
from factgap_core.text.matching import contains, normal_forms


class DocumentRow(Record):
    question: str
    answer: str
    subject: str
    document: str
    place: str

    @classmethod
    def of(cls, passage: Passage, question: str, answer: str) -> "DocumentRow":
        """A question that does not name the page's subject gets it in front, which suits any grammar."""
        subject = passage.subject
        is_inflected = len(subject) > 6 and subject[:-1].casefold() in question.casefold()  # Ctenophora, ctenophores
        if subject and not is_inflected and not contains(question, [subject]):
            question = f"{subject}: {question}"
        return cls(question=question, answer=answer, subject=subject, document=passage.document, place=passage.place)

    @property
    def id(self) -> str:
        return digest(self.question, self.answer)

    @property
    def fields(self) -> dict[str, Any]:
        return self.model_dump() | {"id": self.id}


def key_of(question: object) -> str:
    """The same for a question in another case or with other punctuation."""
    return digest(normal_forms(str(question))[1])


@dataclass
class Merged:
    ours: set[str] = field(default_factory=set)
    """The ids of the rows that stand as factgap wrote them."""
    offered: set[str] = field(default_factory=set)
    """Those, and the ids of the rows that the user has deleted or mended."""
    asked: set[str] = field(default_factory=set)
    """The key of every question in the file."""
    users: int = 0
    orphans: list[int] = field(default_factory=list)
    """The lines of the mended rows whose originals the documents no longer give."""


def merge_into(path: Path, rows: Sequence[DocumentRow], offered: Collection[str]) -> Merged:
    """Bring factgap's rows in the file up to date, and leave the user's. `offered` has the ids of earlier runs."""
    merged, places = Merged(), {row.id: index for index, row in enumerate(rows)}
    lines: Spool[str] = Spool()
    users_questions, outdated = set(), set()
    for line, fields in _lines_of(path):
        id_ = str(fields.get("id"))
        if id_ != digest(fields.get("question"), fields.get("answer")):
            lines.append(line)
            users_questions.add(key_of(fields.get("question")))
            merged.users += 1
            merged.orphans += [len(lines)] if id_ in offered and id_ not in places else []
        elif id_ in places:
            moved = rows[places[id_]].model_dump(include={"document", "place"})
            lines.append(line if fields | moved == fields else to_json(fields | moved))
            merged.ours.add(id_)
            merged.asked.add(key_of(fields["question"]))
        else:  # it comes back if its passage does
            outdated.add(id_)
    was_deleted = offered if path.exists() else ()
    for row in rows:
        if not (row.id in merged.ours or row.id in was_deleted or key_of(row.question) in users_questions):
            lines.append(to_json(row.fields))
            merged.ours.add(row.id)
            merged.asked.add(key_of(row.question))
    _write(path, lines)
    merged.asked |= users_questions
    merged.offered = merged.ours | (set(was_deleted) - outdated)
    return merged


def _lines_of(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(TextFile(path, str(path), has_option=False).lines() if path.exists() else [], 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise FactgapError(
                f"{path}, line {number} is no longer a row in JSON.",
                'Mend that line: a double quote within a text is written \\". The file is as you left it.',
            )
        yield line.rstrip("\r\n"), fields


def check_readable(path: Path) -> None:
    """Before any slow work."""
    for _ in _lines_of(path):
        pass


def _write(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{line}\n" for line in lines)
