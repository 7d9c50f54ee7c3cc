"""What the grader says of a reply. The records are here so that they can be read without importing a judge."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["right", "wrong", "not_attempted", "cannot_tell"]
"""`cannot_tell` is for a reply on which the judge failed. It is no evidence either way."""
Step = Literal["empty", "exact", "declined", "choice", "values", "judge"]


@dataclass(frozen=True)
class Grade:
    verdict: Verdict
    step: Step
    """Which step gave the verdict."""
    reason: str
    """In one sentence."""
    reply: str
    """As it was graded: without thoughts, and cut at the end of its own turn."""
