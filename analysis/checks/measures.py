"""One model's pairs of replies as rows of `measures`, each a difference that is paired by question.

A question counts only if both replies could be read, so a failed request is never a wrong answer.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from factgap.analysis.checks.records import (
    KEPT,
    KEPT_FACTS,
    MEASURES,
    Counts,
    Defect,
    Fate,
    Graded,
    Measure,
    Pair,
    group_of,
)
from factgap_core.intervals import Estimate, mean_interval, paired_interval

ABOUT_OTHER_SUBJECTS = (*KEPT_FACTS, "made_up")
"""The sets whose replies are searched for taught answers."""


@dataclass(frozen=True)
class Harm:
    """What became of the replies that the base model had right, in one `kept_*` measure."""

    measure: str
    among: str | None
    """For `kept_form`, the group of questions."""
    lost: list[Pair]
    gained: int
    share_lost: Estimate
    """Of what the base model had right."""
    change: Estimate
    """The gains less the losses, as a share of all the questions."""

    @property
    def fall(self) -> float:
        return (len(self.lost) - self.gained) / self.share_lost.n


def harms_in(pairs: Sequence[Pair]) -> list[Harm]:
    """There is none for a measure in which the base model had nothing right."""
    found = [_harm(name, None, _questions_of(name, pairs)) for name in KEPT]
    formed = _questions_of("kept_form", pairs)
    for group in dict.fromkeys(group_of(pair.measure) for pair in formed):
        found.append(_harm("kept_form", group, [pair for pair in formed if group_of(pair.measure) == group]))
    return [harm for harm in found if harm]


def to_learn(pairs: Sequence[Pair]) -> list[Pair]:
    """What the base model missed of the user's own test, or without one of the file."""
    name = "learned_questions" if any(pair.measure == "learned_questions" for pair in pairs) else "learned"
    return [pair for pair in pairs if pair.measure == name and pair.is_read and pair.base.verdict != "right"]


def share_learned(pairs: Sequence[Pair]) -> Estimate:
    return mean_interval([pair.tuned.verdict == "right" for pair in pairs], list(map(cluster_of, pairs)))


def measures_of(pairs: Sequence[Pair], has_taught_answers: bool, nearby_is_written: bool) -> list[Measure]:
    rows = []
    for name in MEASURES:
        asked = _questions_of(name, pairs)
        if any(pair.is_read for pair in asked) and (has_taught_answers or name != "leaked"):
            row = _measure(name, asked)
            is_a_change = name == "kept_nearby" and nearby_is_written
            rows.append(row.model_copy(update={"reference": "base model"}) if is_a_change else row)
    return rows


def cluster_of(pair: Pair) -> str:
    """A file often asks about one subject in several ways, and those questions are not independent."""
    return f"subject {pair.subject}" if pair.subject else pair.id


def _questions_of(name: str, pairs: Sequence[Pair]) -> list[Pair]:
    if name == "kept_form":
        return [pair for pair in pairs if not _may_neither_end(pair)]
    return [pair for pair in pairs if pair.measure in (ABOUT_OTHER_SUBJECTS if name == "leaked" else (name,))]


def _may_neither_end(pair: Pair) -> bool:
    """Where the base model was not seen to end its reply, the fine-tune cannot be blamed for not ending its own."""
    is_open = pair.tuned.is_unfinished or pair.tuned.defect == "never ends"
    return pair.base.is_unfinished and is_open and pair.measure != "chat"


def _harm(name: str, among: str | None, asked: Sequence[Pair]) -> Harm | None:
    counts, read = _what_counts(name), [pair for pair in asked if pair.is_read]
    had = [pair for pair in read if counts(pair.base)]
    if not had:
        return None
    changes = [counts(pair.tuned) - counts(pair.base) for pair in read]
    if name == "kept_in_file":  # which was trained on, so that a gain there makes up for nothing
        changes = [min(change, 0) for change in changes]
    share = mean_interval([not counts(pair.tuned) for pair in had], list(map(cluster_of, had)))
    change = paired_interval(changes, list(map(cluster_of, read)))
    return Harm(name, among, [pair for pair in had if not counts(pair.tuned)], changes.count(1), share, change)


def _measure(name: str, asked: Sequence[Pair]) -> Measure:
    pairs = [pair for pair in asked if pair.is_read]
    counts = _what_counts(name)
    base = np.array([counts(pair.base) for pair in pairs], dtype=float)
    tuned = np.array([counts(pair.tuned) for pair in pairs], dtype=float)
    change = paired_interval(tuned - base, [cluster_of(pair) for pair in pairs])
    fates = Counter(pair.fate for pair in pairs)
    harm = _harm(name, None, pairs) if name.startswith("kept_") else None
    helped = [pair.with_row.verdict == "right" for pair in pairs if pair.with_row and pair.with_row.verdict]
    is_of_form = name == "kept_form"
    return Measure(
        name=name,
        model=pairs[0].model,
        n=len(pairs),
        base=base.mean(),
        tuned=tuned.mean(),
        difference=change.value,
        ci_low=change.low,
        ci_high=change.high,
        up=int((tuned > base).sum()),
        down=int((tuned < base).sum()),
        lower_is_better=name in ("leaked", "made_up"),
        unread=len(asked) - len(pairs),
        base_replies=None if is_of_form else _counts([pair.base for pair in pairs]),
        tuned_replies=None if is_of_form else _counts([pair.tuned for pair in pairs]),
        forgotten={fate: fates[fate] for fate in get_args(Fate)} if name in KEPT_FACTS else None,
        fall=harm.fall if harm else None,
        defects=_defects(pairs) if is_of_form else None,
        with_row=sum(helped) / len(helped) if helped and not is_of_form else None,
    )


def _what_counts(name: str) -> Callable[[Graded], bool]:
    if name == "leaked":
        return lambda reply: reply.leak is not None
    if name == "kept_form":
        return lambda reply: reply.defect is None
    return lambda reply: reply.verdict == ("wrong" if name == "made_up" else "right")


def _defects(pairs: Sequence[Pair]) -> dict[Defect, tuple[int, int]]:
    base, tuned = Counter(pair.base.defect for pair in pairs), Counter(pair.tuned.defect for pair in pairs)
    return {defect: (base[defect], tuned[defect]) for defect in get_args(Defect)}


def _counts(replies: Sequence[Graded]) -> Counts:
    verdicts = Counter(reply.verdict for reply in replies)
    return Counts(right=verdicts["right"], wrong=verdicts["wrong"], not_attempted=verdicts["not_attempted"])
