"""The settings that say how a user's file is read: flags of the commands, and keys of a study's `data_options`."""

from collections.abc import Sequence
from operator import not_

from pydantic import Field, field_validator

from factgap_core.errors import FactgapError
from factgap_core.storage import Record


class Columns(Record):
    """Which column of a file holds what, where its name is not a usual one. An empty name means that none does."""

    question: str | None = None
    """The column of the question, prompt or instruction."""
    answer: str | None = None
    """The column of the answer, or of a list of its wordings."""
    messages: str | None = None
    """The column of a whole conversation."""
    choices: str | None = None
    """The column of a list of choices, or one column for each choice, with commas between their names."""
    context: str | None = None
    """The column of a passage that is shown with the question."""
    system: str | None = None
    """The column of the system prompt."""
    relation: str | None = None
    """The column that says which questions are of one kind."""
    label: str | None = Field(None, exclude_if=lambda name: name is None)
    """The column that is false, or 0, where the answer is marked as a bad one."""
    media: str | None = Field(None, exclude_if=lambda name: name is None)
    """The column of an image, a sound or a video that goes with the question."""


def columns_named(assignments: Sequence[str]) -> dict[str, str]:
    """Each role's column, from the values of `--column`."""
    columns = {}
    for assignment in assignments:
        role, equals, name = assignment.partition("=")
        if not equals or role not in Columns.model_fields:
            raise FactgapError(
                f"--column {assignment} does not say which column plays which role.",
                f"Write it as in --column question=Frage. The roles are {', '.join(Columns.model_fields)}.",
            )
        columns[role] = name
    return columns


class FileOptions(Record):
    """How a user's file is read. What is not set is not stored, so it is no part of a data set's fingerprint."""

    columns: Columns = Field(Columns(), exclude_if=lambda columns: columns == Columns())
    sheet: str | None = Field(None, exclude_if=not_, coerce_numbers_to_str=True)
    """The sheet of a workbook. By default, the only one that has facts."""
    split: str | None = Field(None, exclude_if=not_)
    """The split of a saved or Hub data set. By default `train`, or the only one."""
    subset: str | None = Field(None, exclude_if=not_)
    """The subset (configuration) of a Hub data set that has several."""
    encoding: str | None = Field(None, exclude_if=not_, coerce_numbers_to_str=True)
    """The encoding of a text file that is not UTF-8 and has no byte-order mark, such as `cp1252`."""
    header: bool = Field(True, exclude_if=bool)
    """False if a CSV file or a sheet has no header. Its columns then go by their numbers, from 1."""
    skip_malformed: bool = Field(False, exclude_if=not_)
    """Leave out malformed rows and count them, instead of stopping at the first."""

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"`{encoding}` is not an encoding; try cp1250, cp1251, shift_jis or gb18030") from None
        return encoding


def as_flags(options: FileOptions) -> list[str]:
    """The words that give a command these options."""
    columns = options.columns.model_dump(exclude_none=True)
    flags = [word for role, name in columns.items() for word in ("--column", f"{role}={name}")]
    for name in ("sheet", "split", "subset", "encoding"):
        flags += [f"--{name}", str(getattr(options, name))] if getattr(options, name) else []
    return flags + ["--no-header"] * (not options.header) + ["--skip-malformed"] * options.skip_malformed
