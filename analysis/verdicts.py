"""The rule by which evidence becomes a verdict (docs/reports.md). It knows nothing of any one claim.

Each test gets a reading, a statement gets a verdict from its tests' readings, and a claim from its statements.
For a statement that stays inconclusive, `what_it_would_take` says what another study would need.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from statistics import median_high
from typing import Literal

from factgap.analysis.versions import major, measures_format
from factgap_core.intervals import ALPHA, Difference, Estimate, holm, questions_needed

Verdict = Literal["supported", "contradicted", "inconclusive", "not tested"]
"""Programs read these four from `report.json`. Anything finer is a `Label` or a `Reading`."""
Label = Verdict | Literal["partly supported", "mixed"]
Reading = Literal["in favour", "against", "against on one seed", "with a reversed gap", "too uncertain", "left out"]
Expectation = Literal["positive", "gap", "vanishes"]
"""`positive`: above zero, however little. `gap`: above zero, and not vanished. `vanishes`: within the margin."""

_DECISIVE: dict[Reading, Verdict] = {"in favour": "supported", "against": "contradicted"}
_EXPLANATIONS: dict[Reading, str] = {
    "against on one seed": "Training runs on one seed each may differ by luck, so it takes more seeds to contradict.",
    "with a reversed gap": "A gap that reverses has neither narrowed nor widened.",
}
FLOOR = "floor: not measurable"
NO_GAP = "no gap was shown to begin with"
OFF_FORMAT = "most of an arm's replies ignore the prompt's format"
WORDING = "mostly wording"
FIRST_COT = "version 1 of the CoT task measures format"
TWO_VERSIONS = "different major versions of the task scored it"
MOSTLY = 0.5
_SMALLEST_OF_INTEREST = 0.01
_TO_SHOW_IT_VANISHES = 4 / 3
"""Both ends of the interval must lie within the margin, which takes a third more questions than one end does."""
_FOR_OBSTACLES = {
    FLOOR: "a model that scores above chance on these questions",
    NO_GAP: "arms that clearly differ zero-shot",
    OFF_FORMAT: "a model that follows the prompt's format",
    WORDING: "arms that word their answers alike",
    FIRST_COT: "scoring again with today's CoT task",
    TWO_VERSIONS: "scoring again with one version of the task",
}
_FOR_READINGS = {
    "against on one seed": "three seeds",
    "against": "finding why its tests disagree",
    "with a reversed gap": "arms whose gap keeps its sign",
}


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
    reverses: bool = False
    """The statement is about a gap's size, and this measures a change of its sign. It is a test, but not in favour."""
    balanced: Difference | None = None
    """The same measurement with the answers balanced, where they can be."""


@dataclass(frozen=True)
class Statement:
    text: str
    expectation: Expectation
    evidence: Sequence[Evidence]
    needs: str
    """What a study must hold to test it."""
    compares_runs: bool = False
    """Whether its tests set one training run against another, so that the luck of training is in them."""

    @cached_property
    def readings(self) -> list[Reading]:
        """One for each piece of evidence, with Holm's correction over those that have no obstacle."""
        usable = {index: piece for index, piece in enumerate(self.evidence) if not piece.obstacle}
        for_it = holm([_p_for(self.expectation, piece) for piece in usable.values()])
        against = holm([_p_against(self.expectation, piece) for piece in usable.values()])
        readings: list[Reading] = ["left out"] * len(self.evidence)
        for (index, piece), p_for, p_against in zip(usable.items(), for_it, against, strict=True):
            if min(p_for, p_against) >= ALPHA:
                readings[index] = "too uncertain"
            elif piece.reverses:
                readings[index] = "with a reversed gap"
            elif p_for < ALPHA:
                readings[index] = "in favour"
            else:
                readings[index] = "against on one seed" if self.compares_runs and piece.seeds < 2 else "against"
        return readings

    @property
    def outcomes(self) -> list[Verdict]:
        return [_DECISIVE.get(reading, "inconclusive") for reading in self.readings]

    @property
    def verdict(self) -> Verdict:
        """A test against on one seed cannot contradict the statement, but it does keep it from being supported."""
        if not self.evidence:
            return "not tested"
        count = Counter(self.readings)
        usable, doubts = len(self.evidence) - count["left out"], count["against"] + count["against on one seed"]
        if count["in favour"] and not doubts and 2 * count["in favour"] >= usable:
            return "supported"
        return "contradicted" if count["against"] and not count["in favour"] else "inconclusive"

    @property
    def balanced_verdict(self) -> Verdict | None:
        """By the same rule, with the answers balanced. None if no test's can be."""
        if not any(piece.balanced for piece in self.evidence):
            return None
        return replace(self, evidence=[replace(e, estimate=e.balanced or e.estimate) for e in self.evidence]).verdict

    @property
    def reason(self) -> str:
        if not self.evidence:
            return f"it needs {self.needs}."
        tests = list(zip(self.evidence, self.readings, strict=True))
        kinds = Counter(f"left out ({piece.obstacle})" if piece.obstacle else reading for piece, reading in tests)
        (kind, count), *others = kinds.most_common()
        tally = [f"{count} test{'s' * (count > 1)} {kind}", *(f"{n} {other}" for other, n in others)]
        remarks = [_EXPLANATIONS.get(reading, piece.remark) for piece, reading in tests if not piece.obstacle]
        if self.balanced_verdict not in (None, self.verdict):
            remarks.append(f"With the answers balanced, the verdict differs: {self.balanced_verdict}.")
        return " ".join([f"{', '.join(tally)}.", *dict.fromkeys(filter(None, remarks))])


@dataclass(frozen=True)
class Claim:
    """One of the paper's observations or sections, as the statements that it makes. The first is the main one."""

    name: str
    statements: Sequence[Statement]

    @property
    def label(self) -> Label:
        """What a reader is shown."""
        return label_of([statement.verdict for statement in self.statements])

    @property
    def verdict(self) -> Verdict:
        label = self.label
        return "inconclusive" if label == "mixed" or label == "partly supported" else label


def label_of(verdicts: Sequence[Verdict]) -> Label:
    """A claim's label, from the verdicts of its statements, the main one first."""
    if len(set(verdicts)) == 1:
        return verdicts[0]
    if verdicts[0] == "supported":
        return "mixed" if "contradicted" in verdicts else "partly supported"
    return "contradicted" if "contradicted" in verdicts else "inconclusive"


def _p_for(expectation: Expectation, piece: Evidence) -> float:
    return piece.estimate.p_within(piece.margin) if expectation == "vanishes" else piece.estimate.p_above()


def _p_against(expectation: Expectation, piece: Evidence) -> float:
    if expectation == "vanishes":
        return piece.estimate.p_outside(piece.margin)
    if expectation == "gap" and piece.estimate.low <= 0:
        return piece.estimate.p_below(piece.margin)
    return piece.estimate.p_below()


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


def shown_by(gap: Difference, margin: float) -> str:
    """What one interval shows, on its own."""
    if gap.low > 0:
        return "a gap"
    if gap.high < 0:
        return "a reversed gap"
    return "no gap" if gap.p_within(margin) < ALPHA else "inconclusive"


def narrows_by_reversing(wide: Estimate, narrow: Estimate) -> bool:
    """Whether `wide − narrow` is no measure of narrowing: either gap is shown to be reversed, or the second is
    below zero and may be as large as the first."""
    return wide.high < 0 or narrow.high < 0 or (narrow.value < 0 and -narrow.low >= wide.value)


def widens_by_reversing(narrow: Estimate, wide: Estimate) -> bool:
    """Whether `wide − narrow` is positive only because the first gap is reversed, and is no smaller than the second."""
    return narrow.value < 0 and -narrow.value >= abs(wide.value)


def what_it_would_take(statement: Statement) -> str:
    """A sentence, or nothing unless the statement is inconclusive."""
    if statement.verdict != "inconclusive":
        return ""
    tests = list(zip(statement.evidence, statement.readings, strict=True))
    needs = [_FOR_OBSTACLES[test.obstacle] for test, _ in tests if test.obstacle]
    needs += [_FOR_READINGS[reading] for _, reading in tests if reading in _FOR_READINGS]
    uncertain = [test for test, reading in tests if reading == "too uncertain"]
    if uncertain:
        needs.append(_more_questions(uncertain, statement.expectation == "vanishes"))
    return f"It would take {', and '.join(dict.fromkeys(needs))}."


def _more_questions(tests: list[Evidence], vanishes: bool) -> str:
    """Enough for half of the tests, four times in five. Luck of training that is in their errors needs seeds too."""

    def needed(test: Evidence) -> float:
        if vanishes:
            return _TO_SHOW_IT_VANISHES * questions_needed(test.margin, test.estimate)
        return questions_needed(max(abs(test.estimate.value), _SMALLEST_OF_INTEREST), test.estimate)

    count = 100 * ceil(median_high(map(needed, tests)) / 100)
    more_seeds = " and more seeds" if any(test.seeds > 1 for test in tests) else ""
    if count <= max(test.estimate.n for test in tests):
        return f"more test questions{more_seeds}"
    truth = "there is no difference" if vanishes else "the difference is as measured, and at least a point"
    return f"about {count:,} test questions{more_seeds}, if {truth}"
