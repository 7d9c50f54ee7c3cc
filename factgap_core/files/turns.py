"""What every shape is read into."""

from dataclasses import dataclass

Place = tuple[str | int | slice, ...]
"""The way from a row to one of its values: a column, then keys and indices, or a span of its text."""


@dataclass(slots=True)
class FoundReply:
    """One assistant turn as a shape finds it, before it has an id."""

    question: str
    answers: tuple[str, ...]
    places: tuple[Place, ...]
    """Where the answer is written in the row."""
    system: str = ""
    history: tuple[tuple[str, str], ...] = ()
    choices: tuple[str, ...] = ()
    reason: str | None = None
    end_marker: str = ""
    """What closes the answer in the row, and is no part of it."""


EMPTY = "the answer is empty"
MEDIA = "the prompt holds an image or other media"
THUMBS_DOWN = "the answer is marked as a bad one"
