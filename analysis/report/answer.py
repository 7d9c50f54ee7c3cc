"""The answer: each comparison's table of gaps, and one plain sentence."""

from collections.abc import Iterator, Sequence
from itertools import product

from analysis import cautions
from analysis.blocks import ABSENT, STAR_NOTE, Row, Table, points, starred
from analysis.cell import Cell
from analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap_core.intervals import ALPHA
from factgap_core.protocol import CHECKPOINTS, UNTUNED

METRIC_NAMES = {
    "exact_match": "exact match",
    "factuality": "exact match or claims supported",
    "claims_supported": "claims supported",
    "contains": "answer contained",
    "factscore": "FActScore",
    "letter_match": "right letter",
    "letter_likelihood": "likeliest letter",
}


def heading(arm: str) -> str:
    return arm.capitalize() if arm in ("known", "unknown", UNTUNED) else arm


def gap_tables(cell: Cell) -> Iterator[Table]:
    """One for each comparison and test set."""
    test_sets = dict.fromkeys(condition.test_set for condition in cell.conditions)
    for pair, test_set in product(cell.design.comparisons, test_sets):
        conditions = [condition for condition in cell.conditions if condition.test_set == test_set]
        if any(cell.scores(*key) for key in product(pair, CHECKPOINTS, conditions)):
            yield _gap_table(cell, pair, conditions)


def _gap_table(cell: Cell, pair: tuple[str, str], conditions: Sequence[Condition]) -> Table:
    planned = {(Condition.of(s), s.checkpoint) for s in (*cell.answers, *cell.holes) if s.arm in pair}
    places = [
        (condition, checkpoint)
        for condition, checkpoint in product(conditions, CHECKPOINTS)
        if (condition, checkpoint) in planned and condition in cell.sets(condition.together, checkpoint)
    ]
    gaps = {(c, checkpoint): gap.difference() for c, checkpoint in places if (gap := cell.gap(pair, checkpoint, c))}
    entries = dict(zip(gaps, starred(list(gaps.values())), strict=True))
    several_sets = len({condition.demo_set for condition in conditions} - {None}) > 1
    rows: list[Row] = []
    seeds = 1
    for place in places:
        condition, checkpoint = place
        untuned, a, b = (cell.scores(arm, checkpoint, condition) for arm in (UNTUNED, *pair))
        if place in gaps:
            a, b, seeds = a.shared_with(b), b.shared_with(a), max(seeds, len((a - b).by_seed))
        levels = [points(scores.mean()) if scores else ABSENT for scores in (untuned, a, b)]
        prompt = (condition if several_sets else condition.together).prompt
        rows.append([prompt, CHECKPOINT_NAMES[checkpoint], *levels, entries.get(place, ABSENT)])
    test_set, metrics = conditions[0].test_set, " or ".join(dict.fromkeys(METRIC_NAMES[c.metric] for c in conditions))
    size = f", {max(gap.n for gap in gaps.values()):,} questions" if gaps else ""
    which = f"{pair[0]} − {pair[1]}, " * (len(cell.design.comparisons) > 1)  # a folded table shows only its title
    mean = f", mean of {seeds} seeds" * (seeds > 1)
    return Table(
        name=f"gap-{pair[0]}-{pair[1]}-{test_set}",
        title=f"{cell.name}: {which}{metrics} (%) on {test_set}{size}{mean}",
        header=["Prompt", "Checkpoint", *(heading(arm) for arm in (UNTUNED, *pair)), "Gap"],
        rows=rows,
        labels=2,
        note=STAR_NOTE,
        cautions=[
            *cautions.about_study(cell),
            *cautions.about_training(cell, pair),
            *cautions.about_untuned(cell, conditions),
        ],
        marks=["; ".join(cautions.about_answers(cell, pair, *place)) for place in places],
        folded=(pair, test_set) != (cell.main_pair, cell.main_set),
    )


def sentence(cell: Cell) -> str:
    """The first comparison, at the last checkpoint and with the plainest prompt that both arms have."""
    pair = cell.main_pair
    for condition, checkpoint in product(cell.prompts, reversed(CHECKPOINTS)):
        if pair and cell.gap(pair, checkpoint, condition):
            return _describe(cell, pair, condition, checkpoint)
    return f"{cell.name} has no gap to report yet: no two arms have been scored on the same questions."


def under_prompts(cell: Cell) -> str:
    """What each prompt does to the gap at convergence."""
    if not (pair := cell.main_pair):
        return ""
    plain, sentences = cell.gap(pair, "convergence", Condition(cell.main_set)), []
    for condition in cell.prompts:
        a, b = (cell.scores(arm, "convergence", condition) for arm in pair)
        if condition.test_set != cell.main_set or condition.style == "zero_shot" or not a - b - plain:
            continue
        change, gap = (a - b - plain).difference(), points((a - b).mean())
        if cell.at_floor(a, b):
            sentences.append(f"With {condition.prompt} prompts both arms are at the floor.")
        else:
            moved = "lower" if change.high < 0 else "higher" if change.low > 0 else "not clearly different"
            marks = "; ".join(cautions.about_answers(cell, pair, condition, "convergence"))
            sentences.append(
                f"With {condition.prompt} prompts it is {moved}, at {gap} points{f' ({marks})' * bool(marks)}."
            )
    return " ".join(sentences)


def _describe(cell: Cell, pair: tuple[str, str], condition: Condition, checkpoint: str) -> str:
    a, b = (cell.scores(arm, checkpoint, condition) for arm in pair)
    gap, margin = (a - b).difference(), cell.design.margin
    first, second = (f"the {arm} arm" for arm in pair)
    if pair == cell.known_and_unknown:
        first, second = "facts it knew", "facts it did not know"
    scored = (
        f"{cell.design.model} scores {points(a.shared_with(b).mean())}% on {cell.design.data} after fine-tuning on "
        f"{first}, and {points(b.shared_with(a).mean())}% after {second} "
        f"({condition.prompt}, at {CHECKPOINT_NAMES[checkpoint]})"
    )
    size = f"{points(gap.value)} points (95% interval {points(max(gap.low, -1))} to {points(min(gap.high, 1))})"
    wording = cautions.about_wording(cell, pair, condition, checkpoint)
    size += f", which is {wording}" if wording else ""
    if cell.at_floor(a, b):
        return f"{scored}: both are too near the floor for a gap to be measured."
    if gap.low > 0:
        return f"{scored}: a gap of {size}."
    if gap.high < 0:
        return f"{scored}: a reversed gap of {size}."
    if gap.p_within(margin) < ALPHA:
        return f"{scored}: the difference of {size} is within the margin of {100 * margin:g}, so there is no gap."
    return f"{scored}: the difference of {size} is inconclusive on {gap.n:,} questions."
