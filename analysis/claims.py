"""What the paper claims, and which measurements of a study bear on each claim. Each is signed so that the paper
expects it to be positive, or to vanish."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np

from factgap.analysis.cell import Cell
from factgap.analysis.conditions import (
    CHECKPOINT_NAMES,
    CLEAN_TASK,
    FAR_TASK,
    NEAR_TASKS,
    PERTURBED_TASK,
    REPHRASED_TASKS,
    Condition,
    prompted,
)
from factgap.analysis.contrasts import Contrast, difference, evidence, floor_or_no_gap
from factgap.analysis.scores import Scores
from factgap.analysis.selection import audit
from factgap.analysis.verdicts import (
    FLOOR,
    NO_GAP,
    Claim,
    Evidence,
    Expectation,
    Statement,
    narrows_by_reversing,
    widens_by_reversing,
)
from factgap_core.protocol import CHECKPOINTS, Arm, PromptStyle

NO_GAIN = "The Unknown arm gains nothing from the prompt in at least one test: there the Known arm loses instead."
PROMPTED: tuple[PromptStyle, ...] = ("fewshot", "cot")

Finder = Callable[[Cell], Iterable[Evidence]]


def judge(cells: Sequence[Cell]) -> list[Claim]:
    def says(text: str, expectation: Expectation, find: Finder, needs: str) -> Statement:
        return Statement(
            text, expectation, [piece for cell in cells for piece in find(cell)], needs, compares_runs=True
        )

    def says_of_prompts(text: str, find: Finder, needs: str) -> Statement:
        """A statement whose tests set the same checkpoints against themselves, under another prompt."""
        return replace(says(text, "positive", find, needs), compares_runs=False)

    arms = "a Known and an Unknown arm"
    section_4_1 = [says("Tuning on Known facts beats tuning on Unknown facts.", "gap", _gap_on(None), arms)]
    observation_1 = [
        says("The gap widens with training.", "positive", _widening, "an early stop before the last epoch"),
        Statement(
            "The gap is smaller in instruction-tuned models.",
            "positive",
            [piece for base, tuned in permutations(cells, 2) for piece in _smaller_when_instructed(base, tuned)],
            "a model and its instruct version",
            compares_runs=True,
        ),
    ]
    observation_2 = [
        says("The gap persists on other relations.", "gap", _gap_on(NEAR_TASKS), "eq_ood or pop_ood"),
        says("The gap vanishes far out of distribution.", "vanishes", _far_away, FAR_TASK),
    ]
    observation_3 = [
        says("Few-shot prompts narrow the gap.", "positive", _narrowing("zero_shot", "fewshot"), "a few-shot task"),
        says("CoT prompts narrow the gap.", "positive", _narrowing("zero_shot", "cot"), "a CoT task"),
        says("CoT narrows it more than few-shot.", "positive", _narrowing("fewshot", "cot"), "both prompts"),
    ]
    observation_4 = [
        says_of_prompts("Known examples help more than Unknown ones.", _example_source, "both sources of examples"),
        says_of_prompts("CoT helps more than few-shot.", _reasoning, "both prompts"),
        says_of_prompts("Rephrased questions lower accuracy.", _rephrasing, "the rephrased tasks"),
        says("The gap persists on rephrased questions.", "gap", _gap_on(REPHRASED_TASKS), "the rephrased tasks"),
    ]
    observation_5 = [
        says("Perturbed facts leave a gap.", "gap", _perturbed_gap, "the clean and perturbed arms and tasks"),
        says("CoT narrows that gap.", "positive", _perturbed_narrowing, "their CoT tasks"),
    ]
    scarce = says(
        "With a prompt, a fraction of the data does as well as all of it.",
        "vanishes",
        _scarce_data,
        "arms of all the data and of a fraction, with a prompt",
    )
    hiding = says(
        "Few-shot evaluation shrinks real differences between data selections.",
        "positive",
        _hiding,
        "two arms, zero-shot and few-shot",
    )
    observations = [observation_1, observation_2, observation_3, observation_4, observation_5]
    return [
        Claim("Section 4.1", section_4_1),
        *(Claim(f"Observation {number}", statements) for number, statements in enumerate(observations, 1)),
        Claim("Section 6.1", [scarce]),
        Claim("Section 6.2", [hiding]),
    ]


def _where(condition: Condition, checkpoint: str) -> str:
    return f"{condition.task}, {CHECKPOINT_NAMES[checkpoint]}"


def _narrows_by_reversing(wide: Contrast, narrow: Contrast) -> bool:
    return bool(wide.gap() and narrow.gap()) and narrows_by_reversing(wide.estimate, narrow.estimate)


def _gap_on(tasks: Sequence[str] | None) -> Finder:
    def find(cell: Cell) -> Iterator[Evidence]:
        for condition, checkpoint in product(map(Condition, tasks or [cell.test_pool]), CHECKPOINTS):
            arms = Contrast.of(cell, checkpoint, condition)
            yield from evidence(_where(condition, checkpoint), arms.gap, [arms], floor_or_no_gap(arms))

    return find


def _widening(cell: Cell) -> Iterator[Evidence]:
    early, late = (Contrast.of(cell, checkpoint, Condition(cell.test_pool)) for checkpoint in CHECKPOINTS)
    if cell.known_and_unknown and not cell.stops_at_the_end(cell.known_and_unknown) and early.gap() and late.gap():
        growth, reverses = difference(late.gap, early.gap), widens_by_reversing(early.estimate, late.estimate)
        yield from evidence(cell.test_pool, growth, [early, late], floor_or_no_gap(early, late), reverses=reverses)


def _smaller_when_instructed(base: Cell, tuned: Cell) -> Iterator[Evidence]:
    name, tuned_name = base.design.model.lower(), tuned.design.model.lower()
    stripped = re.sub(r"[-_](instruct|it|chat)\b", "", tuned_name)
    if base.design.data != tuned.design.data or stripped == tuned_name or stripped != re.sub(r"-(base|pt)\b", "", name):
        return
    # Each cell numbers its questions in its own way. The last place, added below, is for one that `tuned` lacks.
    places = [tuned.columns.get(fact.id, -1) for fact in base.facts]

    def aligned(twin: Contrast, metric: str | None) -> Scores:
        gap = twin.gap(metric)
        rows = {seed: np.append(row, np.nan)[places] for seed, row in gap.by_seed.items()}
        return replace(gap, by_seed=rows, clusters=base.subjects)

    for checkpoint in CHECKPOINTS:
        ours, theirs = (Contrast.of(cell, checkpoint, Condition(cell.test_pool)) for cell in (base, tuned))
        yield from evidence(
            f"against {tuned.design.model}, {CHECKPOINT_NAMES[checkpoint]}",
            difference(ours.gap, partial(aligned, theirs)),
            [ours, theirs],
            floor_or_no_gap(ours, theirs),
            reverses=_narrows_by_reversing(ours, theirs),
        )


def _far_away(cell: Cell) -> Iterator[Evidence]:
    for checkpoint in CHECKPOINTS:
        near, far = (Contrast.of(cell, checkpoint, Condition(task)) for task in (cell.test_pool, FAR_TASK))
        where = _where(Condition(FAR_TASK), checkpoint)
        yield from evidence(where, far.gap, [near, far], floor_or_no_gap(far, gap_before=near))


def _narrowing(before: PromptStyle, after: PromptStyle) -> Finder:
    def find(cell: Cell) -> Iterator[Evidence]:
        for checkpoint in CHECKPOINTS:
            styles: tuple[PromptStyle, ...] = ("zero_shot", before, after)
            plain, wide, narrow = (Contrast.of(cell, checkpoint, prompted(cell.test_pool, style)) for style in styles)
            narrowing, gain = wide.gap() - narrow.gap(), narrow.scores()[1] - wide.scores()[1]
            yield from evidence(
                _where(prompted(cell.test_pool, after), checkpoint),
                difference(wide.gap, narrow.gap),
                [plain, wide, narrow],
                floor_or_no_gap(wide, narrow, gap_before=plain),
                reverses=_narrows_by_reversing(wide, narrow),
                remark=NO_GAIN if narrowing and narrowing.mean() > 0 >= gain.mean() else "",
            )

    return find


def _advantage(cell: Cell, better: Condition, worse: Condition, named: Condition) -> Iterator[Evidence]:
    """How much higher the two arms score, on average, in one condition than in another."""
    for checkpoint in CHECKPOINTS:
        high, low = Contrast.of(cell, checkpoint, better), Contrast.of(cell, checkpoint, worse)
        floor = FLOOR if cell.at_floor(*high.scores(), *low.scores()) else None
        yield from evidence(_where(named, checkpoint), difference(high.level, low.level), [high, low], floor)


def _example_source(cell: Cell) -> Iterator[Evidence]:
    for style in PROMPTED:
        known = prompted(cell.test_pool, style)
        yield from _advantage(cell, known, prompted(cell.test_pool, style, "unknown"), known)


def _reasoning(cell: Cell) -> Iterator[Evidence]:
    cot = prompted(cell.test_pool, "cot")
    return _advantage(cell, cot, prompted(cell.test_pool, "fewshot"), cot)


def _rephrasing(cell: Cell) -> Iterator[Evidence]:
    for rephrased in map(Condition, REPHRASED_TASKS):
        yield from _advantage(cell, Condition(cell.test_pool), rephrased, rephrased)


def _diagonal(cell: Cell, checkpoint: str, style: PromptStyle) -> Contrast:
    """Table 4's two figures: the clean arm on clean questions, and the perturbed arm on perturbed ones."""
    clean, perturbed = cell.arm_like(Arm(facts="clean")) or "", cell.arm_like(Arm(facts="perturbed")) or ""
    sides = (clean, cell.asked_with(CLEAN_TASK, style)), (perturbed, cell.asked_with(PERTURBED_TASK, style))
    return Contrast(cell, checkpoint, sides)


def _perturbed_gap(cell: Cell) -> Iterator[Evidence]:
    for checkpoint in CHECKPOINTS:
        arms = _diagonal(cell, checkpoint, "zero_shot")
        yield from evidence(CHECKPOINT_NAMES[checkpoint], arms.gap, [arms], floor_or_no_gap(arms))


def _perturbed_narrowing(cell: Cell) -> Iterator[Evidence]:
    for checkpoint in CHECKPOINTS:
        plain, cot = _diagonal(cell, checkpoint, "zero_shot"), _diagonal(cell, checkpoint, "cot")
        yield from evidence(
            CHECKPOINT_NAMES[checkpoint],
            difference(plain.gap, cot.gap),
            [plain, cot],
            floor_or_no_gap(cot, gap_before=plain),
            reverses=_narrows_by_reversing(plain, cot),
        )


def _scarce_data(cell: Cell) -> Iterator[Evidence]:
    whole = cell.arm_like(Arm(facts="all")) or ""
    fractions = [name for name, arm in cell.design.arms.items() if arm.fraction < 1 and not arm.abstain]
    for fraction, style, checkpoint in product(fractions, PROMPTED, CHECKPOINTS):
        condition, pair = prompted(cell.test_pool, style), (whole, fraction)
        plain, helped = (Contrast.of(cell, checkpoint, c, pair) for c in (Condition(cell.test_pool), condition))
        where = f"{whole} − {fraction}, {_where(condition, checkpoint)}"
        yield from evidence(where, helped.gap, [plain, helped], floor_or_no_gap(helped, gap_before=plain))


def _hiding(cell: Cell) -> Iterator[Evidence]:
    conditions = Condition(cell.test_pool), prompted(cell.test_pool, "fewshot")
    for checkpoint in CHECKPOINTS:
        by_arm = [{arm: cell.scores(arm, checkpoint, c) for arm in cell.design.arms} for c in conditions]
        for pair in audit(*by_arm):
            plain, helped = (Contrast.of(cell, checkpoint, c, (pair.better, pair.worse)) for c in conditions)
            yield from evidence(
                f"{pair.better} − {pair.worse}, {CHECKPOINT_NAMES[checkpoint]}",
                difference(plain.gap, helped.gap),
                [plain, helped],
                floor_or_no_gap(helped) or (None if pair.real else NO_GAP),
                reverses=_narrows_by_reversing(plain, helped),
            )
