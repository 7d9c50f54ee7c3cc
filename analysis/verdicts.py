"""The rule by which evidence becomes a verdict (docs/analysis.md). It knows nothing of any one claim."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from factgap_core.intervals import ALPHA, Difference, holm

Verdict = Literal["supported", "contradicted", "inconclusive", "not tested"]
Expectation = Literal["positive", "gap", "vanishes"]
"""`positive`: above zero, however little. `gap`: above zero, and not vanished. `vanishes`: within the margin."""


@dataclass(frozen=True)
class Evidence:
    """One measurement that bears on a statement."""

    cell: str
    where: str
    estimate: Difference
    margin: float
    seeds: int
    obstacle: str | None = None
    """Why it can show nothing either way, such as a floor."""
    remark: str = ""
    """What a reader of the verdict should know besides."""


@dataclass(frozen=True)
class Statement:
    text: str
    expectation: Expectation
    evidence: Sequence[Evidence]
    needs: str
    """What a study must hold to test it."""

    @cached_property
    def outcomes(self) -> list[Verdict]:
        """One for each piece of evidence, with Holm's correction over those that have no obstacle."""
        usable = {index: piece for index, piece in enumerate(self.evidence) if not piece.obstacle}
        for_it = holm([_p_for(self.expectation, piece) for piece in usable.values()])
        against = holm([_p_against(self.expectation, piece) for piece in usable.values()])
        outcomes: list[Verdict] = ["inconclusive"] * len(self.evidence)
        for index, p_for, p_against in zip(usable, for_it, against, strict=True):
            if p_for < ALPHA:
                outcomes[index] = "supported"
            elif p_against < ALPHA:
                outcomes[index] = "contradicted"
        return outcomes

    @property
    def verdict(self) -> Verdict:
        if not self.evidence:
            return "not tested"
        outcomes, usable = self.outcomes, sum(not piece.obstacle for piece in self.evidence)
        supporting, contradicting = outcomes.count("supported"), outcomes.count("contradicted")
        if supporting and not contradicting and 2 * supporting >= usable:
            return "supported"
        return "contradicted" if contradicting and not supporting else "inconclusive"

    @property
    def reason(self) -> str:
        if not self.evidence:
            return f"it needs {self.needs}."
        words = {"supported": "in favour", "contradicted": "against", "inconclusive": "too uncertain"}
        kinds = Counter(
            f"left out ({piece.obstacle})" if piece.obstacle else words[outcome]
            for piece, outcome in zip(self.evidence, self.outcomes, strict=True)
        )
        (kind, count), *others = kinds.most_common()
        tally = [f"{count} test{'s' * (count > 1)} {kind}", *(f"{n} {other}" for other, n in others)]
        remarks = dict.fromkeys(piece.remark for piece in self.evidence if piece.remark and not piece.obstacle)
        return " ".join([f"{', '.join(tally)}.", *remarks])


@dataclass(frozen=True)
class Claim:
    """One of the paper's observations or sections, as the statements that it makes."""

    name: str
    statements: Sequence[Statement]

    @property
    def verdict(self) -> Verdict:
        return together(statement.verdict for statement in self.statements)


def together(verdicts: Iterable[Verdict]) -> Verdict:
    """One contradicted statement contradicts a claim, and it takes all of them to support it."""
    distinct = set(verdicts)
    if "contradicted" in distinct:
        return "contradicted"
    return distinct.pop() if len(distinct) == 1 else "inconclusive"


def _p_for(expectation: Expectation, piece: Evidence) -> float:
    return piece.estimate.p_within(piece.margin) if expectation == "vanishes" else piece.estimate.p_above()


def _p_against(expectation: Expectation, piece: Evidence) -> float:
    if expectation == "vanishes":
        return piece.estimate.p_outside(piece.margin)
    if expectation == "gap" and piece.estimate.low <= 0:
        return piece.estimate.p_below(piece.margin)
    return piece.estimate.p_below()
