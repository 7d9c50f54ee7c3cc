"""Tables of what a study shows: verdicts, changes of the gap, seeds, sample size, and the data-selection audit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import stdev

from factgap.analysis import cautions, selection
from factgap.analysis.blocks import ABSENT, STAR_NOTE, Table, TableRow, interval, points, starred
from factgap.analysis.cell import Cell
from factgap.analysis.conditions import CHECKPOINT_NAMES, Condition
from factgap.analysis.scores import Scores
from factgap.analysis.verdicts import Claim
from factgap_core.intervals import Difference, questions_needed
from factgap_core.protocol import CHECKPOINTS

Place = tuple[str, Condition]
"""A checkpoint and a condition."""
PLANNED_GAPS = (0.01, 0.02, 0.05, 0.1)


@dataclass(frozen=True)
class Change:
    cause: str
    """What differs between the two places."""
    held: str
    """What does not."""
    places: tuple[Place, Place]
    before: float
    after: float
    change: Difference


def measure_changes(cell: Cell, pair: tuple[str, str]) -> Iterator[Change]:
    for cause, held, places in _contrasts(cell, pair):
        before, after = (cell.gap(pair, *place) for place in places)
        if before and after and (change := _change(before, after)):
            yield Change(cause, held, places, *change)


def _contrasts(cell: Cell, pair: tuple[str, str]) -> Iterator[tuple[str, str, tuple[Place, Place]]]:
    home = Condition(cell.main_set)
    asked = [condition for condition in cell.prompts if condition.test_set == cell.main_set]
    if not cell.stops_at_the_end(pair):
        for condition in asked:
            yield "early stop → convergence", condition.prompt, (("early_stop", condition), ("convergence", condition))
    for condition, checkpoint in product(cell.prompts, CHECKPOINTS):
        plain, held = Condition(condition.test_set), CHECKPOINT_NAMES[checkpoint]
        if condition != plain and (condition.has_long_answers or condition.metric == plain.metric):
            where = held if plain == home else f"{plain.task}, {held}"
            yield f"zero-shot → {condition.prompt}", where, ((checkpoint, plain), (checkpoint, condition))
        elif condition == plain != home and not condition.task.endswith(("_known", "_unknown")):
            yield f"{home.task} → {condition.task}", held, ((checkpoint, home), (checkpoint, condition))


def _change(before: Scores, after: Scores) -> tuple[float, float, Difference] | None:
    """Paired where the questions are mostly the same, and otherwise between two samples with no question in common."""
    shared = before.present & after.present
    if 2 * shared.sum() > min(before.present.sum(), after.present.sum()):
        change = after - before
        if not change:
            return None
        return before.shared_with(after).mean(), after.shared_with(before).mean(), change.difference()
    first, second = before.difference(), after.where(~shared).difference()
    return first.value, second.value, second.minus_independent(first)


def verdicts_lead(claims: Sequence[Claim]) -> str:
    lead = (
        "What this study says about each of the paper's claims. A claim is supported only if every statement in it "
        "is. If its first and main statement is supported, it is at least partly supported, or mixed if another is "
        "contradicted."
    )
    if any(piece.seeds == 1 for claim in claims for statement in claim.statements for piece in statement.evidence):
        return f"{lead} With one seed, a verdict is about these checkpoints: training again could change it."
    return lead


def evidence_table(claims: Sequence[Claim], several_cells: bool) -> Iterator[Table]:
    rows: list[TableRow] = [
        [
            statement.text,
            f"{piece.cell}: {piece.where}" if several_cells else piece.where,
            piece.obstacle or reading,
            f"within {100 * piece.margin:g}" if statement.expectation == "vanishes" else "above 0",
            interval(piece.estimate),
            interval(piece.balanced) if piece.balanced else ABSENT,
            str(piece.seeds),
        ]
        for claim in claims
        for statement in claim.statements
        for piece, reading in zip(statement.evidence, statement.readings, strict=True)
    ]
    if rows:
        yield Table(
            "evidence",
            "The evidence behind each verdict",
            ["Statement", "Where", "Outcome", "The paper expects", "Measured", "Balanced", "Seeds"],
            rows,
            labels=4,
            note="In points. With several seeds, these intervals allow for the luck of training as well as of the "
            "questions. Outcomes have Holm's correction within each statement.",
            folded=True,
        )


def change_tables(cell: Cell) -> Iterator[Table]:
    for pair in cell.design.comparisons:
        changes = list(measure_changes(cell, pair))
        entries = starred([change.change for change in changes])
        marks = [
            dict.fromkeys(
                m for at, condition in change.places for m in cautions.about_answers(cell, pair, condition, at)
            )
            for change in changes
        ]
        same = ["The early stop is the last epoch, so the two checkpoints are the same."] * cell.stops_at_the_end(pair)
        if changes:
            yield Table(
                f"changes-{pair[0]}-{pair[1]}",
                f"Changes of the gap, {pair[0]} − {pair[1]} (points)",
                ["From → to", "At", "Gap before", "Gap after", "Change"],
                [
                    [c.cause, c.held, points(c.before), points(c.after), e]
                    for c, e in zip(changes, entries, strict=True)
                ],
                labels=2,
                note=f"{STAR_NOTE} A change is paired by question wherever the questions are the same.",
                cautions=[*cautions.about_study(cell), *cautions.about_training(cell, pair), *same],
                marks=["; ".join(mark) for mark in marks],
                folded=pair != cell.main_pair,
            )


def seed_tables(cell: Cell) -> Iterator[Table]:
    for pair in cell.design.comparisons:
        rows: list[TableRow] = []
        for condition, checkpoint in product(cell.prompts, CHECKPOINTS):
            gap = cell.gap(pair, checkpoint, condition)
            if gap and len(gap.by_seed) > 1:
                where = [f"{condition.test_set}, {condition.prompt}", CHECKPOINT_NAMES[checkpoint]]
                each, both = gap.seed_means(), gap.difference_over_seeds()
                rows.append([*where, " / ".join(map(points, each)), points(stdev(each)), interval(both)])
        if rows:
            yield Table(
                f"seeds-{pair[0]}-{pair[1]}",
                f"Spread over training seeds, {pair[0]} − {pair[1]} (points)",
                ["Questions", "Checkpoint", "Each seed", "Deviation", "Over questions and seeds"],
                rows,
                labels=2,
                note="A gap's own interval allows for the choice of questions. This one adds the luck of training.",
                folded=pair != cell.main_pair,
            )


def sample_size_table(cell: Cell) -> Iterator[Table]:
    rows: list[TableRow] = []
    for condition in cell.prompts:
        if cell.main_pair and condition.test_set == cell.main_set:
            a, b = (cell.scores(arm, "convergence", condition) for arm in cell.main_pair)
            if a - b and not cell.at_floor(a, b) and (gap := (a - b).difference()).error:
                needed = (f"{questions_needed(size, gap):,}" for size in PLANNED_GAPS)
                rows.append([condition.prompt, f"{gap.n:,}", *needed])
    if rows:
        header = ["Prompt", "This study", *(f"{100 * size:g}-point gap" for size in PLANNED_GAPS)]
        note = (
            "To show a true gap of that size four times in five, if the arms disagree as often as they do here at "
            "convergence. To show that a gap has vanished takes a third more than for a gap of the margin's size."
        )
        yield Table("sample-size", "How many test questions a gap needs", header, rows, note=note)


def selection_tables(cell: Cell) -> Iterator[Table]:
    asked = [c for c in cell.prompts if c.test_set == cell.main_set and c.style != "fair"]
    plain = Condition(cell.main_set)
    for checkpoint in reversed(CHECKPOINTS) if plain in asked else ():
        scores = {c: {arm: cell.scores(arm, checkpoint, c) for arm in cell.design.arms} for c in asked}
        audits = {c: pairs for c in asked if c != plain and (pairs := selection.audit(scores[plain], scores[c]))}
        if not audits:
            continue
        at, folded = CHECKPOINT_NAMES[checkpoint], checkpoint == "early_stop"
        ranks = selection.ranking_table({c.prompt: scores[c] for c in asked}, f"The arms ranked, at {at}")
        yield replace(ranks, name=f"{ranks.name}-{checkpoint}", folded=folded)
        for c, pairs in audits.items():
            table = selection.pairs_table(pairs, c.prompt, f"What {c.prompt} does to each difference, at {at} (points)")
            marks = ["; ".join(cautions.about_answers(cell, (p.better, p.worse), c, checkpoint)) for p in pairs]
            yield replace(table, name=f"{table.name}-{checkpoint}", marks=marks, folded=folded or c.style == "cot")
