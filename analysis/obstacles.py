"""Why a test of one of the paper's claims can decide nothing (docs/analysis.md).

These rules take a few plain figures and no workspace, so they serve a stored report as they do a live one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from factgap.analysis.versions import major, measures_format
from factgap_core.intervals import Estimate

FLOOR = "floor: not measurable"
NO_GAP = "no gap was shown to begin with"
OFF_FORMAT = "most of an arm's replies ignore the prompt's format"
WORDING = "mostly wording"
FIRST_COT = "version 1 of the CoT task measures format"
TWO_VERSIONS = "different major versions of the task scored it"
MOSTLY = 0.5


@dataclass(frozen=True)
class Basis:
    """One arm's answers to one task, among those from which a test is computed."""

    task: str
    versions: frozenset[str]
    unparsed: float
    """The share of replies from which no answer could be read."""


def find_obstacle(bases: Sequence[Basis], mostly_wording: bool, in_scores: str | None) -> str | None:
    """The first reason that applies. `in_scores` is one that the claim has found itself: `FLOOR` or `NO_GAP`."""
    scored_by = {(basis.task, version) for basis in bases for version in basis.versions}
    if any(measures_format(task, version) for task, version in scored_by):
        return FIRST_COT
    if len({(task, major(version)) for task, version in scored_by}) > len({task for task, _ in scored_by}):
        return TWO_VERSIONS
    if in_scores:
        return in_scores
    if any(basis.unparsed > MOSTLY for basis in bases):
        return OFF_FORMAT
    return WORDING if mostly_wording else None


def narrows_by_reversing(wide: Estimate, narrow: Estimate) -> bool:
    """Whether `wide − narrow` is no measure of narrowing: either gap is shown to be reversed, or the second is
    below zero and may be as large as the first."""
    return wide.high < 0 or narrow.high < 0 or (narrow.value < 0 and -narrow.low >= wide.value)


def widens_by_reversing(narrow: Estimate, wide: Estimate) -> bool:
    """Whether `wide − narrow` is positive only because the first gap is reversed, and is no smaller than the second."""
    return narrow.value < 0 and -narrow.value >= abs(wide.value)
