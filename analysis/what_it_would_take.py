"""What another study would need, to decide a statement that this one leaves inconclusive."""

from math import ceil
from statistics import median_high

from factgap.analysis import obstacles
from factgap.analysis.verdicts import Evidence, Statement
from factgap_core.intervals import questions_needed

_SMALLEST_OF_INTEREST = 0.01
_TO_SHOW_IT_VANISHES = 4 / 3
"""Both ends of the interval must lie within the margin, which takes a third more questions than one end does."""
_FOR_OBSTACLES = {
    obstacles.FLOOR: "a model that scores above chance on these questions",
    obstacles.NO_GAP: "arms that clearly differ zero-shot",
    obstacles.OFF_FORMAT: "a model that follows the prompt's format",
    obstacles.WORDING: "arms that word their answers alike",
    obstacles.FIRST_COT: "scoring again with today's CoT task",
    obstacles.TWO_VERSIONS: "scoring again with one version of the task",
}
_FOR_READINGS = {
    "against on one seed": "three seeds",
    "against": "finding why its tests disagree",
    "with a reversed gap": "arms whose gap keeps its sign",
}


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
