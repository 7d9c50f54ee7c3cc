"""The answer: each comparison's table of gaps, one plain sentence, how sure that is, and what to do next."""

from collections.abc import Iterator, Sequence
from itertools import product

from factgap.analysis import cautions
from factgap.analysis.balance import BALANCED
from factgap.analysis.blocks import ABSENT, STAR_NOTE, Table, TableRow, heading, points, starred
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.contrasts import Contrast
from factgap.analysis.report import forgetting
from factgap.analysis.scores import Scores
from factgap.analysis.verdicts import find_obstacle, narrows_by_reversing, shown_by
from factgap.analysis.versions import scored_by_note
from factgap_core.intervals import Difference
from factgap_core.protocol import CHECKPOINTS, UNTUNED

METRIC_NAMES = {
    "exact_match": "exact match",
    "strict_match": "strict match",
    "factuality": "exact match or claims supported",
    "claims_supported": "claims supported",
    "contains": "answer contained",
    "factscore": "FActScore",
    "letter_match": "right letter",
    "letter_likelihood": "likeliest letter",
}
_ENOUGH_SEEDS = 3
_BALANCED_NOTE = (
    "In the balanced gap each distinct answer counts once, and a guess gains nothing. It has a correction of its own."
)


def with_untuned(pair: tuple[str, str]) -> tuple[str, ...]:
    """The columns of a table of two arms."""
    return pair if UNTUNED in pair else (UNTUNED, *pair)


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
    gaps, balanced = (
        {(c, at): gap.difference() for c, at in places if (gap := cell.gap(pair, at, c, metric))}
        for metric in (None, BALANCED)
    )
    columns = {"Gap": gaps, "Balanced": balanced} if balanced else {"Gap": gaps}
    entries = [dict(zip(column, starred(list(column.values())), strict=True)) for column in columns.values()]
    several_sets = len({condition.demo_set for condition in conditions} - {None}) > 1
    rows: list[TableRow] = []
    seeds = 1
    for place in places:
        condition, checkpoint = place
        untuned, a, b = (cell.scores(arm, checkpoint, condition) for arm in (UNTUNED, *pair))
        if place in gaps:
            a, b, seeds = a.shared_with(b), b.shared_with(a), max(seeds, len((a - b).by_seed))
        levels = [points(s.mean()) if s else ABSENT for s in ((a, b) if UNTUNED in pair else (untuned, a, b))]
        prompt = (condition if several_sets else condition.together).prompt
        rows.append([prompt, CHECKPOINT_NAMES[checkpoint], *levels, *(one.get(place, ABSENT) for one in entries)])
    test_set, metrics = conditions[0].test_set, " or ".join(dict.fromkeys(METRIC_NAMES[c.metric] for c in conditions))
    size = f", {max(gap.n for gap in gaps.values()):,} questions" if gaps else ""
    which = f"{pair[0]} − {pair[1]}, " * (len(cell.design.comparisons) > 1)  # a folded table shows only its title
    mean = f", mean of {seeds} seeds" * (seeds > 1)
    versions = scored_by_note({c.task: cell.scored_by[c.task] for c in conditions})
    return Table(
        name=f"gap-{pair[0]}-{pair[1]}-{test_set}",
        title=f"{cell.name}: {which}{metrics} (%) on {test_set}{size}{mean}",
        header=["Prompt", "Checkpoint", *map(heading, with_untuned(pair)), *columns],
        rows=rows,
        labels=2,
        note=" ".join(filter(None, [STAR_NOTE, _BALANCED_NOTE * bool(balanced), versions])),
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
    nothing = f"{cell.name} has no gap to report yet: no two arms have been scored on the same questions."
    return forgetting.sentence(cell) or nothing


def _describe(cell: Cell, pair: tuple[str, str], condition: Condition, checkpoint: str) -> str:
    a, b = (cell.scores(arm, checkpoint, condition) for arm in pair)
    gap, margin = (a - b).difference(), cell.design.margin
    names = [f"the {arm} arm" for arm in pair]
    if pair == cell.known_and_unknown:
        names = ["facts it knew", "facts it did not know"]
    first, second = (
        "before tuning" if arm == UNTUNED else f"after fine-tuning on {name}"
        for arm, name in zip(pair, names, strict=True)
    )
    if UNTUNED not in pair:
        second = f"after {names[1]}"
    scored = (
        f"{cell.design.model} scores {points(a.shared_with(b).mean())}% on {cell.design.data} "
        f"{first}, and {points(b.shared_with(a).mean())}% {second} "
        f"({condition.prompt}, at {CHECKPOINT_NAMES[checkpoint]})"
    )
    size = _size(gap, "95% interval ")
    if cause := cautions.about_wording(cell, pair, condition, checkpoint):
        size += f", which is {cause}"
    if cell.at_floor(a, b):
        return f"{scored}: both are too near the floor for a gap to be measured."
    contrast = Contrast.of(cell, checkpoint, condition, pair)
    if obstacle := find_obstacle(list(contrast.bases()), mostly_wording=False, in_scores=None):
        return f"{scored}: the difference of {size} says little about knowledge ({obstacle})."
    verdict = shown_by(gap, margin)
    plain = {
        "no gap": f"the difference of {size} is within the margin of {100 * margin:g}, so there is no gap",
        "inconclusive": f"the difference of {size} is inconclusive on {gap.n:,} questions",
    }.get(verdict, f"{verdict} of {size}")
    if not (weighted := contrast.gap(BALANCED)):
        return f"{scored}: {plain}."
    balanced = weighted.difference()
    differs = f", and the verdict differs: {other}" if (other := shown_by(balanced, margin)) != verdict else ""
    beside = f"With the answers balanced, so that guesses gain nothing, it is {_size(balanced)}{differs}"
    return f"{scored}: {plain}. {beside}."


def _size(gap: Difference, named: str = "") -> str:
    return f"{points(gap.value)} points ({named}{points(gap.low)} to {points(gap.high)})"


def under_prompts(cell: Cell) -> str:
    """What each prompt does to the gap at convergence."""
    pair, plain, sentences = cell.main_pair, _zero_shot_gap(cell), []
    if not (pair and plain):
        return ""
    for condition in cell.prompts:
        a, b = (cell.scores(arm, "convergence", condition) for arm in pair)
        if condition.test_set != cell.main_set or condition.is_zero_shot or not a - b - plain:
            continue
        if cell.at_floor(a, b):
            sentences.append(f"With {condition.prompt} prompts both arms score too little for a gap to be measured.")
            continue
        change, gap = (a - b - plain).difference(), (a - b).difference()
        moved = "smaller than" if change.high < 0 else "larger than" if change.low > 0 else "much as"
        verdict = f"{moved} without them" + ", as far as these questions can tell" * (moved == "much as")
        if change.high < 0 < plain.mean() and narrows_by_reversing(plain.difference(), gap):
            verdict = "it is reversed"
        size = _size(gap)
        marks = "; ".join(cautions.about_answers(cell, pair, condition, "convergence"))
        sentences.append(f"With {condition.prompt} prompts the gap is {size}: {verdict}{f' ({marks})' * bool(marks)}.")
        if balanced := cell.gap(pair, "convergence", condition, BALANCED):
            sentences.append(f"Balanced, it is {_size(balanced.difference())}.")
    return " ".join(sentences)


def how_sure(cell: Cell) -> str:
    if not (gap := _zero_shot_gap(cell)):
        return ""
    questions, seeds = gap.difference().n, len(gap.by_seed)
    if seeds > 1:
        wider = gap.difference_over_seeds()
        return (
            f"The interval allows for the choice of {questions:,} test questions. Allowing for the luck of training "
            f"too, over {seeds} seeds, it is {points(wider.low)} to {points(wider.high)}."
        )
    return (
        f"The interval allows for the choice of {questions:,} test questions, and for nothing else. Each model was "
        "trained once, with one seed, and another run could move the gap."
    )


def next_steps(cell: Cell) -> Iterator[str]:
    if not (gap := _zero_shot_gap(cell)):
        return
    if len(gap.by_seed) < _ENOUGH_SEEDS:
        yield "To see how much is the luck of training, run the study again with --set 'seeds=[0, 1, 2]'."
    difference = gap.difference()
    balanced = _zero_shot_gap(cell, BALANCED)
    if difference.low > 0 and balanced and balanced.difference().low <= 0:
        yield "Better guesses may explain this gap. To test that, train the arms matched_known and matched_unknown."
    elif difference.low <= 0 <= difference.high:
        yield "To tell a gap of this size from none, ask more questions. “How sure it is”, below, says how many."
    elif difference.low > 0 and cell.main_pair == cell.known_and_unknown:
        yield "For a file of your own, factgap split finds the Unknown rows, and factgap teach lessens their harm."


def _zero_shot_gap(cell: Cell, metric: str | None = None) -> Scores | None:
    pair = cell.main_pair
    return cell.gap(pair, "convergence", Condition(cell.main_set), metric) if pair else None
