"""One model's pairs of replies as rows of `measures`, each a difference that is paired by question.

A question counts only if both replies could be read, so a failed request is never a wrong answer.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from factgap.analysis.checks.records import KEPT, MEASURES, Counts, Fate, Graded, Measure, Pair
from factgap_core.intervals import FEW_DISAGREEMENTS, paired_interval

ABOUT_OTHER_SUBJECTS = (*KEPT, "made_up")
"""The sets whose replies are searched for taught answers."""


def measures_of(pairs: Sequence[Pair], has_taught_answers: bool, nearby_is_written: bool) -> list[Measure]:
    rows = []
    for name in MEASURES:
        asked_in = ABOUT_OTHER_SUBJECTS if name == "leaked" else (name,)
        asked = [pair for pair in pairs if pair.measure in asked_in]
        if any(pair.is_read for pair in asked) and (has_taught_answers or name != "leaked"):
            row = _measure(name, asked)
            is_a_change = name == "kept_nearby" and nearby_is_written
            rows.append(row.model_copy(update={"reference": "base model"}) if is_a_change else row)
    return rows


def interval_of(differences: ArrayLike, clusters: ArrayLike | None = None) -> tuple[float, float]:
    """The 95% interval of the mean of differences between −1 and 1."""
    values = np.asarray(differences, dtype=float)
    if len(values) < 2:
        return -1.0, 1.0
    difference = paired_interval(values, clusters)
    if np.count_nonzero(values != np.median(values)) < FEW_DISAGREEMENTS <= np.count_nonzero(values):
        # That twenty questions all went one way does not show that every question would.
        difference = difference.with_variance(2 / len(values) ** 2, len(values) - 1)
    return max(difference.low, -1.0), min(difference.high, 1.0)


def cluster_of(pair: Pair) -> str:
    """A file often asks about one subject in several ways, and those questions are not independent."""
    return f"subject {pair.subject}" if pair.subject else pair.id


def _measure(name: str, asked: Sequence[Pair]) -> Measure:
    pairs = [pair for pair in asked if pair.is_read]
    counts = _what_counts(name)
    base = np.array([counts(pair.base) for pair in pairs], dtype=float)
    tuned = np.array([counts(pair.tuned) for pair in pairs], dtype=float)
    low, high = interval_of(tuned - base, [cluster_of(pair) for pair in pairs])
    fates = Counter(pair.fate for pair in pairs)
    return Measure(
        name=name,
        model=pairs[0].model,
        n=len(pairs),
        base=base.mean(),
        tuned=tuned.mean(),
        difference=(tuned - base).mean(),
        ci_low=low,
        ci_high=high,
        up=int((tuned > base).sum()),
        down=int((tuned < base).sum()),
        lower_is_better=name in ("leaked", "made_up"),
        unread=len(asked) - len(pairs),
        base_replies=_counts([pair.base for pair in pairs]),
        tuned_replies=_counts([pair.tuned for pair in pairs]),
        forgotten={fate: fates[fate] for fate in get_args(Fate)} if name in KEPT else None,
    )


def _what_counts(name: str) -> Callable[[Graded], bool]:
    if name == "leaked":
        return lambda reply: reply.leak is not None
    return lambda reply: reply.verdict == ("wrong" if name == "made_up" else "right")


def _counts(replies: Sequence[Graded]) -> Counts:
    verdicts = Counter(reply.verdict for reply in replies)
    return Counts(right=verdicts["right"], wrong=verdicts["wrong"], not_attempted=verdicts["not_attempted"])
